"""Whether one version of a file was written to its end."""

from collections.abc import Iterable
from enum import Enum, auto

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.rules.items import PATIENCE_S, Item, Moment
from trainshed.storage.checkpoints.survey import Entry, Kind, Proof

_BRIEF_S = 0.5  # a write this short is seldom the one that a stop hits
_SMALL_BYTES = 64 << 10
_SHRUNK = 0.9
_A_FEW_DIGITS = 8  # bytes, by which a number in a text may get shorter


class Verdict(Enum):
    """What may be done with a version."""

    WHOLE = auto()
    DOUBTFUL = auto()  # it may be published, if the version before is kept too
    UNFINISHED = auto()


class FileJudge:
    """Judges changed files. Each is compared with its forerunner: the published file of its name, or of its role."""

    def __init__(self, items: Iterable[Item], moment: Moment) -> None:
        self._moment = moment
        self._by_role: dict[str, Entry] = {}  # the smallest, since a role may have several files of a checkpoint
        for item in items:
            if item.published and item.checkpoint.number and item.published.kind is Kind.FILE:
                smallest = self._by_role.setdefault(item.role, item.published)
                if item.published.size < smallest.size:
                    self._by_role[item.role] = item.published

    def verdict(self, item: Item) -> Verdict:
        """Judge the item's present version."""
        entry = item.entry
        if entry.kind in (Kind.LOG, Kind.DATABASE):
            return Verdict.WHOLE
        if entry.is_open or entry.proof is Proof.CUT:
            return Verdict.UNFINISHED
        if names.is_temporary(item.name) and not self._is_out_of_patience(item):
            return Verdict.UNFINISHED
        if entry.proof is Proof.CERTAIN:
            return Verdict.WHOLE
        if entry.proof is Proof.ABANDONED and self._moment is not Moment.COMPLETED:
            return Verdict.UNFINISHED
        forerunner = item.published or self._by_role.get(item.role)
        return self._by_circumstance(item, None if forerunner and forerunner.kind is Kind.LINK else forerunner)

    def _by_circumstance(self, item: Item, forerunner: Entry | None) -> Verdict:
        entry = item.entry
        has_lost_its_format = bool(forerunner and forerunner.is_readable and not entry.is_readable)
        if entry.proof is Proof.CLOSED and not _spans_the_signal(item):
            return Verdict.WHOLE
        if _is_upset(item):
            is_whole = not has_lost_its_format and _looks_finished(entry, forerunner)
            return Verdict.WHOLE if is_whole else Verdict.UNFINISHED
        if has_lost_its_format or _has_shrunk(entry, forerunner):
            return Verdict.DOUBTFUL if self._is_out_of_patience(item) else Verdict.UNFINISHED
        return Verdict.WHOLE

    def _is_out_of_patience(self, item: Item) -> bool:
        return self._moment is Moment.COMPLETED or item.quiet_s >= PATIENCE_S


def may_yet_prove_upset(item: Item) -> bool:
    """Whether the verdict would change if a process turned out to have died just as the file was closed."""
    return item.entry.kind is Kind.FILE and item.entry.proof is not Proof.CERTAIN and item.entry.proof < Proof.CLOSED


def _spans_the_signal(item: Item) -> bool:
    """A script that is told to stop may leave a loop early, and then close its file in the usual way."""
    signalled_at = item.upsets.signalled_at
    return signalled_at is not None and item.entry.began_at <= signalled_at <= item.entry.closed_at


def _is_upset(item: Item) -> bool:
    return any(item.entry.began_at <= end and start <= item.entry.closed_at for start, end in item.upsets.spans)


def _looks_finished(entry: Entry, forerunner: Entry | None) -> bool:
    """Whether a file that was closed as the script was stopped or died is nonetheless whole."""
    is_brief = entry.closed_at - entry.began_at < _BRIEF_S
    has_an_end = entry.proof >= Proof.LIKELY
    if forerunner is None:
        return (has_an_end and bool(entry.is_readable)) or (is_brief and entry.size <= _SMALL_BYTES)
    slack = _A_FEW_DIGITS if has_an_end and is_brief and entry.size else 0
    return (is_brief or (has_an_end and bool(entry.is_readable))) and entry.size + slack >= forerunner.size


def _has_shrunk(entry: Entry, forerunner: Entry | None) -> bool:
    """Whether the file is much smaller than before. Its writer may have been killed while the script ran on."""
    if forerunner is None:
        return False
    expected = min(forerunner.size, entry.previous_size or forerunner.size)
    is_a_shorter_number = entry.size > 0 and expected - entry.size <= _A_FEW_DIGITS
    return entry.size < _SHRUNK * expected and not is_a_shorter_number
