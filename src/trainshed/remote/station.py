"""The process that stands for one host on another machine.

Its arguments are the descriptors of the agent's stream and of the lane. Any byte on its stdin renews its lease.
"""

import os
import select
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trainshed.parts import machine, processes
from trainshed.parts.files import remove_tree
from trainshed.parts.sandbox import linux, loopback, namespaces
from trainshed.parts.storage.blobs import Blob
from trainshed.parts.storage.download_cache import DownloadCache
from trainshed.remote import parcels, requests, scratch
from trainshed.remote.lane import Lane
from trainshed.remote.parcels import Parcel
from trainshed.storage.checkpoints.places import trees
from trainshed.storage.checkpoints.sources import LocalSource
from trainshed.storage.saved_files import list_saved
from trainshed.vocabulary.errors import TrainshedError, explain
from trainshed.vocabulary.plan import Host

LEASE_S = 15  # the agent then gives the script five more

_LEASE = 0


def main(args: list[str]) -> None:
    processes.reset_signals()
    processes.allow_forking()
    linux.set_process_name("trainshed-node")
    agents, files = (socket.socket(fileno=int(descriptor)) for descriptor in args)
    lane = Lane(files, EOFError)
    with suppress(EOFError):
        order: requests.Open = lane.next_request(requests.Open)
        try:
            station = Station(order, lane, agents)
        except (OSError, TrainshedError) as error:
            lane.refuse(explain(error))
            lane.next_request(requests.Request)  # an exit would be taken for the loss of the node
        else:
            station.serve()


class Station:
    def __init__(self, order: requests.Open, lane: Lane, agents: socket.socket) -> None:
        os.environ.update(order.variables)
        self._lane = lane
        self._agents = agents
        self._is_forgotten = False
        self._obstacle = namespaces.obstacle()
        interface, ports = machine.interface_of(order.address), machine.free_ports(order.ports)
        self._folder, lock = scratch.claim(order.job)
        held, own_address = [lock], None
        if order.is_whole_job_here and loopback.has_blocks():
            block, claim = loopback.claim_block()
            held.append(claim)
            own_address, interface = f"{block}.1", "lo"
        self._host = host = Host(
            name=order.name,
            address=order.address,
            interface=interface,
            cpus=order.cpus,
            gpus=order.gpus,
            free_ports=ports,
            folder=str(self._folder / order.name),
            private=self._obstacle is None,
            loopback=own_address,
        )
        os.makedirs(host.folder)
        self._checkpoints = LocalSource(Path(host.checkpoints_folder), Path(host.save_notes))
        wait = processes.launch("trainshed.agent.main", [], (agents.fileno(), agents.fileno(), 2), held)
        self._agent = threading.Thread(target=self._await_agent, args=[wait])

    def serve(self) -> None:
        self._agent.start()
        threading.Thread(target=self._hold_lease, daemon=True).start()
        try:
            self._lane.reply(requests.Opened(self._host, self._obstacle))
            self._answer_all()
        finally:
            self._cut_agent_off()
            self._agent.join()
            scratch.leave(self._folder, self._host, keep_saved=not self._is_forgotten)

    def _await_agent(self, wait: Callable[[], int]) -> None:
        wait()
        self._cut_agent_off()  # or our copy would keep its stream open

    def _hold_lease(self) -> None:
        while select.select([_LEASE], [], [], LEASE_S)[0] and os.read(_LEASE, 4096):
            pass
        self._cut_agent_off()
        self._lane.cut()

    def _cut_agent_off(self) -> None:
        """To the agent, this is a closed lifeline."""
        with suppress(OSError):
            self._agents.shutdown(socket.SHUT_RDWR)

    def _answer_all(self) -> NoReturn:
        while True:
            request = self._lane.next_request(requests.Request)
            try:
                self._answer(request)
            except (OSError, TrainshedError) as error:
                self._lane.refuse(f"{explain(error)} (on {self._host.name}, at {self._host.address})")

    def _answer(self, request: requests.Request) -> None:
        lane, folder = self._lane, Path(self._host.folder)
        match request:
            case requests.Put(place, sent):
                parcels.lay_out(sent, folder / place)
                self._receive(sent, [index for index, parcel in enumerate(sent) if parcel.is_file], folder / place)
                lane.reply()
            case requests.PutData():
                self._receive_data(request, folder / request.place)
            case requests.Write(place, text):
                (folder / place).write_text(text)
                lane.reply()
            case requests.Settle():
                self._agent.join()
                lane.reply()
            case requests.Get(part):
                self._send(parcels.pack(Path(self._host.tree, part)))
            case requests.GetSaved(saved):
                listing = list_saved(self._host, saved)
                self._send(parcels.pack_members(listing.members))
                lane.reply(requests.LeftBehind(listing.warnings, bool(listing.too_deep)))
            case requests.Forget():
                self._is_forgotten = True
                lane.reply()
            case _:
                self._answer_for_checkpoints(request)

    def _answer_for_checkpoints(self, request: requests.CheckpointRequest) -> None:
        match request:
            case requests.AdoptOwnVersions():
                trees.adopt_own_versions(Path(self._host.checkpoints_folder), self._host.name)
                self._lane.reply()
            case requests.Watch():
                self._checkpoints.watch()
                self._lane.reply()
            case requests.TakeSurvey(is_restored):
                self._lane.reply(self._checkpoints.survey(is_restored=is_restored))
            case requests.ReportUpsets():
                self._lane.reply(self._checkpoints.upsets())
            case requests.Take():
                self._send_checkpoints(request, Path(self._host.folder, "stage"))

    def _receive(self, sent: Sequence[Parcel], wanted: list[int], folder: Path) -> None:
        self._lane.reply(wanted)
        parcels.receive(self._lane, (sent[index] for index in wanted), folder)

    def _receive_data(self, request: requests.PutData, folder: Path) -> None:
        files = {index: parcel for index, parcel in enumerate(request.parcels) if parcel.is_file}
        if files and os.path.exists(request.source) and all(map(_is_here, files.values())):
            self._lane.reply(None)
            return
        parcels.lay_out(request.parcels, folder)
        cache = DownloadCache(request.sender, may_link=True)
        blobs = {index: Blob(parcel.origin, parcel.size, parcel.identity) for index, parcel in files.items()}
        wanted = [index for index, blob in blobs.items() if not cache.take(blob, f"{folder}/{files[index].name}")]
        self._receive(request.parcels, wanted, folder)
        if wanted:
            cache.keep({f"{folder}/{files[index].name}": blobs[index] for index in wanted})
        self._lane.reply()

    def _send_checkpoints(self, request: requests.Take, stage: Path) -> None:
        stage.mkdir()
        try:
            missed = set(self._checkpoints.take(request.wanted, stage, has_ended=request.has_ended))
            copied = {each.copy_name for each in request.wanted if each.name not in missed}
            self._send([parcel for parcel in parcels.pack(stage) if parcel.name in copied])
        finally:
            remove_tree(stage)

    def _send(self, packed: list[Parcel]) -> None:
        self._lane.reply(packed)
        parcels.send(self._lane, (parcel for parcel in packed if parcel.is_file))


def _is_here(parcel: Parcel) -> bool:
    with suppress(OSError):
        return parcels.identity(os.stat(parcel.origin)) == parcel.identity
    return False


if __name__ == "__main__":
    main(sys.argv[1:])
