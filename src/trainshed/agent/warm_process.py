"""The agent's side of a standby's fork. `in_job`'s `warm/messages.py` lists what the two say."""

import errno
import json
import os
import select
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from trainshed.core.errors import explain
from trainshed.runtimes.warm.standbys import Standby
from trainshed.sandbox import interception

_NAMESPACES = ("user", "mnt", "uts", "net", "pid")  # the first gives the right to join the others
_LONGEST_MESSAGE = 1 << 18
_LOAD_S = 120
_TRIAL_S = 10


class ColdStartError(Exception):
    """Why a rank starts cold."""

    def __init__(self, reason: str, *, holds_for_all: bool = False) -> None:
        super().__init__(reason)
        self.holds_for_all = holds_for_all  # so no other standby would do either, nor any for the other ranks


class WarmProcess:
    """A fork that has become the agent's child. It is a `RunningProcess`."""

    def __init__(self, pid: int, output: int, connection: socket.socket, framework: str) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self.output = output  # which nobody reads until it is released
        self._connection = connection
        self._framework = framework
        self._trial_ends_at = time.monotonic() + _TRIAL_S

    @classmethod
    def of(cls, standby: Standby, request: dict[str, Any]) -> "WarmProcess | None":
        """Have a standby fork into this sandbox. None if it has ended. Raises `ColdStartError` if it refuses."""
        framework = request["first"]
        with ExitStack() as unless_forked:
            output, its_output = os.pipe()
            unless_forked.callback(os.close, output)
            try:
                with ExitStack() as sent:
                    sent.callback(os.close, its_output)
                    connection = unless_forked.enter_context(standby.connect())
                    _send_request(connection, request, its_output, sent)
                answer, listeners = _receive(connection, _LOAD_S)
            except TimeoutError:
                raise ColdStartError(f"{framework} was still being loaded", holds_for_all=True) from None
            except OSError as error:
                if error.errno == errno.EMSGSIZE:
                    raise ColdStartError("its variables are too large to hand over", holds_for_all=True) from None
                if standby.refusal:
                    reason = f"{framework} cannot be kept loaded: {standby.refusal}"
                    raise ColdStartError(reason, holds_for_all=True) from None
                if isinstance(error, ConnectionError | FileNotFoundError):
                    return None
                raise ColdStartError(explain(error), holds_for_all=True) from None
            if "cold" in answer:
                raise ColdStartError(answer["cold"], holds_for_all=answer.get("unfit", False))
            for listener in listeners:
                interception.answer_from(listener)
            unless_forked.pop_all()
        return cls(answer["pid"], output, connection, framework)

    def wait_for_import(self) -> None:
        """Wait until the script imports its framework. If it cannot go on warm, end it, and raise `ColdStartError`."""
        try:
            reason = _receive(self._connection, self._trial_ends_at - time.monotonic())[0].get("cold")
        except TimeoutError:
            reason = f"the script did not import {self._framework} within {_TRIAL_S} s"
        except OSError:
            reason = f"the script ended before it imported {self._framework}"
        if reason:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()
            self._connection.close()
            os.close(self.output)
            raise ColdStartError(reason)

    def release(self, pmi: int | None) -> None:
        """Let the script go on, with this socket for PMI."""
        with self._connection, suppress(ConnectionError):  # if it has been killed, that is reported as any end is
            socket.send_fds(self._connection, [b"{}"], [pmi] if pmi else [])

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode

    def kill(self) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


def _send_request(connection: socket.socket, request: dict[str, Any], output: int, stack: ExitStack) -> None:
    """Send the request, with all that a child of this thread would inherit."""
    inherited = [
        os.open(path, os.O_RDONLY) for path in (".", *(f"/proc/thread-self/ns/{kind}" for kind in _NAMESPACES))
    ]
    for descriptor in inherited:
        stack.callback(os.close, descriptor)
    calls = interception.installed_filter()
    calls_filter = calls and [calls.system_call, calls.flags, calls.program.hex()]
    message = json.dumps(request | {"namespaces": _NAMESPACES, "filter": calls_filter}).encode()
    if len(message) > _LONGEST_MESSAGE:
        raise OSError(errno.EMSGSIZE, os.strerror(errno.EMSGSIZE))
    socket.send_fds(connection, [message], [output, *inherited])


def _receive(connection: socket.socket, timeout_s: float) -> tuple[dict[str, Any], Sequence[int]]:
    """The next message, with its descriptors. Raises OSError if none comes."""
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    if not waiting.poll(max(0, timeout_s) * 1000):
        raise TimeoutError
    data, descriptors, _, _ = socket.recv_fds(connection, _LONGEST_MESSAGE, 1)
    if not data:
        raise ConnectionResetError
    return json.loads(data), descriptors
