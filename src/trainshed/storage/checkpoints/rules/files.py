"""Judging whether one version of a file was written to its end."""

import posixpath
from collections.abc import Iterable
from enum import Enum, auto

from trainshed.storage.checkpoints import names
from trainshed.storage.checkpoints.rules.items import MAX_DOUBT_S, QUIET_S, Item, Moment
from trainshed.storage.checkpoints.survey import Entry, Kind, Proof

_BRIEF_S = 0.5  # a write this short is seldom the one that a stop hits
_SMALL_BYTES = 64 << 10
_SHRUNK_SHARE = 0.9  # where sizes vary from save to save, a file has shrunk if it is below this share of the last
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
        # The smallest published file of each role, since several files of one checkpoint may have the same role.
        self._by_role: dict[str, Entry] = {}
        for item in items:
            if item.published and item.checkpoint.number and item.published.kind is Kind.FILE:
                smallest = self._by_role.setdefault(item.role, item.published)
                if item.published.size < smallest.size:
                    self._by_role[item.role] = item.published

    def verdict(self, item: Item) -> Verdict:
        """Judge the item's present version."""
        entry = item.entry
        if entry.kind is Kind.LOG and item.published and entry.size < item.published.size:
            return Verdict.DOUBTFUL  # it was begun afresh
        if entry.kind in (Kind.LOG, Kind.DATABASE):
            return Verdict.WHOLE
        if entry.is_open or entry.proof is Proof.CUT or self._awaits_renaming(item):
            return Verdict.UNFINISHED
        if entry.proof is Proof.CERTAIN:
            return Verdict.WHOLE
        if entry.proof is Proof.ABANDONED and self._moment is not Moment.COMPLETED:
            return Verdict.UNFINISHED
        forerunner = item.published or self._by_role.get(item.role)
        if forerunner and forerunner.kind is Kind.LINK:
            forerunner = None  # a link's size says nothing about a file's
        return self._by_circumstance(item, forerunner)

    def _awaits_renaming(self, item: Item) -> bool:
        """Whether a name such as model.tmp is still to be renamed. A file that keeps such a name for long is not."""
        if not names.is_temporary(item.name) or self._has_waited_long_enough(item):
            return False
        folder = posixpath.dirname(item.name)
        is_in_temporary_folder = item.entry.kind is Kind.EMPTY_FOLDER or names.is_temporary(folder)
        return is_in_temporary_folder or (item.entry.proof is not Proof.CERTAIN and item.quiet_s < QUIET_S)

    def _by_circumstance(self, item: Item, forerunner: Entry | None) -> Verdict:
        """Judge a closed file that has no certain proof, by the disruptions around it and by its forerunner."""
        entry = item.entry
        has_lost_its_format = bool(forerunner and forerunner.is_readable and not entry.is_readable)
        if entry.proof is Proof.CLOSED:
            is_smaller = bool(forerunner and entry.size + _slack_bytes(entry) < forerunner.size)
            may_be_cut = _spans_the_signal(item) and (is_smaller or has_lost_its_format)
            return Verdict.UNFINISHED if may_be_cut else Verdict.WHOLE
        if _is_disrupted(item):
            is_whole = not has_lost_its_format and _looks_finished(item, forerunner)
            return Verdict.WHOLE if is_whole else Verdict.UNFINISHED
        if has_lost_its_format or _has_shrunk(entry, forerunner):
            return Verdict.DOUBTFUL if self._has_waited_long_enough(item) else Verdict.UNFINISHED
        return Verdict.WHOLE

    def _has_waited_long_enough(self, item: Item) -> bool:
        return self._moment is Moment.COMPLETED or item.held_s >= MAX_DOUBT_S


def may_yet_prove_disrupted(item: Item) -> bool:
    """Whether the verdict would change if a process turned out to have died just as the file was closed."""
    return item.entry.kind is Kind.FILE and item.entry.proof < Proof.CLOSED


def _spans_the_signal(item: Item) -> bool:
    """Whether the script was told to stop while it wrote the file.

    It may then have left a loop early, and still closed the file in the usual way.
    """
    signalled_at = item.disruptions.signalled_at
    return signalled_at is not None and item.entry.began_at <= signalled_at <= item.entry.closed_at


def _is_disrupted(item: Item) -> bool:
    """Whether the file was open during a disruption."""
    return any(item.entry.began_at <= end and start <= item.entry.closed_at for start, end in item.disruptions.spans)


def _looks_finished(item: Item, forerunner: Entry | None) -> bool:
    """Whether a file that was closed as the script was stopped or died is nonetheless whole."""
    entry = item.entry
    is_brief = entry.closed_at - entry.began_at < _BRIEF_S
    has_an_end = entry.proof >= Proof.LIKELY and bool(entry.is_readable)
    if forerunner is None:
        has_failed_afterwards = not item.disruptions.was_killed and entry.is_readable is not False
        return has_an_end or has_failed_afterwards or (is_brief and entry.size <= _SMALL_BYTES)
    slack = _slack_bytes(entry) if is_brief and entry.proof >= Proof.LIKELY else 0
    return (is_brief or has_an_end) and entry.size + slack >= forerunner.size


def _has_shrunk(entry: Entry, forerunner: Entry | None) -> bool:
    """Whether the file is smaller than its saves are. Its writer may have been killed while the script ran on."""
    if forerunner is None:
        return False
    previous_size = forerunner.size if entry.previous_size is None else entry.previous_size
    if previous_size < entry.size < forerunner.size:
        return True  # it was emptied, and is being built up by one append after another
    expected = min(forerunner.size, previous_size or forerunner.size)
    do_sizes_vary = previous_size != forerunner.size or entry.proof >= Proof.LIKELY
    smallest_usual = expected * _SHRUNK_SHARE if do_sizes_vary else expected
    return entry.size + _slack_bytes(entry) < smallest_usual


def _slack_bytes(entry: Entry) -> int:
    """By how much the file may be smaller than its forerunner, and still not count as smaller."""
    return _A_FEW_DIGITS if entry.size else 0
