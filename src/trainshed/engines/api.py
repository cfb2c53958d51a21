"""What the supervisor asks of any engine."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from trainshed.vocabulary.events import Command, Event
from trainshed.vocabulary.plan import Host, HostPlan, Resolution
from trainshed.vocabulary.spec import JobSpec


class Needs(NamedTuple):
    hosts: int
    gpus_each: int
    ports_each: int
    private_network: bool

    @classmethod
    def of(cls, spec: JobSpec, resolution: Resolution) -> "Needs":
        ports = max(resolution.processes_per_host, resolution.ports_per_host)  # older records have only the first
        return cls(spec.hosts, resolution.gpus_per_host, ports, spec.network == "private")


class Reservation(NamedTuple):
    hosts: list[Host]
    warnings: list[str]  # ways in which these hosts fall short of SageMaker's


class Unavailable(NamedTuple):
    """Not now, but perhaps later."""

    reason: str


class Gang(Protocol):
    """The running agents of one attempt."""

    @property
    def is_running(self) -> bool:
        """Whether any agent may still send something."""

    def send(self, command: Command) -> None:
        """Tell every agent that is still there."""

    def receive(self, timeout_s: float) -> list[tuple[str, Event | None]]:
        """What has come, with each sender's host. None is a host's last item, whether or not it finished."""

    def close(self) -> None:
        """Cut the lifelines, and wait until no agent is left."""


class Engine(Protocol):
    def reserve(self, needs: Needs) -> Reservation | Unavailable:
        """Reserve all the hosts or none. Never waits."""

    def start(self, plans: Sequence[HostPlan]) -> Gang:
        """Start an agent on each reserved host."""

    def release(self) -> None:
        """Give the hosts back. Safe to repeat."""
