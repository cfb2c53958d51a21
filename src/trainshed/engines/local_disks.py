"""The files of hosts on this machine, of which nothing has to travel."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import Host, HostPlan
from trainshed.core.reporter import Reporter
from trainshed.storage.checkpoints.sources import LocalSource

if TYPE_CHECKING:
    from trainshed.storage.saved_files import Listing


class LocalDisks:
    """The `Disks` of the local engine. Its imports are late, since a job's start needs none of them."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        self.checkpoints = {
            host.name: LocalSource(Path(host.checkpoints_folder), Path(host.save_notes)) for host in hosts
        }

    def send_files(
        self,
        plans: Sequence[HostPlan],
        checkpoints: Path,
        reporter: Reporter,
        is_stopped: Callable[[], object],
    ) -> list[HostPlan]:
        """Move the checkpoints into the hosts' trees. The agents read all else where it is."""
        folders = {host.name: Path(host.checkpoints_folder) for host in self._hosts}
        for folder in folders.values():
            folder.mkdir(parents=True)
        if any(checkpoints.iterdir()):
            from trainshed.storage.checkpoints.places.trees import fill_host_folders

            fill_host_folders(checkpoints, folders)
        else:
            checkpoints.rmdir()
        return list(plans)

    def fetch_results(self, outputs: Sequence[OutputFolder], reporter: Reporter, *, with_checkpoints: bool) -> None:
        """The results are on this machine already."""

    def list_saved(self, output: OutputFolder) -> "list[Listing]":
        from trainshed.storage.saved_files import list_saved

        return [list_saved(host, output) for host in self._hosts]
