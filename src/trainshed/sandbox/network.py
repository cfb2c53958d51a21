"""A network namespace for each host, joined by a bridge that has no way out."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from pyroute2 import IPRoute, NetlinkError

from trainshed.core.errors import TrainshedError, explain
from trainshed.sandbox import namespaces
from trainshed.system import linux, processes

INTERFACE = "eth0"

_LOOPBACK_INDEX = 1


def make_network(addresses: Sequence[str]) -> list[int]:
    """Make one namespace for each address of a /24. Returns their descriptors, and last that of the bridge's.

    The namespaces live while the descriptors do.
    Unless it is root, the calling process moves into a user namespace, which its children then share.
    """
    try:
        is_privileged = processes.wait_for(processes.fork(_exit_unless_privileged)) == 0
        if not is_privileged:
            namespaces.enter_user_namespace()
        with ThreadPoolExecutor(1) as thread:  # a network namespace is a thread's, so the caller keeps its own
            return thread.submit(_build, addresses).result()
    except (OSError, NetlinkError) as error:
        raise TrainshedError(f"Cannot make the private network: {explain(error)}") from None


def disconnect() -> None:
    """Move this thread, and what it starts from now on, into a network that has only a loopback of its own."""
    linux.unshare(linux.CLONE_NEWNET)
    with closing(IPRoute()) as routes:
        routes.link("set", index=_LOOPBACK_INDEX, state="up")


def _exit_unless_privileged() -> None:
    """In a throwaway process, try whether this user may make a network namespace."""
    try:
        linux.unshare(linux.CLONE_NEWNET)
    except PermissionError:
        os._exit(1)


def _enter_new_namespace() -> int:
    """Move this thread into a new network namespace, and return a descriptor of it."""
    linux.unshare(linux.CLONE_NEWNET)
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _build(addresses: Sequence[str]) -> list[int]:
    """Give each host one end of a pair of interfaces, and join the other ends by the bridge."""
    switch = _enter_new_namespace()
    hosts = []
    for number, address in enumerate(addresses):
        hosts.append(_enter_new_namespace())
        with closing(IPRoute()) as routes:
            routes.link("add", ifname=INTERFACE, kind="veth", peer={"ifname": f"port{number}", "net_ns_fd": switch})
            (index,) = routes.link_lookup(ifname=INTERFACE)
            routes.addr("add", index=index, address=address, prefixlen=24)
            for link in (_LOOPBACK_INDEX, index):
                routes.link("set", index=link, state="up")
    linux.join_network(switch)
    with closing(IPRoute()) as routes:
        routes.link("add", ifname="bridge", kind="bridge", state="up")
        (bridge,) = routes.link_lookup(ifname="bridge")
        for number in range(len(addresses)):
            (port,) = routes.link_lookup(ifname=f"port{number}")
            routes.link("set", index=port, master=bridge, state="up")
    return [*hosts, switch]
