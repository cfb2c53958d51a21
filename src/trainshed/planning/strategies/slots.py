"""What every strategy is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from trainshed.core.plan import Host
from trainshed.core.spec import JobSpec


class Slot(NamedTuple):
    """The place of one rank. Ranks fill one host before the next."""

    spec: JobSpec
    hosts: Sequence[Host]
    per_host: int  # ranks
    rank: int

    @property
    def world_size(self) -> int:
        return len(self.hosts) * self.per_host

    @property
    def host_index(self) -> int:
        return self.rank // self.per_host

    @property
    def local_rank(self) -> int:
        return self.rank % self.per_host

    @property
    def host(self) -> Host:
        return self.hosts[self.host_index]

    @property
    def own_gpus(self) -> dict[str, object]:
        """The variables that hide the other ranks' GPUs. TensorFlow takes every one that it sees, with all its memory.

        More ranks than GPUs share them in turn, so that none is left to the CPU. Otherwise all get equally many:
        TensorFlow's strategies count their own to know how many take part in a collective.
        """
        gpus = self.host.gpus
        if 0 < len(gpus) < self.per_host:
            return {"CUDA_VISIBLE_DEVICES": gpus[self.local_rank % len(gpus)], "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        share = gpus[self.local_rank :: self.per_host][: len(gpus) // self.per_host]
        return {"CUDA_VISIBLE_DEVICES": ",".join(share)}


class Server(Struct, frozen=True):
    """A process that serves the ranks, and lives for as long as any of them does."""

    host: Host
    role: str
    argv: list[str]
    variables: Mapping[str, object]


class Strategy(Struct, frozen=True):
    """How one distribution turns slots into processes."""

    variables: Callable[[Slot], dict[str, object]]  # of the slot's rank
    switch: str | None = None  # the hyperparameter by which the SDK turns it on
    uses_mpi: bool = False
    rank_per_gpu: bool = False  # otherwise the default is one process a host
    runs_script_once: bool = False  # the other slots are then for its servers
    # These three concern the whole job. They take a slot only because it holds the job and its hosts.
    servers: Callable[[Slot], Iterable[Server]] = lambda _: ()
    placeholders: Callable[[Slot], dict[str, object]] = lambda _: {}
    files: Callable[[Slot], dict[str, str]] = lambda _: {}  # by their paths in each host's tree
