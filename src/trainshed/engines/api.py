"""What submission and the supervisor ask of any engine."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from msgspec import Struct

from trainshed.core.events import Command, Event
from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import Host, HostPlan, Resolution
from trainshed.core.reporter import Reporter
from trainshed.core.spec import JobSpec
from trainshed.storage.checkpoints.sources import Source
from trainshed.system.paths import JobPaths

if TYPE_CHECKING:
    from trainshed.storage.saved_files import Listing


class Needs(NamedTuple):
    """The hosts that one attempt asks an engine for."""

    hosts: int
    fewest_hosts: int  # with which the attempt may start
    cpus_each: int | None  # None leaves it to the engine
    gpus_each: int | None  # the same
    ports_each: int  # and one more for each GPU that is left to the engine
    private_network: bool
    lost_hosts: int = 0  # in the attempts before
    has_image: bool = False  # whose processes have /opt/ml in any sandbox
    memory_each: int | None = None  # in bytes
    granted_gpus: Sequence[str] | None = None  # the UUIDs of this machine's, if the queue has chosen them
    lent_gpus: Sequence[str] = ()  # those that the job may share with the one that has launched it

    @property
    def remaining_hosts(self) -> int:
        """How many hosts there are if lost ones do not come back, and the job can do without them."""
        return max(self.fewest_hosts, self.hosts - self.lost_hosts)

    @classmethod
    def of(cls, spec: JobSpec, resolution: Resolution, attempt: int = 1, lost_hosts: int = 0) -> "Needs":
        """The needs of one of a job's attempts. The first never starts with fewer hosts than the job names."""
        return cls(
            hosts=spec.hosts,
            fewest_hosts=spec.min_hosts if spec.min_hosts and attempt > 1 else spec.hosts,
            cpus_each=spec.cpus,
            gpus_each=None if resolution.takes_any_gpus else resolution.gpus_per_host,
            ports_each=resolution.ports_per_host,
            private_network=spec.network == "private",
            lost_hosts=lost_hosts,
            has_image=bool(spec.image),
            memory_each=spec.memory,
        )


class Disks(Protocol):
    """The reserved hosts' files. Each host also has a folder of its name on this machine, which may be its own."""

    @property
    def checkpoints(self) -> Mapping[str, Source]:
        """Each host's checkpoint folder, by the host's name."""

    def send_files(
        self,
        plans: Sequence[HostPlan],
        checkpoints: Path,
        reporter: Reporter,
        is_stopped: Callable[[], object],
    ) -> list[HostPlan] | None:
        """Give each host the checkpoints, and all that its plan names. Returns the plans as the hosts must read them.

        None if the job is stopped first.
        """

    def fetch_results(self, outputs: Sequence[OutputFolder], reporter: Reporter, *, with_checkpoints: bool) -> None:
        """See that what the script left on each host is on this machine. Raises only after all have been tried."""

    def list_saved(self, output: OutputFolder) -> "list[Listing]":
        """List one folder of each host, after `fetch_results`. Works after the hosts have been given back."""


class Reservation(Struct, frozen=True):
    """The hosts that an engine holds for one attempt."""

    hosts: list[Host]
    warnings: list[str]  # ways in which these hosts fall short of SageMaker's
    disks: Disks


class Unavailable(Struct, frozen=True):
    """An engine's answer when it cannot give the hosts now, but may later."""

    reason: str | None  # None while it is too early to tell


class Gang(Protocol):
    """The running agents of one attempt."""

    @property
    def is_running(self) -> bool:
        """Whether any agent may still send something."""

    def send(self, command: Command) -> None:
        """Tell every agent that is still there."""

    def receive(self, timeout_s: float) -> list[tuple[str, Event | None]]:
        """What has come, with each sender's host. None is a host's last item, whether or not it finished."""

    def explain_loss(self, host: str) -> str:
        """Why a host has fallen silent without finishing."""

    def close(self) -> None:
        """Cut the lifelines, and wait until no agent is left."""


class Engine(Protocol):
    """A source of hosts. Submission asks the class about a job, and the job's supervisor has an instance."""

    # Whether the hosts are on this machine. If not, they choose their own Python, and the job's files travel.
    hosts_are_here: ClassVar[bool]

    def __init__(self, spec: JobSpec, job: JobPaths) -> None:
        """Reserves nothing yet."""

    @staticmethod
    def check(spec: JobSpec, reporter: Reporter) -> None:
        """Raise `InputError` if this engine cannot run the job now."""

    @staticmethod
    def gpus_per_host(spec: JobSpec, reporter: Reporter) -> int | None:
        """How many GPUs each host gets. None if that is known only once the hosts are reserved."""

    def preview(self, needs: Needs) -> tuple[list[Host], list[str]]:
        """Hosts like those that `reserve` would give, and warnings about them. Reserves nothing."""

    def reserve(self, needs: Needs, timeout_s: float) -> Reservation | Unavailable:
        """Reserve all the hosts or none. Is called again after `Unavailable`, which takes about `timeout_s`."""

    def start(self, plans: Sequence[HostPlan]) -> Gang:
        """Start an agent on each reserved host."""

    def release(self) -> None:
        """Give the hosts back. Safe to repeat."""
