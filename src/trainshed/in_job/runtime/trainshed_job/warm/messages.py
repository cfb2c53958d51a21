"""What a standby, and then its fork, say to an agent. Each message is a JSON object, which may carry descriptors.

agent      the request, with the output, the working folder and the namespaces
standby    {"cold": REASON}, with "unfit": true if no other standby would do either; or its fork answers:
fork       {"pid": PID}, with its filter's listener
fork       {"cold": REASON}, or {"ready": true} when the script imports the framework
agent      {}, with the rank's socket for PMI if it has one. The script goes on
"""

from __future__ import annotations

import array
import json
import os
import socket
from collections.abc import Sequence
from typing import Any, NoReturn

_LONGEST = 1 << 18  # as in `trainshed.agent.warm_start`
_MOST_DESCRIPTORS = 16


def send(connection: socket.socket, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
    connection.sendmsg([json.dumps(message).encode()], rights)


def receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Wait for a message. Raises OSError if the other side has gone."""
    descriptors = array.array("i")
    data, extras, _, _ = connection.recvmsg(_LONGEST, socket.CMSG_SPACE(_MOST_DESCRIPTORS * descriptors.itemsize))
    if not data:
        raise ConnectionResetError
    for _, _, content in extras:
        descriptors.frombytes(content)
    return json.loads(data), list(descriptors)


def give_up(connection: socket.socket, reason: str) -> NoReturn:
    """End this fork, so that the agent starts the script cold."""
    try:
        send(connection, {"cold": reason, "unfit": True})
    finally:
        os._exit(1)
