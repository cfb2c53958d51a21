"""Mirroring the hosts' checkpoint folders to the place, in one pass after another.

A pass surveys the hosts, selects the changes that make a whole state, copies them to the stage, and commits.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from trainshed.core.errors import HostLostError
from trainshed.storage.checkpoints.ledger import Change, Ledger
from trainshed.storage.checkpoints.places import trees
from trainshed.storage.checkpoints.places.place import Place
from trainshed.storage.checkpoints.rules.files import may_yet_prove_disrupted
from trainshed.storage.checkpoints.rules.items import Item, Moment
from trainshed.storage.checkpoints.rules.selection import Memory, Selection, Selector
from trainshed.storage.checkpoints.sources import Source
from trainshed.storage.checkpoints.survey import NOTICE_S, Disruptions, Kind, Survey, Wanted
from trainshed.system.files import remove_tree

T = TypeVar("T")

_HOSTS_AT_ONCE = 8
_LOG_PAUSE_S = 1.0  # logs change all the time, and alone are worth a commit only this often
_PIN_AFTER_S = 2.0  # pins make the script wait, so versions may be missed for this long first
_CHECK_PAUSE_S = 2.0  # at least, between two checks of the place for lost files
_CHECK_SHARE = 0.02  # the largest share of the time that those checks may take


class Mirror:
    """Keeps a place in step with the hosts' folders.

    Files that are not published but may still be wanted are kept in the folder `aside`.
    """

    def __init__(self, place: Place, sources: Mapping[str, Source], restored: Collection[str], aside: Path) -> None:
        """`restored` are the names in the place, with which the hosts' folders have just been filled."""
        self.replaced_in_doubt: set[str] = set()
        self.out_of_reach: list[str] = []
        self._place = place
        self._hosts = list(sources)
        self._sources = list(sources.values())
        self._aside = aside
        surveys = [source.survey(is_restored=True) for source in self._sources] if restored else []
        self._ledger = Ledger(self._hosts, surveys, restored)
        self._memory = Memory()
        self._unpublished: list[Item] = []
        self._lost_in_place: set[str] = set()
        self._unconfirmed: Change | None = None  # a commit that has begun, and is not known to count
        self._stage: Path | None = None
        self._committed_at = 0.0
        self._next_check_at = time.monotonic() + _CHECK_PAUSE_S
        self._idle_surveys: list[Survey | None] | None = None  # the last surveys, if they left nothing to do
        self._pin_from = math.inf  # from this time on, surveys are to pin their versions
        self._pinning: set[int] = set()  # the hosts whose scripts may be waiting for this pass

    def run_pass(self, moment: Moment = Moment.RUNNING) -> None:
        """Publish what can be. A pass that raises has lost nothing, and can be run again."""
        self._settle_failed_commit()
        self._look_for_lost_files(moment)
        survey = partial(self._survey, pins=time.monotonic() >= self._pin_from)
        try:
            self._act_on(self._on_each_host(survey), moment)
        finally:
            self._unpin()
            self._clear_stage()

    def set_aside_the_rest(self) -> list[str]:
        """After the last pass, keep the changed files that were not published in `aside`. Returns their names."""
        held = [item for item in self._unpublished if item.entry.kind is not Kind.EMPTY_FOLDER]
        if not held:
            return []
        stage = self._aside / "stage"
        stage.mkdir(parents=True, exist_ok=True)
        copies: dict[Item, Path] = {}
        self._take(held, stage, copies, has_ended=True)
        for item, copy in copies.items():
            name = f"unfinished/{self._hosts[item.host]}/{item.name}"
            trees.make_parents(self._aside, name)
            copy.replace(self._aside / name)
        remove_tree(stage)
        return sorted({item.name for item in held})

    def _survey(self, host: int, *, pins: bool) -> Survey:
        survey = self._sources[host].survey(pins=pins)
        if survey.has_pins:
            self._pinning.add(host)
        return survey

    def _act_on(self, surveys: list[Survey | None], moment: Moment) -> None:
        """Enter the surveys, and publish if they show anything new."""
        self.out_of_reach = [name for survey in surveys if survey for name in survey.out_of_reach]
        if not self._lost_in_place and self._idle_surveys and _entries(surveys) == _entries(self._idle_surveys):
            return
        items = self._ledger.items(surveys)
        self._unpublished = [item for item in items if item.is_changed]
        has_work = bool(self._unpublished) or any(item.is_gone for item in items)
        self._idle_surveys = None if has_work else surveys
        lost_hosts = [host for host, survey in enumerate(surveys) if survey is None]
        if any(map(self._ledger.has_written, lost_hosts)):
            return  # what the others have written since may need files that went with it
        self._publish(items, moment, may_remove=not lost_hosts)

    def _publish(self, items: list[Item], moment: Moment, *, may_remove: bool) -> None:
        """Select the changes that make a whole state, copy them to the stage, and commit them.

        The selection is made again if a file changed before it was copied, or if a writer turns out to have died.
        """
        copies: dict[Item, Path] = {}
        missed: set[Item] = set()
        has_ended = moment is not Moment.RUNNING
        are_disruptions_final = has_ended
        while True:
            selection = Selector(items, missed, self._memory, moment, time.monotonic(), len(self._hosts)).select()
            remove = selection.remove if may_remove else set()
            publish = (selection.publish | self._to_copy_again(selection, items)) - missed
            if not remove and not self._is_worth_a_commit(publish, moment):
                return
            if not publish <= copies.keys():
                missed |= self._take(publish - copies.keys(), self._open_stage(), copies, has_ended)
            if missed:
                self._pin_from = min(self._pin_from, time.monotonic() + _PIN_AFTER_S)
            if not are_disruptions_final and self._have_disruptions_changed(publish, items):
                are_disruptions_final = True
            elif publish <= copies.keys():
                break
        self._unpin()
        for item in selection.doubtful:
            self._keep_version_before(item)
        self._commit(self._ledger.plan(publish, remove), copies)
        if not missed and any(item.entry.kind is Kind.FILE for item in publish):
            self._pin_from = math.inf

    def _to_copy_again(self, selection: Selection, items: list[Item]) -> set[Item]:
        """The published versions that the place has lost, or that must move within it."""
        unchanged = (item for item in items if not (item.is_changed or item.is_gone))
        lost = {item for item in unchanged if self._ledger.stored_as(item) in self._lost_in_place}
        return (lost | self._ledger.displaced(selection.publish, items)) - selection.remove

    def _is_worth_a_commit(self, publish: set[Item], moment: Moment) -> bool:
        """Whether there is anything to publish now. Logs and databases alone wait for a pause since the last commit."""
        if moment is Moment.RUNNING and all(item.entry.kind in (Kind.LOG, Kind.DATABASE) for item in publish):
            return bool(publish) and time.monotonic() - self._committed_at >= _LOG_PAUSE_S
        return bool(publish)

    def _have_disruptions_changed(self, publish: set[Item], items: list[Item]) -> bool:
        """Whether new disruptions have come to light that may have cut these files short. If so, the items get them.

        It first waits until the death of any file's writer would have been noted.
        """
        unproven = [item for item in publish if item.is_changed and may_yet_prove_disrupted(item)]
        if not unproven:
            return False
        disruptions = self._disruptions()
        if any(item.host not in disruptions for item in unproven):
            raise HostLostError(self._hosts[unproven[0].host], "it may have died while it saved")
        wait_s = max(item.entry.closed_at + NOTICE_S - disruptions[item.host].now for item in unproven)
        if wait_s > 0:
            time.sleep(min(wait_s, NOTICE_S))
            disruptions = self._disruptions()
        has_changed = False
        for item in items:
            if item.host in disruptions and disruptions[item.host].spans != item.disruptions.spans:
                item.disruptions = disruptions[item.host]
                has_changed = True
        return has_changed

    def _disruptions(self) -> dict[int, Disruptions]:
        """The present disruptions of each host that answers."""
        answers = self._on_each_host(lambda host: self._sources[host].disruptions())
        return {host: disruptions for host, disruptions in enumerate(answers) if disruptions}

    def _take(self, items: Collection[Item], stage: Path, copies: dict[Item, Path], has_ended: bool) -> set[Item]:
        """Copy versions from their hosts to the stage, and add them to `copies`. Returns those that were missed."""
        wanted = {item: Wanted(item.name, item.entry, f"{id(item):x}") for item in items}

        def take_from(host: int) -> set[str]:
            own = [each for item, each in wanted.items() if item.host == host]
            if not own:
                self._unpin_host(host)
                return set()
            missed = set(self._sources[host].take(own, stage, has_ended=has_ended))
            self._pinning.discard(host)
            return missed

        missed_names = self._on_each_host(take_from)
        missed = set()
        for item, each in wanted.items():
            names = missed_names[item.host]
            if names is None or item.name in names:
                missed.add(item)
            else:
                copies[item] = stage / each.copy_name
        return missed

    def _unpin(self) -> None:
        """Let all scripts go on that wait for a copy which will not be made."""
        if self._pinning:
            self._on_each_host(self._unpin_host)

    def _unpin_host(self, host: int) -> None:
        if host in self._pinning:
            self._pinning.discard(host)
            self._sources[host].unpin()

    def _keep_version_before(self, item: Item) -> None:
        """Copy the item's published version into `aside`, since it is about to be replaced or removed in doubt."""
        stored_as = self._ledger.stored_as(item)
        if stored_as:
            name = f"replaced/{self._hosts[item.host]}/{item.name}"
            self._aside.mkdir(parents=True, exist_ok=True)
            trees.make_parents(self._aside, name)
            trees.remove(self._aside / name)
            with suppress(FileNotFoundError, IsADirectoryError):
                self._place.fetch(stored_as, self._aside / name)
                self.replaced_in_doubt.add(item.name)

    def _commit(self, change: Change, copies: Mapping[Item, Path]) -> None:
        self._unconfirmed = change
        self._place.commit({name: copies[item] for item, name in change.stored.items()}, change.removed)
        self._enter(change)

    def _settle_failed_commit(self) -> None:
        """If the last commit raised, have the place finish or undo it, and record as much of it as counts."""
        change = self._unconfirmed
        if not change:
            return
        recovery = self._place.recover()
        if not recovery.has_committed:
            change = Change({item: name for item, name in change.stored.items() if name in recovery.kept}, set(), ())
        self._enter(change)

    def _enter(self, change: Change) -> None:
        """Record a commit that counts."""
        self._ledger.enter(change)
        self._unconfirmed = None
        self._unpublished = [item for item in self._unpublished if item not in change.stored]
        self._lost_in_place -= {*change.stored.values(), *change.removed}
        self._committed_at = time.monotonic()

    def _look_for_lost_files(self, moment: Moment) -> None:
        """Ask the place which published files it has lost: now and then while the job runs, and at its end."""
        began = time.monotonic()
        if moment is not Moment.RUNNING or began >= self._next_check_at:
            self._lost_in_place = self._place.lost_names()
            self._next_check_at = began + max(_CHECK_PAUSE_S, (time.monotonic() - began) / _CHECK_SHARE)

    def _open_stage(self) -> Path:
        """The stage, which is emptied when a pass first uses it."""
        if self._stage is None:
            self._stage = self._place.stage
            remove_tree(self._stage)
            self._stage.mkdir(parents=True)
        return self._stage

    def _clear_stage(self) -> None:
        if self._stage:
            remove_tree(self._stage)
        self._stage = None

    def _on_each_host(self, action: Callable[[int], T]) -> list[T | None]:
        """Call `action` for all hosts at once, so that their answers are of nearly one time. A lost host gives None."""

        def ask(host: int) -> T | None:
            with suppress(HostLostError):
                return action(host)
            return None

        if len(self._sources) == 1:
            return [ask(0)]
        with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
            return list(pool.map(ask, range(len(self._sources))))


def _entries(surveys: Sequence[Survey | None]) -> list[object]:
    """The surveys without their times, for comparing. A lost host gives None."""
    return [survey and survey.entries for survey in surveys]
