"""Loopback addresses that belong to one job: 127.A.B.N for its host number N."""

import errno
import os
import socket
import sys

from trainshed.core.errors import TrainshedError

_HALF = 127  # A runs from 1 to this. The addresses above stand in for the hosts' IPv6 addresses
_BLOCKS = _HALF * 256


def claim_block() -> tuple[str, int]:
    """Claim a block "127.A.B" that no other job has. Returns it, and the descriptor that holds it. Linux only."""
    for step in range(_BLOCKS):
        block = _block(os.getpid() + step)
        # An abstract name is shared by just those who share the addresses, whatever their user, home or container.
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0trainshed-{block}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return block, claim.detach()
    raise TrainshedError("Other jobs hold all of this machine's loopback addresses.")


def has_blocks() -> bool:
    """Whether there are loopback addresses besides 127.0.0.1, which is the only one on macOS."""
    return sys.platform == "linux"


def likely_block() -> str:
    """The block that `claim_block` tries first."""
    return _block(os.getpid())


def for_ipv6(address: str) -> str:
    """A host's second address, for its sockets that take only IPv6. A server may have one of each kind on a port."""
    first, second, *rest = address.split(".")
    return ".".join([first, str(int(second) + _HALF), *rest])


def _block(number: int) -> str:
    """The block of this number, counted round and round."""
    high, low = divmod(number % _BLOCKS, 256)
    return f"127.{high + 1}.{low}"
