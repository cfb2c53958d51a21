"""One pass after another, from the hosts' checkpoint folders to the store.

A pass publishes the finished files, oldest first, so a file that names others comes after them. Deletions come last,
and wait for whatever may be about to replace them.
"""

from collections.abc import Sequence

from trainshed.parts.checkpoints.sources import Moment, Place, Sources, Version
from trainshed.parts.checkpoints.stores import CheckpointStore
from trainshed.parts.files import remove_tree


class Mirror:
    """Of the hosts that write one name, the first counts."""

    def __init__(self, store: CheckpointStore, sources: Sources, *, is_restored: bool) -> None:
        """`is_restored` says that what the hosts hold now came from the store."""
        self._store = store
        self._sources = sources
        self._mirrored = _by_place(sources.scan()) if is_restored else {}
        self._writers: dict[str, int] = {}
        self._overruled: set[Place] = set()
        self._passes = 0
        self._unfinished: dict[Place, int] = {}  # with the pass that first found them so
        self._under_way: list[Place] = []  # all of a pass that has not come to its end
        self._gone: dict[Place, int] = {}

    @property
    def unfinished(self) -> list[str]:
        return sorted({name for _, name in self._unfinished})

    def clashes(self) -> list[str]:
        """The names under which hosts have saved different content."""

        def differs(host: int, name: str) -> bool:
            own, kept = (self._sources.digest((index, name)) for index in (host, self._writers.get(name, host)))
            return bool(own and kept) and own != kept

        return sorted({name for host, name in self._overruled if differs(host, name)})

    def run_pass(self, moment: Moment = Moment.RUNNING) -> None:
        """A pass that raises has lost nothing, and can be run again."""
        scans = self._sources.scan()
        lost = {host for host, scan in enumerate(scans) if scan is None}
        if lost & {*self._writers.values(), *(host for host, _ in (*self._unfinished, *self._under_way))}:
            return  # what the others have written since may name files that went with it
        self._passes += 1
        present = _by_place(scans)
        self._publish_changes(present, moment)
        if not lost:
            self._delete(self._mirrored.keys() - present.keys(), moment)

    def _publish_changes(self, present: dict[Place, Version], moment: Moment) -> None:
        unfinished = {}
        self._under_way = [place for place, version in present.items() if self._mirrored.get(place) != version]
        for place in sorted(self._under_way, key=present.__getitem__):
            host, name = place
            if self._writers.get(name, host) < host:
                self._overruled.add(place)
            elif self._publish(place, present[place], moment):
                if (other := self._writers.get(name, host)) != host:
                    self._overruled.add((other, name))
                self._writers[name] = host
            else:
                unfinished[place] = self._unfinished.get(place, self._passes)
                continue
            self._mirrored[place] = present[place]
        self._unfinished, self._under_way = unfinished, []

    def _publish(self, place: Place, version: Version, moment: Moment) -> bool:
        remove_tree(self._store.stage)
        self._store.stage.mkdir(parents=True)
        if is_taken := self._sources.take(place, version, staged := self._store.stage / "entry", moment):
            self._store.publish(staged, place[1])
        return is_taken

    def _delete(self, gone: set[Place], moment: Moment) -> None:
        self._gone = {place: self._gone.get(place, self._passes) for place in gone}
        for (host, name), since in self._gone.items():
            # Only a later pass is sure to see all that any host wrote before the deletion.
            is_settled = moment is not Moment.RUNNING or since < self._passes
            if is_settled and since > max(self._unfinished.values(), default=0):
                if self._writers.get(name, host) == host:
                    self._store.delete(name)
                    self._writers.pop(name, None)
                del self._mirrored[host, name]


def _by_place(scans: Sequence[dict[str, Version] | None]) -> dict[Place, Version]:
    return {(host, name): version for host, scan in enumerate(scans) for name, version in (scan or {}).items()}
