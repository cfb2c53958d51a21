"""One of a host's processes."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from trainshed.agent.link import Link
from trainshed.agent.output import OutputStream
from trainshed.agent.preparation import Prepared
from trainshed.core import wire
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.events import Output
from trainshed.core.failure import Crash
from trainshed.core.plan import HostPlan, Process
from trainshed.system import linux


def _starter(program: str, prepared: Prepared) -> list[str]:
    if program == "python":
        return [prepared.python]
    if program.startswith("./"):
        with open(program, "rb") as file:
            first_line = file.readline(1024)
        if not first_line.startswith(b"#!") and b"\0" not in first_line:
            return ["/bin/sh", program]  # what a shell does with text that has no #! line
    return [program]


class Child:
    def __init__(self, process: Process, plan: HostPlan, prepared: Prepared, link: Link, pmi: int | None) -> None:
        self.process = process
        self.is_reported = False
        # A shell passes no signal on to the program that it waits for, so its whole group is addressed.
        # Python is addressed alone: its data-loading workers must live while its handler saves.
        self._as_group = process.argv[0] != "python"
        self._crash_note = Path(plan.host.folder, f"crash-{process.role or process.rank}.json")
        own = {"TRAINSHED_CRASH_NOTE": str(self._crash_note)} | ({"PMI_FD": str(pmi)} if pmi else {})
        is_probed = plan.profile and process.rank is not None
        own["TRAINSHED_PROBE"] = f"{plan.host.probe_folder}/{process.rank}" if is_probed else ""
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
            reader, lambda text: link.send(Output(time.time(), plan.host.name, process.rank, text, process.role))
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
