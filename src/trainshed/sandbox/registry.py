"""The sandboxes, and the choice of the best one that works on this machine."""

from typing import NamedTuple

from trainshed.core.plan import SandboxFeatures
from trainshed.sandbox import namespaces, plain_paths, preload
from trainshed.sandbox.api import Sandbox

_SANDBOXES: list[Sandbox] = [namespaces, preload, plain_paths]  # the best first; the last works everywhere


class Choice(NamedTuple):
    """The sandbox that this machine gives."""

    features: SandboxFeatures
    obstacle: str | None  # why it is not the best one


def choose_sandbox() -> Choice:
    """The first sandbox that works here."""
    obstacles = []
    for sandbox in _SANDBOXES:
        obstacle = sandbox.obstacle()
        if obstacle is None:
            break
        obstacles.append(obstacle)
    return Choice(sandbox.FEATURES, "; ".join(dict.fromkeys(obstacles)) or None)


def sandbox_of(features: SandboxFeatures) -> Sandbox:
    """The sandbox that an earlier choice, perhaps in another process, has settled on."""
    return next(sandbox for sandbox in _SANDBOXES if features == sandbox.FEATURES)


def features_named(name: str) -> SandboxFeatures:
    """What the sandbox of this name gives."""
    return next(sandbox.FEATURES for sandbox in _SANDBOXES if name == sandbox.FEATURES.name)
