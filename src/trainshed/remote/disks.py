"""The files of an attempt's remote hosts: what goes out to them, and what comes back."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.events import Notice
from trainshed.core.locations import is_s3
from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import HostPlan
from trainshed.remote import channel_files, requests, transfers
from trainshed.remote.channel_files import HostChannel
from trainshed.remote.checkpoints import RemoteSource
from trainshed.remote.client import DaemonClient, Report
from trainshed.remote.results import AT_ONCE, RemoteResults
from trainshed.storage.checkpoints.places.layout import is_for_host
from trainshed.storage.saved_files import Listing
from trainshed.system.files import remove_tree

_POLL_S = 0.1


class RemoteDisks:
    """`folder` is where the hosts have their folders on this machine."""

    def __init__(self, clients: Sequence[DaemonClient], folder: Path) -> None:
        self.checkpoints = {client.host.name: RemoteSource(client) for client in clients}
        self._clients = clients
        self._folder = folder
        self._results = RemoteResults(clients, folder)

    def send_files(
        self, plans: Sequence[HostPlan], checkpoints: Path, report: Report, is_stopped: Callable[[], object]
    ) -> list[HostPlan] | None:
        code, restored = transfers.pack(Path(plans[0].code)), transfers.pack(checkpoints)
        channels = self._list_channels(plans[0], report)

        def send_to_host(index: int) -> HostPlan:
            client, plan = self._clients[index], plans[index]
            client.put("code", code, "the code", report)
            own = [entry for entry in restored if is_for_host(entry.name, plan.host.name)]
            client.put("ml/checkpoints", own, "the checkpoints", report)
            client.call(requests.AdoptOwnVersions())
            placed = {name: client.put_channel(name, parts[index], report) for name, parts in channels.items()}
            return replace(
                plan,
                code=f"{plan.host.folder}/code",
                channels=plan.channels | {name: part.channel for name, (part, _) in placed.items()},
                listings={name: listing for name, (_, listing) in placed.items() if listing},
            )

        with ThreadPoolExecutor(AT_ONCE) as pool:
            work = [pool.submit(send_to_host, index) for index in range(len(plans))]
            while (state := wait(work, _POLL_S, FIRST_EXCEPTION)).not_done:
                errors = [error for future in state.done if (error := future.exception())]
                if errors or is_stopped():
                    for client in self._clients:
                        client.stream.cut()
                    for error in errors:
                        raise error
                    return None
        remove_tree(checkpoints)
        return [future.result() for future in work]

    def fetch_results(self, outputs: Sequence[OutputFolder], report: Report, *, with_checkpoints: bool) -> None:
        self._results.fetch(outputs, report, with_checkpoints=with_checkpoints)

    def list_saved(self, output: OutputFolder) -> list[Listing]:
        return self._results.listings(output)

    def _list_channels(self, plan: HostPlan, report: Report) -> dict[str, list[HostChannel]]:
        """Hosts read S3 themselves."""

        def warn(text: str) -> None:
            report(Notice(time.time(), text, warning=True))

        return {
            name: channel_files.for_hosts(name, channel, list(plan.addresses), str(self._folder), warn)
            for name, channel in plan.channels.items()
            if not is_s3(channel.source)
        }
