"""Keeping the listeners of a job that runs on one machine apart from other jobs and other machines."""

import os
import sys

from trainshed.agent.link import Link
from trainshed.core.errors import TrainshedError
from trainshed.core.plan import HostPlan
from trainshed.sandbox import ports

_OPEN_PORTS = "TRAINSHED_OPEN_PORTS"
_FIRST_FREE_PORT = 32768  # from here on, a port was most likely chosen by the kernel, and nobody looks for it


def confine_listeners(plan: HostPlan, link: Link) -> dict[str, str]:
    """Give the processes that this thread starts from now on the host's own ports.

    Where that cannot be done, returns the variables that make them turn other machines away themselves.
    """
    host = plan.host
    if host.loopback is None:
        return {}
    announced = set(host.free_ports)

    def announce(address: str, port: int) -> None:
        if port < _FIRST_FREE_PORT and port not in announced:
            announced.add(port)
            link.say(f"Port {port} of {host.name} is at {address}:{port}, for this machine only")

    obstacle = ports.confine(host.loopback, announce)
    if obstacle is None or os.environ.get(_OPEN_PORTS) == "on":
        return {}
    if sys.platform == "linux":
        return {"TRAINSHED_LOOPBACK_ONLY": "1", "PET_LOCAL_ADDR": host.loopback}  # the second is torchrun's address
    is_distributed = len(plan.addresses) > 1 or len(plan.processes) > 1
    uses_only_mpi = all(process.uses_mpi for process in plan.processes)  # which listens on loopback anyway
    if is_distributed and not uses_only_mpi:
        raise TrainshedError(
            f"Other machines could reach this job's listeners, and cannot be kept away here ({obstacle})."
            f" Let a firewall refuse incoming connections, and set {_OPEN_PORTS}=on."
        )
    return {}
