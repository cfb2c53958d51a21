"""Running a host's processes: their output, their ends, and stopping them."""

import math
import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from trainshed.agent.link import LIFELINE, Link
from trainshed.agent.output import HOLD_S, OutputStream
from trainshed.agent.pmi import PmiServer
from trainshed.agent.preparation import Prepared
from trainshed.parts.machine import oom_kill_count
from trainshed.parts.sandbox import linux
from trainshed.vocabulary import wire
from trainshed.vocabulary.errors import TrainshedError, explain
from trainshed.vocabulary.events import Command, Departed, Failed, Output, Release, Stop
from trainshed.vocabulary.failure import MAX_REASON_LENGTH, Crash
from trainshed.vocabulary.plan import HostPlan, Process


def _starter(program: str, prepared: Prepared) -> list[str]:
    if program == "python":
        return [prepared.python]
    if program.startswith("./"):
        with open(program, "rb") as file:
            first_line = file.readline(1024)
        if not first_line.startswith(b"#!") and b"\0" not in first_line:
            return ["/bin/sh", program]  # what a shell does with text that has no #! line
    return [program]


class _Child:
    def __init__(self, process: Process, plan: HostPlan, prepared: Prepared, link: Link, pmi: int | None) -> None:
        self.process = process
        # A shell passes no signal on to the program that it waits for, so its whole group is addressed.
        # Python is addressed alone: its data-loading workers must live while its handler saves.
        self._as_group = process.argv[0] != "python"
        self._crash_note = Path(plan.host.folder, f"crash-{process.rank}.json")
        own = {"TRAINSHED_CRASH_NOTE": str(self._crash_note)} | ({"PMI_FD": str(pmi)} if pmi else {})
        program, *args = process.argv
        reader, writer = os.pipe()
        try:
            self.popen = subprocess.Popen(
                [*_starter(program, prepared), *args],
                env=prepared.variables | process.env | own,
                pass_fds=[pmi] if pmi else [],
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                start_new_session=True,
                preexec_fn=None if plan.host.private else linux.die_with_parent,  # noqa: PLW1509
            )
        except OSError as error:
            advice = ". Check the program on its #! line" if isinstance(error, FileNotFoundError) else ""
            raise TrainshedError(f"Cannot start {program}: {explain(error)}{advice}") from None
        finally:
            os.close(writer)
        self.output = OutputStream(
            reader, lambda text: link.send(Output(time.time(), plan.host.name, process.rank, text))
        )

    @property
    def is_running(self) -> bool:
        return self.popen.returncode is None

    def crash(self) -> Crash | None:
        """The uncaught exception of this Python, or of the last one that this shell started."""
        with suppress(OSError, ValueError):
            crash = wire.decode(self._crash_note.read_bytes(), Crash)
            return crash if self._as_group or crash.pid == self.popen.pid else None
        return None

    def send_signal(self, number: int) -> bool:
        """Returns whether anything was there to take it."""
        with suppress(ProcessLookupError, PermissionError):
            if self._as_group or self.is_running:
                (os.killpg if self._as_group else os.kill)(self.popen.pid, number)
                return True
        return False


class Workload:
    def __init__(self, plan: HostPlan, prepared: Prepared, link: Link) -> None:
        self._plan = plan
        self._link = link
        self._selector = selectors.DefaultSelector()
        self._stopped_at: float | None = None
        self._kill_at = math.inf
        self._oom_kills = oom_kill_count()
        self._wakeup = self._wake_on_child_exit()
        self._selector.register(LIFELINE, selectors.EVENT_READ)
        self._selector.register(self._wakeup, selectors.EVENT_READ)
        self._pmi = PmiServer(plan, link.send)
        self._children = [self._start(process, prepared) for process in plan.processes]

    def run(self) -> bool:
        """Return when the awaited processes have ended, with whether a stop came before that."""
        while self._is_busy():
            while self._link.has_unread:
                self._obey(self._link.receive())
            for key, _ in self._selector.select(self._timeout()):
                self._on_readable(key)
            for child in self._children:
                child.output.release()
            self._reap()
        for child in self._children:
            child.output.drain()
        return self._stopped_at is not None

    def _start(self, process: Process, prepared: Prepared) -> _Child:
        if process.uses_mpi:
            connection, its_end = self._pmi.connect(process.rank)
            self._selector.register(connection.descriptor, selectors.EVENT_READ, connection)
            with its_end:
                child = _Child(process, self._plan, prepared, self._link, its_end.fileno())
        else:
            child = _Child(process, self._plan, prepared, self._link, None)
        self._selector.register(child.output.descriptor, selectors.EVENT_READ, child.output)
        return child

    def _is_busy(self) -> bool:
        if self._stopped_at is None:
            return any(child.is_running for child in self._children if child.process.awaited)
        return time.monotonic() < self._kill_at and any(child.send_signal(0) for child in self._children)

    def _timeout(self) -> float | None:
        if self._stopped_at is not None:
            return 0.02  # the members of a shell's group are not all our children, and end unannounced
        return HOLD_S / 2 if any(child.output.is_holding for child in self._children) else None

    def _on_readable(self, key: selectors.SelectorKey) -> None:
        if key.fd == self._wakeup:
            os.read(self._wakeup, 4096)
        elif key.fd == LIFELINE:
            self._reap()  # a script that has already ended was not stopped
            self._obey(self._link.receive())
            if not self._link.is_open:
                self._selector.unregister(LIFELINE)
        elif key.data.pump() == 0:
            self._selector.unregister(key.fd)

    def _obey(self, command: Command) -> None:
        match command:
            case Stop(grace_s) if self._is_busy():
                self._stop(grace_s)
            case Release(values):
                self._pmi.release(values)
            case Departed(rank):
                os.makedirs(self._plan.host.departed_folder, exist_ok=True)
                Path(self._plan.host.departed_folder, str(rank)).touch()

    def _stop(self, grace_s: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s)
        if self._stopped_at is None:
            self._stopped_at = time.time()
            for child in self._children:
                child.send_signal(signal.SIGTERM)

    def _reap(self) -> None:
        """Collect every child that has ended, adopted orphans included."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._children:
                    if child.popen.pid == ended[0] and child.is_running:
                        child.popen.returncode = os.waitstatus_to_exitcode(ended[1])
                        child.output.drain()
                        if child.popen.returncode:
                            self._report(child, child.popen.returncode)
                        elif child.process.uses_mpi:
                            self._link.send(Departed(child.process.rank))

    def _report(self, child: _Child, returncode: int) -> None:
        from trainshed.vocabulary.diagnosis import Ending, diagnose

        failure = diagnose(
            Ending(
                self._plan.host.name,
                child.process.rank,
                returncode,
                time.time(),
                child.output.tail,
                child.crash(),
                self._failure_file(),
                oom_killed=oom_kill_count() > self._oom_kills,
                private=self._plan.host.private,
                shares_network=self._plan.host.network is None,
                compat=self._plan.environment.compat,
            )
        )
        if self._stopped_at is None or failure.at < self._stopped_at:  # how it takes our SIGTERM is no failure
            self._link.send(Failed(failure))

    def _failure_file(self) -> str:
        path = Path(self._plan.host.root, "output/failure")
        with suppress(OSError):
            if path.is_file():
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    return file.read(MAX_REASON_LENGTH)
        return ""

    @staticmethod
    def _wake_on_child_exit() -> int:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        return reader
