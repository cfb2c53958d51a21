"""The files of an attempt's remote hosts: what goes out to them, and what comes back."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.core.locations import is_s3
from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import HostPlan
from trainshed.core.reporter import Reporter
from trainshed.remote import channel_files, requests, transfers
from trainshed.remote.channel_files import HostChannel
from trainshed.remote.checkpoints import RemoteSource
from trainshed.remote.client import DaemonClient
from trainshed.remote.results import AT_ONCE, RemoteResults
from trainshed.storage.checkpoints.places.layout import is_for_host
from trainshed.storage.saved_files import Listing
from trainshed.system.files import remove_tree

if TYPE_CHECKING:
    from trainshed.remote.image_delivery import ImageDelivery

_POLL_S = 0.1


class RemoteDisks:
    """The `Disks` of hosts that are reached through daemons. `folder` is where they have folders on this machine."""

    def __init__(self, clients: Sequence[DaemonClient], folder: Path) -> None:
        self.checkpoints = {client.host.name: RemoteSource(client) for client in clients}
        self._clients = clients
        self._folder = folder
        self._results = RemoteResults(clients, folder)

    def send_files(
        self, plans: Sequence[HostPlan], checkpoints: Path, reporter: Reporter, is_stopped: Callable[[], object]
    ) -> list[HostPlan] | None:
        code = transfers.pack(Path(plans[0].code))
        restored = transfers.pack(checkpoints)
        channels = self._list_channels(plans[0], reporter)
        image = self._image_delivery(plans[0], reporter)

        def send_to_host(index: int) -> HostPlan:
            client = self._clients[index]
            plan = plans[index]
            if image:
                image.send_to(client)
            client.put("code", code, "the code", reporter)
            own = [entry for entry in restored if is_for_host(entry.name, plan.host.name)]
            client.put("ml/checkpoints", own, "the checkpoints", reporter)
            client.call(requests.AdoptOwnVersions())
            moved_channels = dict(plan.channels)
            listings = {}
            for name, parts in channels.items():
                part, listing = client.put_channel(name, parts[index], reporter)
                moved_channels[name] = part.channel
                if listing:
                    listings[name] = listing
            return replace(plan, code=f"{plan.host.folder}/code", channels=moved_channels, listings=listings)

        with closing(image) if image else nullcontext(), ThreadPoolExecutor(AT_ONCE) as pool:
            work = [pool.submit(send_to_host, index) for index in range(len(plans))]
            if not self._wait_for(work, is_stopped):
                return None
        remove_tree(checkpoints)
        return [future.result() for future in work]

    def fetch_results(self, outputs: Sequence[OutputFolder], reporter: Reporter, *, with_checkpoints: bool) -> None:
        self._results.fetch(outputs, reporter, with_checkpoints=with_checkpoints)

    def list_saved(self, output: OutputFolder) -> list[Listing]:
        return self._results.listings(output)

    def _wait_for(self, work: Sequence[Future[HostPlan]], is_stopped: Callable[[], object]) -> bool:
        """Wait until all transfers have ended. Returns False if the job is stopped first, and raises if one fails.

        In both cases the streams are cut, so that the other transfers end too.
        """
        while True:
            done, pending = wait(work, _POLL_S, FIRST_EXCEPTION)
            if not pending:
                return True
            failed = [future for future in done if future.exception()]
            if failed or is_stopped():
                for client in self._clients:
                    client.stream.cut()
                for future in failed:
                    future.result()
                return False

    def _image_delivery(self, plan: HostPlan, reporter: Reporter) -> "ImageDelivery | None":
        if not plan.environment.image:
            return None
        from trainshed.remote.image_delivery import ImageDelivery  # few jobs have an image

        return ImageDelivery(plan.environment.image, self._folder, reporter)

    def _list_channels(self, plan: HostPlan, reporter: Reporter) -> dict[str, list[HostChannel]]:
        """Each host's part of every channel that lies on this machine. Hosts read S3 themselves."""
        return {
            name: channel_files.for_hosts(name, channel, list(plan.addresses), str(self._folder), reporter)
            for name, channel in plan.channels.items()
            if not is_s3(channel.source)
        }
