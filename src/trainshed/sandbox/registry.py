"""The sandboxes, and the choice of the best one that works on this machine."""

from typing import NamedTuple

from trainshed.core.plan import SandboxFeatures
from trainshed.sandbox import namespaces, plain_paths
from trainshed.sandbox.api import Sandbox

_SANDBOXES: list[Sandbox] = [namespaces, plain_paths]  # the best first; the last works everywhere


class Choice(NamedTuple):
    """The sandbox that this machine gives."""

    features: SandboxFeatures
    obstacle: str | None  # why it is not the best one


def choose_sandbox() -> Choice:
    """The first sandbox that works here."""
    first_obstacle = None
    for sandbox in _SANDBOXES:
        obstacle = sandbox.obstacle()
        if obstacle is None:
            break
        first_obstacle = first_obstacle or obstacle
    return Choice(sandbox.FEATURES, first_obstacle)


def sandbox_of(features: SandboxFeatures) -> Sandbox:
    """The sandbox that an earlier choice, perhaps in another process, has settled on."""
    return next(sandbox for sandbox in _SANDBOXES if features == sandbox.FEATURES)
