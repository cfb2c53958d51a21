"""Keeping the listeners of a job that runs on one machine apart from other jobs and other machines."""

from trainshed.agent.link import Link
from trainshed.parts.sandbox import ports
from trainshed.vocabulary.plan import HostPlan

_FIRST_FREE_PORT = 32768  # from here on, a port was most likely chosen by the kernel, and nobody looks for it


def confine_listeners(plan: HostPlan, link: Link) -> None:
    """Give the processes that this thread starts from now on the host's own ports."""
    host = plan.host
    if host.loopback is None:
        return
    announced = set(host.free_ports)

    def announce(address: str, port: int) -> None:
        if port < _FIRST_FREE_PORT and port not in announced:
            announced.add(port)
            link.say(f"Port {port} of {host.name} is at {address}:{port}, for this machine only")

    obstacle = ports.confine(host.loopback, announce)
    is_distributed = len(plan.addresses) > 1 or len(plan.processes) > 1
    if obstacle and is_distributed and host.name == next(iter(plan.addresses)):
        link.warn(
            f"The job's ports cannot be kept to itself ({obstacle}): other jobs share them, and other machines may"
            " reach them. See `trainshed doctor`."
        )
