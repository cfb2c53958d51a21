"""Hosts simulated on this machine. They have loopback addresses, or a private network."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.contract import host_names
from trainshed.core.errors import InputError
from trainshed.core.plan import Host, HostPlan
from trainshed.core.spec import JobSpec
from trainshed.core.text import counted
from trainshed.engines.api import Engine, Gang, Needs, Reservation, Unavailable
from trainshed.engines.local_disks import LocalDisks
from trainshed.engines.piped_gang import PipedGang, Pipes
from trainshed.sandbox import loopback, namespaces
from trainshed.sandbox.registry import choose_sandbox
from trainshed.system import machine, processes
from trainshed.system.locks import try_lock
from trainshed.system.machine import Gpu
from trainshed.system.paths import JobPaths

_LOSS = "Trainshed's agent was killed, and the host's processes were ended with it"


class LocalEngine(Engine):
    """Gives a job hosts on this machine, with shares of its cores and GPUs."""

    hosts_are_here = True

    def __init__(self, spec: JobSpec, job: JobPaths) -> None:
        self._folder = job.hosts
        self._gpus: list[Gpu] | None = None
        self._held: list[int] = []  # descriptors of locks, claims and network namespaces

    @staticmethod
    def check(spec: JobSpec, warn: Callable[[str], None]) -> None:
        obstacle = namespaces.obstacle() if spec.network == "private" else None
        if obstacle:
            raise InputError(f'network = "private" needs namespaces ({obstacle}). See `trainshed doctor`.')
        if spec.address:
            warn('address has no effect without engine = "ray": the job runs on this machine')

    @staticmethod
    def gpus_per_host(spec: JobSpec, warn: Callable[[str], None]) -> int:
        """What the job asks for, if this machine can ever give it; by default, an equal share of its GPUs."""
        if spec.gpus == 0:
            return 0
        present = len(machine.visible_gpus())
        if spec.gpus is None:
            if 0 < present < spec.hosts:
                warn(f"{counted(present, 'GPU')} cannot be shared among {spec.hosts} hosts, so the job runs on the CPU")
            return present // spec.hosts
        needed = spec.gpus * spec.hosts
        if needed > present:
            raise InputError(
                f"The job needs {counted(needed, 'GPU')} ({spec.gpus} on each of {counted(spec.hosts, 'host')}),"
                f" and this machine shows {present}. Lower gpus, or check nvidia-smi and CUDA_VISIBLE_DEVICES."
            )
        return spec.gpus

    def reserve(self, needs: Needs, timeout_s: float) -> Reservation | Unavailable:
        """A host that was lost stays so, if the job can do without it: that is how to rehearse `min_hosts`."""
        answer = self._try(needs._replace(hosts=max(needs.fewest_hosts, needs.hosts - needs.lost_hosts)))
        if isinstance(answer, Unavailable):
            time.sleep(timeout_s)
        return answer

    def _try(self, needs: Needs) -> Reservation | Unavailable:
        # Agents hold this too, and those of a supervisor that was killed take some seconds to end.
        if (lock := try_lock(self._folder.with_suffix(".lock"))) is None:
            return Unavailable("Waiting for the processes of the attempt before to end")
        self._held.append(lock)
        wanted = needs.hosts * (needs.gpus_each or 0)
        gpus = self._take_gpus(wanted) if wanted else []
        if len(gpus) < wanted:
            self.release()
            return Unavailable(f"Waiting for {counted(wanted, 'GPU')}; other jobs leave {len(gpus)} free")
        hosts, warnings, disks = self._reservation(needs, gpus, self._claim_addresses())
        if needs.private_network:
            from trainshed.sandbox.network import make_network

            networks = make_network([host.address for host in hosts])
            self._held += networks
            hosts = [replace(host, network=network) for host, network in zip(hosts, networks, strict=False)]
        return Reservation(hosts, warnings, disks)

    def preview(self, needs: Needs) -> tuple[list[Host], list[str]]:
        """The hosts that an idle machine would give."""
        gpus = machine.visible_gpus() if needs.gpus_each else []
        reservation = self._reservation(needs, gpus, loopback.likely_block())
        return reservation.hosts, reservation.warnings

    def start(self, plans: Sequence[HostPlan]) -> Gang:
        return PipedGang(plans, [self._start_agent() for _ in plans])

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def _start_agent(self) -> Pipes:
        its_lifeline, lifeline = os.pipe()
        events, its_events = os.pipe()
        try:  # it shares our locks, since a GPU is busy until the last agent has gone
            wait = processes.launch("trainshed.agent.main", [], (its_lifeline, its_events, 2), self._held)
        finally:
            os.close(its_lifeline)
            os.close(its_events)
        return Pipes(lifeline, events, wait, lambda: _LOSS)

    def _take_gpus(self, wanted: int) -> list[Gpu]:
        self._gpus = self._gpus or machine.visible_gpus()
        taken: list[Gpu] = []
        for gpu in self._gpus:
            # Outside the home, so that all of a user's homes share the GPUs.
            if len(taken) < wanted and (lock := try_lock(Path(f"/tmp/trainshed-{os.getuid()}-{gpu.uuid}.lock"))):
                self._held.append(lock)
                taken.append(gpu)
        return taken

    def _claim_addresses(self) -> str:
        """The block from which the hosts get their loopback addresses."""
        if not loopback.has_blocks():
            return loopback.likely_block()
        block, claim = loopback.claim_block()
        self._held.append(claim)
        return block

    def _reservation(self, needs: Needs, gpus: Sequence[Gpu], block: str) -> Reservation:
        sandbox, obstacle = choose_sandbox()
        cpus, each = needs.cpus_each or max(1, machine.usable_cpus() // needs.hosts), needs.gpus_each or 0
        ports = machine.free_ports(needs.hosts * needs.ports_each)
        interface = "lo" if loopback.has_blocks() else "lo0"
        addresses = [f"{block}.{n + 1}" if loopback.has_blocks() else "127.0.0.1" for n in range(needs.hosts)]
        hosts = [
            Host(
                name=name,
                address=f"10.77.0.{index + 1}" if needs.private_network else addresses[index],
                interface="eth0" if needs.private_network else interface,
                cpus=cpus,
                gpus=[gpu.device for gpu in gpus[index * each : (index + 1) * each]],
                free_ports=ports[index :: needs.hosts],
                folder=str(self._folder / name),
                sandbox=sandbox,
                loopback=None if needs.private_network else addresses[index],
            )
            for index, name in enumerate(host_names(needs.hosts))
        ]
        warning = f"No private /opt/ml ({obstacle}): the job runs through SM_* paths. See `trainshed doctor`."
        return Reservation(hosts, [] if sandbox.has_opt_ml else [warning], LocalDisks(hosts))
