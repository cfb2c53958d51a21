"""The mirror's account of which host's version of each name is published, and where in the place."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from trainshed.storage.checkpoints.host.databases import SIDE_FILES
from trainshed.storage.checkpoints.places import layout
from trainshed.storage.checkpoints.rules.items import Item
from trainshed.storage.checkpoints.survey import Entry, Kind, Survey

Key = tuple[int, str]  # a host's index, and a name in its folder


class Record(NamedTuple):
    """What the mirror has done with one host's version of a name."""

    entry: Entry
    stored_as: str | None  # None for a version that is left out on purpose
    is_own: bool  # the host wrote it, rather than being given it


class Change(NamedTuple):
    """One commit: the items to store, with their names in the place, and what is to be removed."""

    stored: dict[Item, str]  # oldest first
    removed: set[str]  # names in the place
    removed_items: Collection[Item]


class Ledger:
    """Records what is published of each host's files.

    If several hosts write one name, the first host's version has that name in the place. Each other host's is stored
    apart, as that host's *own version* (see `layout.own_version`).
    """

    def __init__(self, hosts: Sequence[str], restored: Sequence[Survey], stored_names: Collection[str]) -> None:
        """`stored_names` are the names in the place. `restored` surveys the hosts' folders, just filled from it."""
        self._hosts = hosts
        self._records: dict[str, dict[int, Record]] = defaultdict(dict)  # by name, and then by host
        self._stored = set(stored_names)
        self._last_seen: dict[Key, Entry] = {}
        self._gone_at: dict[Key, float] = {}
        self._held_since: dict[Key, float] = {}  # since when a change has been waiting to be published
        own_versions = [own for own in map(layout.split_own_version, stored_names) if own]
        with_own_versions = {name for _, name in own_versions}
        self._absent_hosts = {host for host, _ in own_versions} - set(hosts)
        for host, survey in enumerate(restored):
            for name, entry in survey.entries.items():
                own_version = layout.own_version(hosts[host], name)
                records = self._records[name]
                if own_version in self._stored:
                    records[host] = Record(entry, own_version, is_own=True)
                else:
                    is_first = all(record.stored_as != name for record in records.values())
                    records[host] = Record(entry, name, is_own=is_first and name in with_own_versions)

    def has_written(self, host: int) -> bool:
        """Whether this host has saved anything in this attempt, as far as has been seen."""
        return any(writer == host and entry.writes for (writer, _), entry in self._last_seen.items())

    def items(self, surveys: Sequence[Survey | None]) -> list[Item]:
        """Pair what the hosts hold now with what is published, as the items on which the rules work.

        A lost host's survey is None.
        """
        live = {host: survey for host, survey in enumerate(surveys) if survey}
        present = {(host, name): entry for host, survey in live.items() for name, entry in survey.entries.items()}

        # Remember a file that is not seen now if its host is lost, or if the ledger has a record of it.
        earlier = {key: entry for key, entry in self._last_seen.items() if key[0] not in live or self._record(key)}
        self._last_seen = earlier | present
        self._gone_at = {key: at for key, at in self._gone_at.items() if key not in present and self._record(key)}

        names = {name for _, name in present} | self._records.keys()
        items = [item for name in names for item in self._items_of(name, live)]

        now = time.monotonic()
        waiting = {(item.host, item.name): item for item in items if item.is_changed}
        self._held_since = {key: self._held_since.get(key, now) for key in waiting}
        for key, item in waiting.items():
            item.held_s = now - self._held_since[key]
        return items

    def _items_of(self, name: str, surveys: dict[int, Survey]) -> Iterator[Item]:
        """Yield an item for each host that has written this name.

        A file that the hosts were only given counts once, and is gone if any host has removed it. So if two hosts were
        given `state` and the second rewrites it, there is one item, the second host's. If both rewrite it, there are
        two. If neither does, there is one, which is gone as soon as either has deleted it.
        """
        records = self._records.get(name, {})
        is_any_own = False
        given: list[Item] = []
        for host, survey in surveys.items():
            entry = survey.entries.get(name)
            record = records.get(host)
            is_as_recorded = bool(entry and record and entry.is_version_of(record.entry))
            if record and record.stored_as is None and (is_as_recorded or not entry):
                if not entry:
                    self._forget(host, name)
                continue
            published = record.entry if record and record.stored_as else None
            if entry:
                item = Item(host, name, entry, published, survey.disruptions)
            elif published:
                gone_at = self._gone_at.setdefault((host, name), survey.disruptions.now)
                last_seen = self._last_seen.get((host, name), published)
                item = Item(host, name, last_seen, published, survey.disruptions, gone_at)
            else:
                continue
            if item.is_changed or (record and record.is_own):
                if item.is_changed or (record is not None and record.stored_as == name):
                    is_any_own = True
                yield item
            else:
                given.append(item)
        if given and not is_any_own:
            yield next((item for item in given if item.is_gone), given[0])

    def stored_as(self, item: Item) -> str | None:
        """The name in the place of the item's published version."""
        record = self._record((item.host, item.name))
        return record.stored_as if record else None

    def displaced(self, publish: Collection[Item], items: Collection[Item]) -> set[Item]:
        """The published versions that must move apart, since an earlier host has now written their names too."""
        first_writers: dict[str, int] = {}
        for item in publish:
            first_writers[item.name] = min(item.host, first_writers.get(item.name, item.host))
        return {
            item
            for item in items
            if item.host > first_writers.get(item.name, item.host)
            and not (item.is_changed or item.is_gone)
            and self.stored_as(item) == item.name
        }

    def plan(self, publish: Collection[Item], remove: Collection[Item]) -> Change:
        """Work out what a commit of these changes stores and removes, by the names in the place."""
        removed: set[str] = set()
        for item in remove:
            stored_as = self.stored_as(item)
            if stored_as:
                removed.add(stored_as)
            removed |= self._of_absent_hosts(item.name)  # hosts that this attempt lacks cannot delete their own
        leaving = {(item.host, item.name) for item in remove}
        stored: dict[Item, str] = {}
        taken: set[str] = set()
        for item in sorted(publish, key=lambda item: item.host):
            own_version = layout.own_version(self._hosts[item.host], item.name)
            has_earlier_writer = item.name in taken or any(
                host < item.host and record.is_own and record.stored_as and (host, item.name) not in leaving
                for host, record in self._records.get(item.name, {}).items()
            )
            if item.entry.kind is Kind.EMPTY_FOLDER or not (has_earlier_writer or own_version in self._stored):
                stored[item] = item.name
                taken.add(item.name)
            else:
                stored[item] = own_version
        by_age = dict(sorted(stored.items(), key=lambda pair: pair[0].entry.closed_at))
        removed |= self._in_the_way(by_age)
        return Change(by_age, removed - set(stored.values()), remove)

    def enter(self, change: Change) -> None:
        """Record a change that the place has committed."""
        for item in change.removed_items:
            if item.is_gone:
                self._forget(item.host, item.name)
        for name in (*change.removed, *change.stored.values()):
            own_version = layout.split_own_version(name)
            records = self._records.get(own_version[1] if own_version else name, {})
            for host, record in records.items():
                if record.stored_as == name:
                    records[host] = record._replace(stored_as=None)
        for item, name in change.stored.items():
            self._held_since.pop((item.host, item.name), None)
            before = self._record((item.host, item.name))
            is_own = item.is_changed or bool(before and before.is_own)
            self._records[item.name][item.host] = Record(item.entry, name, is_own)
        self._stored = (self._stored - change.removed) | set(change.stored.values())

    def _in_the_way(self, stored: dict[Item, str]) -> set[str]:
        """The stored names that cannot stay: a file where a folder comes, the reverse, and a database's journals."""
        leaves = {name for item, name in stored.items() if item.entry.kind is not Kind.EMPTY_FOLDER}
        in_the_way = {parent for name in stored.values() for parent in layout.parents_of(name)}
        databases = [name for item, name in stored.items() if item.entry.kind is Kind.DATABASE]
        in_the_way.update(name + suffix for name in databases for suffix in SIDE_FILES)
        if leaves - self._stored:
            in_the_way.update(name for name in self._stored if not leaves.isdisjoint(layout.parents_of(name)))
        return in_the_way & self._stored

    def _of_absent_hosts(self, name: str) -> set[str]:
        """The stored own versions of a name whose hosts are not part of this attempt."""
        return {layout.own_version(host, name) for host in self._absent_hosts} & self._stored

    def _record(self, key: Key) -> Record | None:
        host, name = key
        return self._records.get(name, {}).get(host)

    def _forget(self, host: int, name: str) -> None:
        self._records[name].pop(host, None)
        if not self._records[name]:
            del self._records[name]
