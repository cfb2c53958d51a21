"""Starts the ranks of `horovod.run`, watches them, and ends them all when one fails."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Iterator, Sequence

from horovod.runner import task
from horovod.runner.pmi import PmiServer
from trainshed_job.collectives.errors import name_ranks
from trainshed_job.collectives.waiting import Watchdog

_POLL_S = 0.02
_GRACE_S = 5  # between SIGTERM and SIGKILL
_TERMINATED = 128 + signal.SIGTERM  # the exit code that a shell gives
_PROGRAM = "from horovod.runner import task; task.main()"
_CALLERS_OWN = ("TRAINSHED_CRASH_NOTE", "TRAINSHED_PROBE")  # each names a file that only one process may write


def run_to_end(python: str, size: int, folder: Path) -> None:
    """Run the call in `folder` on so many ranks. Raises, with the first failure, unless each leaves a result."""
    departed = folder / "departed"
    departed.mkdir()
    shared = _shared_variables(size, departed)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_exit_on_sigterm())
        server = stack.enter_context(contextlib.closing(PmiServer(size)))
        processes: list[Any] = []
        stack.callback(_end, processes)
        for rank in range(size):
            with server.connect(rank) as channel:
                variables = {**shared, **_own_variables(rank), "PMI_FD": str(channel.fileno())}
                command = [python, "-c", _PROGRAM, str(folder)]
                processes.append(subprocess.Popen(command, env=variables, pass_fds=[channel.fileno()]))
        _watch(processes, server, folder, departed)


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Turn a stop of the job into an exception, so that the ranks get it too. A script's own handler is left alone."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _shared_variables(size: int, departed: Path) -> dict[str, str]:
    """This process's variables, with those that the `mpi` distribution gives all the ranks of one host."""
    variables = {name: value for name, value in os.environ.items() if name not in _CALLERS_OWN}
    sizes = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS")
    variables.update(dict.fromkeys((*sizes, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"), str(size)))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        variables.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    variables.update(MPI4PY_RC_FINALIZE="0", TRAINSHED_DEPARTED=str(departed))
    return variables


def _own_variables(rank: int) -> dict[str, str]:
    open_mpi = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK")
    return dict.fromkeys(("RANK", "LOCAL_RANK", "PMI_RANK", "MPI_LOCALRANKID", *open_mpi), str(rank))


def _watch(processes: Sequence[Any], server: PmiServer, folder: Path, departed: Path) -> None:
    """Wait until all ranks have finished. Raises as soon as one has failed, or keeps the others from starting MPI."""
    running = set(range(len(processes)))
    watchdog = None
    nobody_waited_at = time.monotonic()
    while running:
        time.sleep(_POLL_S)
        for rank in sorted(running):
            code = processes[rank].poll()
            failure = "called MPI_Abort" if rank in server.aborted else _failure(folder, rank, code)
            if failure:
                raise RuntimeError(f"rank {rank} of horovod.run {failure}")
            if code is not None:
                running.remove(rank)
                (departed / str(rank)).touch()  # a rank that waits for this one then says so
        waiting = set(server.began)
        absent = set(range(len(processes))) - waiting
        if not (waiting and absent):
            nobody_waited_at = time.monotonic()
        elif absent - running:
            raise RuntimeError(
                f"{name_ranks(absent - running)} of horovod.run finished without calling hvd.init(),"
                f" in which {name_ranks(waiting)} waited."
            )
        else:
            watchdog = watchdog or Watchdog(min(waiting), lambda: "init")
            watchdog.check(time.monotonic() - nobody_waited_at, absent)


def _failure(folder: Path, rank: int, code: int | None) -> str | None:
    """How a rank has failed, if it has. `code` is its exit code, or None while it runs."""
    error_file = task.error_file(folder, rank)
    if error_file.exists():
        return f"raised {error_file.read_text('utf-8')}"
    if code is None:
        return None
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    if code > 0:
        return f"exited with code {code}"
    return None if task.result_file(folder, rank).exists() else "exited before its function returned"


def _end(processes: Sequence[Any]) -> None:
    """End the ranks that still run, and wait for them."""
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _GRACE_S
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
