"""The supervisor's client of one host's daemon."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trainshed.core import wire
from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import Host
from trainshed.core.reporter import Reporter
from trainshed.remote import requests, transfers
from trainshed.remote.channel_files import HostChannel
from trainshed.remote.protocol import RequestStream
from trainshed.remote.transfers import FileEntry
from trainshed.storage.members import Member
from trainshed.storage.transfers.meter import Meter


class DaemonClient:
    """Makes requests of one daemon, for one thread at a time.

    Every method raises `HostLostError` once the daemon is gone. A `title` names the files in reports of progress.
    """

    def __init__(self, host: Host, stream: RequestStream) -> None:
        self.host = host
        self.stream = stream
        self._turn = threading.Lock()

    def call(self, request: requests.Request, answer: Any = None) -> Any:
        """Make a request that moves no files, and return its answer, which is of the type `answer`."""
        with self._turn:
            self.stream.ask(request)
            return self.stream.answer(answer)

    def put(self, place: str, packed: list[FileEntry], title: str, reporter: Reporter) -> None:
        """Send a tree of files to a place in the host's folder."""
        self._put(requests.Put(place, packed), title, reporter)

    def put_channel(self, name: str, part: HostChannel, reporter: Reporter) -> tuple[HostChannel, str | None]:
        """Send a channel's files. Returns the channel as the host sees it, and the path of its listing there."""
        request = requests.PutData(f"carried/{name}", part.entries, part.channel.source, os.uname().nodename)
        if self._put(request, f'channel "{name}"', reporter):
            part = part.moved_to(f"{self.host.folder}/{request.place}")
        if part.items is None:
            return part, None
        place = f"listing-{name}.json"
        self.call(requests.Write(place, wire.encode(part.items).decode()))
        return part, f"{self.host.folder}/{place}"

    def get(
        self, request: requests.Get | requests.Take, folder: Path, title: str, reporter: Reporter
    ) -> list[FileEntry]:
        """Fetch files into a folder, and return what has come."""
        with self._turn:
            packed = self._get(request, folder, title, reporter)
        if isinstance(request, requests.Get):
            transfers.seal(packed, folder)
        return packed

    def get_saved(
        self, output: OutputFolder, folder: Path, reporter: Reporter
    ) -> tuple[list[Member], requests.LeftBehind]:
        """Fetch what is to be kept of one of the script's folders, and list it as it lies here."""
        with self._turn:
            packed = self._get(requests.GetSaved(output), folder, output.path, reporter)
            left_behind = self.stream.answer(requests.LeftBehind)
        transfers.seal(packed, folder)
        members = []
        for entry in packed:
            member = Member.at(f"{folder}/{entry.name}", entry.name, self.host.name)
            member.unlock()
            members.append(member)
        return members, left_behind

    def _get(self, request: requests.Request, folder: Path, title: str, reporter: Reporter) -> list[FileEntry]:
        self.stream.ask(request)
        packed: list[FileEntry] = self.stream.answer(list[FileEntry])
        files = [entry for entry in packed if entry.is_file]
        transfers.lay_out(packed, folder)
        transfers.receive(
            self.stream, files, folder, _meter(f"Fetching {title} from {self.host.name}", files, reporter)
        )
        return packed

    def _put(self, request: requests.Put | requests.PutData, title: str, reporter: Reporter) -> bool:
        """Send the files that the daemon wants. Returns whether it has made a copy, rather than seen the originals."""
        with self._turn:
            self.stream.ask(request)
            wanted = self.stream.answer(list[int] | None)
            if wanted is None:
                return False
            files = [request.entries[index] for index in wanted]
            transfers.send(self.stream, files, _meter(f"Sending {title} to {self.host.name}", files, reporter))
            self.stream.answer()
        return True


def _meter(activity: str, files: Sequence[FileEntry], reporter: Reporter) -> Callable[[int], None]:
    return Meter(activity, sum(entry.size for entry in files), reporter).add
