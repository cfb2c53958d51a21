"""One of a host's processes."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trainshed.agent.link import Link
from trainshed.agent.output import OutputStream
from trainshed.agent.preparation import Prepared
from trainshed.agent.variables import crash_note
from trainshed.core import wire
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.events import Output
from trainshed.core.failure import Crash
from trainshed.core.plan import HostPlan, Process
from trainshed.runtimes.api import RunningProcess
from trainshed.sandbox.registry import sandbox_of

if TYPE_CHECKING:
    from socket import socket

    from trainshed.agent.memory_limit import MemoryLimit
    from trainshed.agent.terminal import Terminal
    from trainshed.runtimes.containers.runtime import ImageRuntime


class Child:
    """A rank or a server that has been started, with its output and its note of a crash."""

    def __init__(
        self,
        process: Process,
        plan: HostPlan,
        prepared: Prepared,
        link: Link,
        pmi: int | None,
        *,
        console: "socket | None",
        limit: "MemoryLimit | None",
    ) -> None:
        """Start the process. `pmi` is the socket that a rank of MPI inherits. With a `console`, it gets a terminal."""
        self.process = process
        self.is_reported = False  # whether its failure has been dealt with
        self._runtime = prepared.runtime
        self._is_in_image = bool(plan.environment.image)
        # A shell passes no signal on to the program that it waits for, so its whole group is addressed.
        # Python is addressed alone: its data-loading workers must live while its handler saves.
        self._as_group = process.argv[0] != "python"
        self._crash_note = Path(crash_note(plan, process))
        self._terminal: Terminal | None = None

        def send_output(text: str) -> None:
            link.send(Output(time.time(), plan.host.name, process.rank, text, process.role))

        warm = None if process.rank is None else prepared.warm.get(process.rank)
        if warm:
            warm.release(pmi)
            self.handle: RunningProcess = warm
            reader = warm.output
        else:
            reader, writer = os.pipe()
            self.handle = self._start_cold(plan, prepared, writer, pmi, console, limit)
        self.output = OutputStream(reader, send_output)

    @property
    def is_running(self) -> bool:
        return self.handle.returncode is None

    def drain_output(self) -> None:
        """Pass on all that the process has printed, now that it has ended."""
        if self._terminal:
            self._terminal.finish(self.output.drain)
        self.output.drain()

    def crash(self) -> Crash | None:
        """The uncaught exception of this Python, or of the last one that this shell started."""
        with suppress(OSError, ValueError):
            crash = wire.decode(self._crash_note.read_bytes(), Crash)
            if self._as_group or crash.pid == self.handle.pid:
                return crash
        return None

    def terminate(self) -> None:
        """Ask the process to stop."""
        if self._is_in_image:
            self._as_group = cast("ImageRuntime", self._runtime).terminate(self.handle)
        else:
            self.send_signal(signal.SIGTERM)

    def send_signal(self, number: int) -> bool:
        """Signal the process, or a shell's whole group. Returns whether anything was there to take it."""
        with suppress(ProcessLookupError, PermissionError):
            if self._as_group:
                os.killpg(self.handle.pid, number)
                return True
            if self.is_running:
                os.kill(self.handle.pid, number)
                return True
        return False

    def _start_cold(
        self,
        plan: HostPlan,
        prepared: Prepared,
        output: int,
        pmi: int | None,
        console: "socket | None",
        limit: "MemoryLimit | None",
    ) -> RunningProcess:
        """Have the runtime start the process, which takes the descriptor `output` over."""
        process = self.process
        variables = prepared.variables_of(process, plan)
        if pmi and not self._is_in_image:
            variables["PMI_FD"] = str(pmi)
        if console:
            from trainshed.agent import terminal  # few jobs are interactive

            self._terminal = terminal.Terminal(console, plan.host.name, process.rank or 0, output=output)
            output = self._terminal.device
        try:
            keep = [pmi] if pmi else []
            argv = sandbox_of(plan.host.sandbox).command(process.argv)
            return prepared.runtime.start(
                argv, variables, output, keep, is_terminal=bool(console), first_step=limit.join if limit else None
            )
        except OSError as error:
            advice = _why_not_found(process.argv[0], variables) if isinstance(error, FileNotFoundError) else ""
            raise TrainshedError(f"Cannot start {process.argv[0]}: {explain(error)}{advice}") from None
        finally:
            os.close(output)


def _why_not_found(program: str, variables: dict[str, str]) -> str:
    """Advice for a program that the system says is missing. It says so too if only the interpreter is."""
    is_path = "/" in program
    is_there = os.path.exists(program) if is_path else shutil.which(program, path=variables.get("PATH"))
    if is_there:
        return ". Check the program on its #! line"
    if is_path:
        return ""
    if os.path.isfile(program):
        return f". A bare name is looked for on PATH. For the file in the job's code, write ./{program}"
    return ". It is not on the job's PATH"
