"""Running a host's processes: their output, their ends, and stopping them."""

import math
import os
import selectors
import signal
import time
from contextlib import suppress
from pathlib import Path

from trainshed.agent.child import Child
from trainshed.agent.link import LIFELINE, Link
from trainshed.agent.output import HOLD_S
from trainshed.agent.pmi import PmiConnection, PmiServer
from trainshed.agent.preparation import Prepared
from trainshed.core.events import Command, Departed, Dismiss, Failed, Release, Serving, Stop
from trainshed.core.failure import MAX_REASON_LENGTH
from trainshed.core.plan import HostPlan, Process
from trainshed.profiler.sampler import Sampler
from trainshed.storage.checkpoints import notes
from trainshed.system.machine import oom_kill_count

_LINGER_S = 1.5
_SHELL_SIGNALS = 128  # a shell adds this to the number of the signal that ended its child


class Workload:
    def __init__(self, plan: HostPlan, prepared: Prepared, link: Link) -> None:
        self._plan = plan
        self._link = link
        self._selector = selectors.DefaultSelector()
        self._stopped_at: float | None = None
        self._kill_at = math.inf
        self._is_cut_short = False
        self._is_serving = False  # only servers are left
        self._is_dismissed = False
        self._next_look = 0.0
        self._oom_kills = oom_kill_count()
        self._wakeup = self._wake_on_child_exit()
        self._selector.register(LIFELINE, selectors.EVENT_READ)
        self._selector.register(self._wakeup, selectors.EVENT_READ)
        self._notes = notes.AgentNotes(plan.host.save_notes)
        self._pmi = PmiServer(plan, link.send)
        self._connections: dict[Child, PmiConnection] = {}
        self._children = [self._start(process, prepared) for process in plan.processes]
        self._ranks = [child for child in self._children if child.process.awaited]
        started = {child.popen.pid: child.process for child in self._children}
        self._sampler = Sampler(plan.host, started, prepared.gauge.usage, link.send) if plan.profile else None

    def run(self) -> bool:
        """Return when the ranks have ended and no server is needed, with whether a stop came before the ranks' end."""
        while self._is_busy():
            if self._link.has_unread:
                self._obey(self._link.receive())
                continue
            for key, _ in self._selector.select(self._timeout()):
                self._on_readable(key)
            for child in self._children:
                child.output.release()
            self._end_aborted()
            self._reap()
            self._report_lingering_crashes()
        if self._has_ranks():
            self._notes.add(notes.DIED)
        self._notes.end(self._plan.host.checkpoints_folder)
        for child in self._children:
            child.output.drain()
        if self._sampler:
            self._sampler.finish()
        return self._is_cut_short

    def _start(self, process: Process, prepared: Prepared) -> Child:
        if process.uses_mpi and process.rank is not None:
            connection, its_end = self._pmi.connect(process.rank)
            self._selector.register(connection.descriptor, selectors.EVENT_READ, connection)
            with its_end:
                child = Child(process, self._plan, prepared, self._link, its_end.fileno())
            self._connections[child] = connection
        else:
            child = Child(process, self._plan, prepared, self._link, None)
        self._selector.register(child.output.descriptor, selectors.EVENT_READ, child.output)
        return child

    def _is_busy(self) -> bool:
        if time.monotonic() >= self._kill_at:
            return False
        if self._has_ranks():
            return True
        if len(self._ranks) < len(self._children) and not self._is_serving:
            self._is_serving = True
            self._link.send(Serving())
        return self._is_serving and not self._is_dismissed

    def _has_ranks(self) -> bool:
        return any(child.send_signal(0) if self._is_cut_short else child.is_running for child in self._ranks)

    def _timeout(self) -> float | None:
        if self._stopped_at is not None:
            return 0.02  # the members of a shell's group are not all our children, and end unannounced
        return HOLD_S / 2 if any(child.output.is_holding for child in self._children) else _LINGER_S / 4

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
            case Dismiss():
                self._is_dismissed = True
            case Release(values):
                self._pmi.release(values)
            case Departed(rank):
                os.makedirs(self._plan.host.departed_folder, exist_ok=True)
                Path(self._plan.host.departed_folder, str(rank)).touch()

    def _stop(self, grace_s: float) -> None:
        """Servers get no signal: a rank may need them to save."""
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s)
        if self._stopped_at is None:
            self._stopped_at = time.time()
            self._is_cut_short = self._has_ranks()
            self._notes.add(notes.SIGNALLED)
            for child in self._ranks:
                child.send_signal(signal.SIGTERM)

    def _reap(self) -> None:
        """Collect every child that has ended, adopted orphans included."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._children:
                    if child.popen.pid == ended[0] and child.is_running:
                        child.popen.returncode = os.waitstatus_to_exitcode(ended[1])
                        self._judge(child)

    def _judge(self, child: Child) -> None:
        self._note_end(child.popen.returncode or 0)
        child.output.drain()
        if connection := self._connections.get(child):
            connection.pump()
        if code := (connection and connection.abort_code) or child.popen.returncode:
            self._report(child, code)
        elif connection and child.process.rank is not None:
            self._link.send(Departed(child.process.rank))

    def _note_end(self, returncode: int) -> None:
        """Tell the mirror of an end that may have cut a save short. An exit in answer to our signal is none."""
        if returncode < 0 or returncode == _SHELL_SIGNALS + signal.SIGKILL:
            self._notes.add(notes.DIED)
        elif returncode and self._stopped_at is None:
            self._notes.add(notes.DIED if returncode > _SHELL_SIGNALS else notes.FAILED)

    def _end_aborted(self) -> None:
        for child, connection in self._connections.items():
            if connection.abort_code and child.is_running:
                child.send_signal(signal.SIGKILL)

    def _report_lingering_crashes(self) -> None:
        """A thread or an exit handler can keep a rank alive after its exception, while its peers wait for it."""
        if time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _LINGER_S / 8
            for child in (child for child in self._children if child.process.uses_mpi and child.is_running):
                if (crash := child.crash()) and crash.pid == child.popen.pid and time.time() - crash.at > _LINGER_S:
                    self._report(child, None)

    def _report(self, child: Child, returncode: int | None) -> None:
        from trainshed.diagnosis.endings import Ending, diagnose

        if child.is_reported:
            return
        child.is_reported = True
        if self._stopped_at is not None and returncode == -signal.SIGTERM:
            returncode = None  # the signal was ours
        failure = diagnose(
            Ending(
                self._plan.host.name,
                child.process.rank,
                returncode,
                time.time(),
                child.output.tail,
                child.crash(),
                "" if child.process.role else self._failure_file(),
                oom_killed=oom_kill_count() > self._oom_kills,
                private=self._plan.host.private,
                shares_network=self._plan.host.network is None,
                compat=self._plan.environment.compat,
                role=child.process.role,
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
