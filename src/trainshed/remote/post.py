"""The supervisor's end of one station's lane."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trainshed.parts.merging import Member
from trainshed.parts.storage.meter import Meter
from trainshed.remote import parcels, requests
from trainshed.remote.cargo import Load
from trainshed.remote.lane import Lane
from trainshed.remote.parcels import Parcel
from trainshed.vocabulary import wire
from trainshed.vocabulary.contract import Saved
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.plan import Host

Report = Callable[[Notice], None]


class Post:
    """Every method raises `HostLostError` once the station is gone. Threads take turns."""

    def __init__(self, host: Host, lane: Lane) -> None:
        self.host = host
        self.lane = lane
        self._turn = threading.Lock()

    def call(self, request: requests.Request, answer: Any = None) -> Any:
        with self._turn:
            self.lane.ask(request)
            return self.lane.answer(answer)

    def put(self, place: str, packed: list[Parcel], title: str, report: Report) -> None:
        self._put(requests.Put(place, packed), title, report)

    def put_channel(self, name: str, load: Load, report: Report) -> tuple[Load, str | None]:
        """Returns the load as the host sees it, and the path of its listing there."""
        request = requests.PutData(f"carried/{name}", load.parcels, load.channel.source, os.uname().nodename)
        if self._put(request, f'channel "{name}"', report):
            load = load.moved_to(f"{self.host.folder}/{request.place}")
        if load.items is None:
            return load, None
        self.call(requests.Write(place := f"listing-{name}.json", wire.encode(load.items).decode()))
        return load, f"{self.host.folder}/{place}"

    def get(self, request: requests.Get | requests.Take, folder: Path, title: str, report: Report) -> list[Parcel]:
        """Fetch files into a folder, and return what has come."""
        with self._turn:
            packed = self._get(request, folder, title, report)
        if isinstance(request, requests.Get):
            parcels.seal(packed, folder)
        return packed

    def get_saved(self, part: Saved, folder: Path, report: Report) -> tuple[list[Member], requests.LeftBehind]:
        """Fetch what is to be kept of one of the script's folders, and list it as it lies here."""
        with self._turn:
            packed = self._get(requests.GetSaved(part), folder, part, report)
            left_behind = self.lane.answer(requests.LeftBehind)
        parcels.seal(packed, folder)
        members = []
        for parcel in packed:
            member = Member.at(f"{folder}/{parcel.name}", parcel.name, self.host.name)
            member.unlock()
            members.append(member)
        return members, left_behind

    def _get(self, request: requests.Request, folder: Path, title: str, report: Report) -> list[Parcel]:
        self.lane.ask(request)
        packed: list[Parcel] = self.lane.answer(list[Parcel])
        files = [parcel for parcel in packed if parcel.is_file]
        parcels.lay_out(packed, folder)
        parcels.receive(self.lane, files, folder, _meter(f"Fetching {title} from {self.host.name}", files, report))
        return packed

    def _put(self, request: requests.Put | requests.PutData, title: str, report: Report) -> bool:
        """Returns whether the station has made a copy."""
        with self._turn:
            self.lane.ask(request)
            if (wanted := self.lane.answer(list[int] | None)) is None:
                return False
            files = [request.parcels[index] for index in wanted]
            parcels.send(self.lane, files, _meter(f"Sending {title} to {self.host.name}", files, report))
            self.lane.answer()
        return True


def _meter(activity: str, files: Sequence[Parcel], report: Report) -> Callable[[int], None]:
    return Meter(activity, sum(parcel.size for parcel in files), report).add
