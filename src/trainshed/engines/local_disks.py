"""The files of hosts on this machine, of which nothing has to travel."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.parts.checkpoints.sources import Folders
from trainshed.vocabulary.contract import Saved
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.plan import Host, HostPlan

if TYPE_CHECKING:
    from trainshed.storage.saved_files import Listing


class LocalDisks:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        self._folders = [Path(host.checkpoints_folder) for host in hosts]
        self._marks = [Path(host.marks_folder) for host in hosts]
        self.checkpoints = Folders(self._folders, self._marks)

    def furnish(
        self,
        plans: Sequence[HostPlan],
        checkpoints: Path,
        report: Callable[[Notice], None],
        is_stopped: Callable[[], object],
    ) -> list[HostPlan]:
        for folder in (*self._folders, *self._marks):
            folder.mkdir(parents=True)
        first, *others = self._folders
        checkpoints.replace(first)
        if any(first.iterdir()):
            from trainshed.parts.checkpoints.stores import copy_tree

            for folder in others:
                copy_tree(first, folder)
        return list(plans)

    def bring_back(self, report: Callable[[Notice], None], *, with_checkpoints: bool) -> None:
        """It is here already."""

    def list_saved(self, part: Saved) -> "list[Listing]":
        from trainshed.storage.saved_files import list_saved

        return [list_saved(host, part) for host in self._hosts]
