"""The sandbox that works everywhere: the tree stays where it is on disk, and scripts find it through SM_* paths."""

import json
from collections.abc import Iterable, Mapping, Sequence

from trainshed.core.plan import Host, SandboxFeatures
from trainshed.sandbox import temporary

FEATURES = SandboxFeatures("paths")


def obstacle() -> None:
    """Nothing can prevent it."""


def create() -> None:
    """There is nothing to make."""


def enter(host_name: str) -> None:
    """The processes keep the machine's name."""


def show_tree(tree: str, folders: Mapping[str, str], addresses: Mapping[str, str]) -> dict[str, str]:
    """Show nothing. Only the job's Pythons resolve the hosts' names, by a hook that reads the returned variable."""
    return {"TRAINSHED_HOSTS": json.dumps(addresses) if addresses else ""}


def give_tmp(host: Host, settings: Iterable[str], needs: Iterable[str], *, has_pipes: bool) -> str:
    """Make a folder for TMPDIR. All of the machine's /tmp stays visible."""
    return temporary.link(host)


def activate(variables: Mapping[str, str]) -> dict[str, str]:
    """Add no variable. There is nothing to see."""
    return dict(variables)


def on_disk(path: str) -> str:
    """The same path. Every path is the machine's."""
    return path


def command(argv: Sequence[str]) -> list[str]:
    """The same command."""
    return list(argv)
