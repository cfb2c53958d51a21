"""What agents and models' workers ask of any sandbox."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from trainshed.core.plan import Host, SandboxFeatures


class Sandbox(Protocol):
    """One way to set processes apart from the machine. A module with these names is one.

    The functions are listed in the order in which they are called.
    """

    FEATURES: SandboxFeatures

    def obstacle(self) -> str | None:
        """Why this sandbox cannot be used on this machine, or None if it can."""

    def create(self) -> None:
        """Make the sandbox. The caller is its keeper, whose next child is the first process inside."""

    def enter(self, host_name: str) -> None:
        """Take the first steps inside. With namespaces, the caller may mount things from here on."""

    def show_tree(self, tree: str, folders: Mapping[str, str], addresses: Mapping[str, str]) -> dict[str, str]:
        """Show `tree` as /opt/ml, and make the hosts' names resolve, as far as this sandbox can.

        `folders` are shown inside /opt/ml, each at the relative path that is its key. The sandbox may put files
        beside the tree. Returns the variables that the processes need.
        """

    def give_tmp(self, host: Host, settings: Iterable[str], needs: Iterable[str], *, has_pipes: bool) -> str:
        """Give the host a temporary folder of its own, and return its path as the processes see it.

        Whatever the texts in `settings` and `needs` name in the machine's /tmp stays visible. `settings` come from
        the user, so the script may also leave results where they say. `has_pipes` tells that threads of this process
        feed Pipe channels, and must keep the machine's /tmp.
        """

    def activate(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Let processes see all that has been shown. Returns the variables to start them with, these among them."""

    def on_disk(self, path: str) -> str:
        """The path by which the caller itself reaches what its processes call `path`."""

    def command(self, argv: Sequence[str]) -> list[str]:
        """What the caller must start, so that the program and its #! line are found as its processes find them."""
