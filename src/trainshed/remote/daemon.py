"""The process that stands for one host on another machine.

Its arguments are the descriptors of three streams: the agent's, that of requests, and that to the API server.
Any byte on its stdin renews its lease.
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

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.plan import Host
from trainshed.remote import requests, scratch, transfers
from trainshed.remote.protocol import RequestStream
from trainshed.remote.transfers import FileEntry
from trainshed.sandbox import loopback
from trainshed.sandbox.registry import choose_sandbox
from trainshed.storage.checkpoints.places import trees
from trainshed.storage.checkpoints.sources import LocalSource
from trainshed.storage.saved_files import list_saved
from trainshed.storage.transfers.blobs import Blob
from trainshed.storage.transfers.download_cache import DownloadCache
from trainshed.system import linux, machine, processes
from trainshed.system.files import remove_tree

LEASE_S = 15  # the agent then gives the script five more

_LEASE = 0  # stdin


def main(args: list[str]) -> None:
    """Wait for the request to open a host, and then serve that host."""
    processes.reset_signals()
    processes.allow_forking()
    linux.set_process_name("trainshed-node")
    agent_socket, request_socket, server_socket = (socket.socket(fileno=int(descriptor)) for descriptor in args)
    stream = RequestStream(request_socket, EOFError)
    with suppress(EOFError):
        order: requests.Open = stream.next_request(requests.Open)
        try:
            daemon = Daemon(order, stream, agent_socket, server_socket)
        except (OSError, TrainshedError) as error:
            stream.refuse(explain(error))
            stream.next_request(requests.Request)  # an exit would be taken for the loss of the node
        else:
            daemon.serve()


class Daemon:
    """Makes one host, starts its agent, and answers the supervisor's requests for its files."""

    def __init__(
        self, order: requests.Open, stream: RequestStream, agent_socket: socket.socket, server_socket: socket.socket
    ) -> None:
        os.environ.update(order.variables)
        self._stream = stream
        self._agent_socket = agent_socket
        self._is_forgotten = False  # whether the supervisor has all that is worth keeping
        sandbox, self._obstacle = choose_sandbox()
        interface = machine.interface_of(order.address)
        self._folder, lock = scratch.claim(order.job)
        held = [lock]  # by the agent too
        self._gateway = None
        if order.server:
            from trainshed.remote.gateway import Gateway  # other jobs do not pay for it

            self._gateway = Gateway(server_socket)
            held.append(self._gateway.listener.fileno())  # so that no other user gets its port if we are killed
        own_address = None
        if order.is_whole_job_here and loopback.has_blocks():
            block, claim = loopback.claim_block()
            held.append(claim)
            own_address = f"{block}.1"
            interface = "lo"
        self._host = Host(
            name=order.name,
            address=order.address,
            interface=interface,
            cpus=order.cpus,
            gpus=order.gpus,
            free_ports=machine.free_ports(order.ports),
            folder=str(self._folder / order.name),
            sandbox=sandbox,
            loopback=own_address,
        )
        os.makedirs(self._host.folder)
        if self._gateway and order.server:
            self._gateway.point_clients_here(order.server, Path(self._host.folder, "aws"))
        self._checkpoints = LocalSource(Path(self._host.checkpoints_folder), Path(self._host.save_notes))
        wait = processes.launch("trainshed.agent.main", [], (agent_socket.fileno(), agent_socket.fileno(), 2), held)
        self._agent = threading.Thread(target=self._await_agent, args=[wait])

    def serve(self) -> None:
        """Answer requests until the stream or the lease ends. Then end the agent, and clear up."""
        self._agent.start()
        if self._gateway:
            self._gateway.start()
        threading.Thread(target=self._hold_lease, daemon=True).start()
        try:
            self._stream.reply(requests.Opened(self._host, self._obstacle))
            self._answer_all()
        finally:
            self._cut_agent_off()
            self._agent.join()
            scratch.leave(self._folder, self._host, keep_saved=not self._is_forgotten)

    def _await_agent(self, wait: Callable[[], int]) -> None:
        wait()
        self._cut_agent_off()  # or our copy would keep its stream open

    def _hold_lease(self) -> None:
        """Wait until the lease is ended or not renewed in time, and then cut both streams."""
        while True:
            readable, _, _ = select.select([_LEASE], [], [], LEASE_S)
            if not readable or not os.read(_LEASE, 4096):
                break
        self._cut_agent_off()
        self._stream.cut()

    def _cut_agent_off(self) -> None:
        """Shut the agent's stream down. To the agent, that is a closed lifeline."""
        with suppress(OSError):
            self._agent_socket.shutdown(socket.SHUT_RDWR)

    def _answer_all(self) -> NoReturn:
        while True:
            request = self._stream.next_request(requests.Request)
            try:
                self._answer(request)
            except (OSError, TrainshedError) as error:
                self._stream.refuse(f"{explain(error)} (on {self._host.name}, at {self._host.address})")

    def _answer(self, request: requests.Request) -> None:
        stream = self._stream
        folder = Path(self._host.folder)
        match request:
            case requests.Put(place, sent):
                transfers.lay_out(sent, folder / place)
                self._receive(sent, [index for index, entry in enumerate(sent) if entry.is_file], folder / place)
                stream.reply()
            case requests.PutData():
                self._receive_data(request, folder / request.place)
            case requests.Write(place, text):
                (folder / place).write_text(text)
                stream.reply()
            case requests.WaitForAgent():
                self._agent.join()
                stream.reply()
            case requests.Get(part):
                self._send(transfers.pack(Path(self._host.tree, part)))
            case requests.GetSaved(output):
                listing = list_saved(self._host, output)
                self._send(transfers.pack_members(listing.members))
                stream.reply(requests.LeftBehind(listing.warnings, bool(listing.too_deep)))
            case requests.Forget():
                self._is_forgotten = True
                stream.reply()
            case requests.HoldImage() | requests.ImportImage():
                from trainshed.remote import image_delivery  # few jobs have an image

                stream.reply(image_delivery.answer(request, folder))
            case _:
                self._answer_for_checkpoints(request)

    def _answer_for_checkpoints(self, request: requests.CheckpointRequest) -> None:
        match request:
            case requests.AdoptOwnVersions():
                trees.adopt_own_versions(Path(self._host.checkpoints_folder), self._host.name)
                self._stream.reply()
            case requests.Watch():
                self._checkpoints.watch()
                self._stream.reply()
            case requests.TakeSurvey(is_restored, pins):
                self._stream.reply(self._checkpoints.survey(is_restored=is_restored, pins=pins))
            case requests.ReportDisruptions():
                self._stream.reply(self._checkpoints.disruptions())
            case requests.Take():
                self._send_checkpoints(request, Path(self._host.folder, "stage"))
            case requests.Unpin():
                self._checkpoints.unpin()
                self._stream.reply()

    def _receive(self, sent: Sequence[FileEntry], wanted: list[int], folder: Path) -> None:
        """Ask for the contents of the entries with these indexes, and write them."""
        self._stream.reply(wanted)
        transfers.receive(self._stream, (sent[index] for index in wanted), folder)

    def _receive_data(self, request: requests.PutData, folder: Path) -> None:
        """Take a channel's files, but for those that this machine sees at their origins, or has in its cache."""
        files = {index: entry for index, entry in enumerate(request.entries) if entry.is_file}
        if files and os.path.exists(request.source) and all(map(_is_here, files.values())):
            self._stream.reply(None)
            return
        transfers.lay_out(request.entries, folder)
        cache = DownloadCache(request.sender, may_link=True)
        blobs = {index: Blob(entry.origin, entry.size, entry.identity) for index, entry in files.items()}
        wanted = [index for index, blob in blobs.items() if not cache.take(blob, f"{folder}/{files[index].name}")]
        self._receive(request.entries, wanted, folder)
        if wanted:
            cache.keep({f"{folder}/{files[index].name}": blobs[index] for index in wanted})
        self._stream.reply()

    def _send_checkpoints(self, request: requests.Take, stage: Path) -> None:
        """Copy the wanted files to `stage`, where the script cannot change them, and send them from there."""
        stage.mkdir()
        try:
            missed = set(self._checkpoints.take(request.wanted, stage, has_ended=request.has_ended))
            copied = {each.copy_name for each in request.wanted if each.name not in missed}
            self._send([entry for entry in transfers.pack(stage) if entry.name in copied])
        finally:
            remove_tree(stage)

    def _send(self, packed: list[FileEntry]) -> None:
        """Answer with the entries, and then send their contents."""
        self._stream.reply(packed)
        transfers.send(self._stream, (entry for entry in packed if entry.is_file))


def _is_here(entry: FileEntry) -> bool:
    """Whether this machine sees the sender's very file, at the same path."""
    with suppress(OSError):
        return transfers.identity(os.stat(entry.origin)) == entry.identity
    return False


if __name__ == "__main__":
    main(sys.argv[1:])
