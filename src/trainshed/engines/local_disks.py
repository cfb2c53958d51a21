"""The files of hosts on this machine, of which nothing has to travel."""

from collections.abc import Callable, Sequence
from pathlib import Path

from trainshed.parts.checkpoints.sources import Folders
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.plan import Host, HostPlan


class LocalDisks:
    def __init__(self, hosts: Sequence[Host]) -> None:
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

    def bring_back(self, folders: Sequence[str], report: Callable[[Notice], None]) -> None:
        """They are here already."""
