"""The script of `trainshed bandwidth`, with one rank on each host.

It times allreduces, and pushes and pulls over plain TCP. Rank 0 takes the times, and the last rank is the server.
"""

from __future__ import annotations

import json
import os
import socket
import statistics
import struct
import sys
import time
from typing import Any, Callable

import numpy as np

from trainshed_job.collectives.allreduce import Allreduce
from trainshed_job.collectives.reduction import Op, Rule
from trainshed_job.collectives.world import World, connect

SIZES = (4, 64 << 10, 1 << 20, 16 << 20)
_REQUEST = struct.Struct("<QQ")  # how many bytes follow, and how many are wanted back
_MEMORY = memoryview(bytearray(max(SIZES)))
_FEWEST_REPEATS = 3
_RECEIVED, _SENT = 0, 8  # the columns of /proc/net/dev that count bytes


def link_bytes() -> int | None:
    """What this host's interface has carried, by the kernel's count. Loopback counts each byte in both directions."""
    if not os.path.exists("/proc/net/dev"):
        return None
    interface = os.environ["SM_NETWORK_INTERFACE_NAME"]
    with open("/proc/net/dev") as table:
        lines = [line.partition(":") for line in table]
    counts = next(numbers.split() for name, _, numbers in lines if name.strip() == interface)
    if interface == "lo":
        return int(counts[_RECEIVED])
    return int(counts[_RECEIVED]) + int(counts[_SENT])


def measure(work: str, size: int, action: Callable[[], Any], agreed: Callable[[int], int]) -> dict[str, Any]:
    """Repeat `action` for about as many seconds as the script's argument says, and return one row of results.

    `agreed` turns this rank's count of repeats into the one that all who take part will use.
    """

    def timed() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    fastest_s = min(timed() for _ in range(_FEWEST_REPEATS))
    repeats = agreed(max(_FEWEST_REPEATS, int(float(sys.argv[1]) / fastest_s)))
    before = link_bytes()
    seconds = statistics.median(timed() for _ in range(repeats))
    crossed = None if before is None else (link_bytes() or 0) - before
    return {"work": work, "bytes": size, "repeats": repeats, "seconds": seconds, "link_bytes": crossed}


def time_allreduce(world: World, size: int) -> dict[str, Any]:
    """Measure an allreduce of so many bytes. All ranks must call it."""
    array = np.zeros(size // 4, np.float32)
    return measure(
        "allreduce",
        size,
        lambda: world.run(Allreduce([array], Rule(Op.Sum), in_place=True)),
        lambda repeats: world.broadcast_object(repeats, 0),
    )


def receive(connection: socket.socket, size: int) -> memoryview:
    """Read exactly so many bytes. They are valid until the next call."""
    rest = _MEMORY[:size]
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError("The other host closed the connection.")
        rest = rest[count:]
    return _MEMORY[:size]


def time_server(connection: socket.socket, work: str, size: int) -> dict[str, Any]:
    """Measure a push of so many bytes to the server, or a pull from it."""
    sent, wanted = (size, 1) if work == "push" else (0, size)
    message = _REQUEST.pack(sent, wanted) + bytes(sent)

    def ask() -> None:
        connection.sendall(message)
        receive(connection, wanted)

    return measure(work, size, ask, int)


def serve(listener: socket.socket, secret: bytes) -> None:
    """Answer the first client that knows the secret, until it sends nothing and wants nothing."""
    while True:
        with listener.accept()[0] as connection:
            if connection.recv(len(secret), socket.MSG_WAITALL) != secret:
                continue
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                sent, wanted = _REQUEST.unpack(receive(connection, _REQUEST.size))
                if not (sent or wanted):
                    return
                receive(connection, sent)
                connection.sendall(_MEMORY[:wanted])


def main() -> None:
    """Take all the measurements. Rank 0 prints them as one line of JSON, which the command reads from the log."""
    world = connect()
    results = [time_allreduce(world, size) for size in SIZES]
    with socket.create_server((os.environ["SM_CURRENT_HOST"], 0)) as listener:
        address, secret = world.broadcast_object((listener.getsockname(), os.urandom(16)), world.size - 1)
        if world.rank == world.size - 1:
            serve(listener, secret)
    if world.rank == 0:
        with socket.create_connection(address) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(secret)
            results += [time_server(connection, work, size) for work in ("push", "pull") for size in SIZES]
            connection.sendall(_REQUEST.pack(0, 0))
        print("MEASURED", json.dumps(results))


if __name__ == "__main__":
    main()
