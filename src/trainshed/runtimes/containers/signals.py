"""Choosing who gets the SIGTERM that asks an image's program to stop."""

import os
import signal
from contextlib import suppress
from pathlib import Path

_SHELLS = ("sh", "ash", "bash", "busybox", "dash", "ksh", "zsh")


def terminate(group: int, program: int | None) -> bool:
    """Signal a program alone if it has a handler, as SageMaker does, so that its workers live while it saves.

    Otherwise its whole process group is signalled, since neither a shell nor AWS's toolkit passes the signal on.
    Returns whether it was the group.
    """
    with suppress(ProcessLookupError, PermissionError):
        if program and _handles_it_alone(program):
            os.kill(program, signal.SIGTERM)
            return False
        os.killpg(group, signal.SIGTERM)
    return True


def first_child(pid: int) -> int | None:
    """The oldest child of a process, if it has any."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
    return None


def _handles_it_alone(pid: int) -> bool:
    """Whether a process catches SIGTERM, and is no shell, which would first wait for its command to end."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
        caught = next(int(line.split()[1], 16) for line in lines if line.startswith(b"SigCgt:"))
        command = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0])
        return bool(caught & (1 << (signal.SIGTERM - 1))) and os.path.basename(command) not in _SHELLS
    return False
