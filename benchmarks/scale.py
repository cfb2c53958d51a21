"""Ten times the usual size: whether time and memory grow faster than the work."""

import argparse
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from trainshed.core.status import Phase
from trainshed.store.database import open_store
from trainshed.store.records import Facts
from trainshed.store.runs import NewRun
from trainshed.system import paths

from harness import TRAINSHED, hardware, scratch_home

Steps = Iterator[tuple[str, list[list[str]]]]  # a title, and commands to run at once

MODEL = """
import os, sys
block = os.urandom(10**6)
with open(os.environ["SM_MODEL_DIR"] + "/weights", "wb") as file:
    for _ in range(int(sys.argv[1])):
        file.write(block)
"""
LOG = r"""
import sys
for _ in range(int(sys.argv[1])):
    sys.stdout.write("x" * 90 + " loss=0.5\n" + ("y" * 99 + "\n") * 9999)
"""
PIPE = "import os\nwith open(os.environ['SM_CHANNEL_A'] + '_0', 'rb') as pipe:\n    while pipe.read(1 << 20): pass"


def script(text: str = "") -> str:
    Path("code").mkdir(exist_ok=True)
    Path("code/train.py").write_text(text)
    return "code/train.py"


def jobs(count: int) -> Steps:
    subprocess.run([TRAINSHED, "run", script(), "--name", "job"], check=True, capture_output=True)
    with open_store(paths.home()) as store, store.transaction():
        job = store.jobs.get("job")
        for number in range(count - 1):
            twin = store.runs.add(NewRun(job.kind, f"job-{number}", job.spec, job.resolution))
            store.runs.end(twin, Phase.COMPLETED, Facts())
    yield "run", [["run", script()]]
    yield "list --all", [["list", "--all"]]


def files(count: int) -> Steps:
    for number in range(count):
        if number % 1000 == 0:
            (folder := Path(f"data/{number}")).mkdir(parents=True)
        os.close(os.open(f"{folder}/{number}", os.O_CREAT))
    yield "File", [["run", script(), "--channel", "a=data"]]
    yield (
        "sharded on 2 hosts",
        [["run", script(), "--channel", "a=data", "--channel-set", "a.sharded=true", "--hosts", "2"]],
    )
    yield "Pipe", [["run", script(PIPE), "--channel", "a=data", "--channel-set", "a.mode=Pipe"]]


def model(megabytes: int) -> Steps:
    yield "written and archived", [["run", script(MODEL), "--", str(megabytes)]]


def log(megabytes: int) -> Steps:
    yield "run", [["run", script(LOG), "--name", "job", "--metric", r"loss=loss=(\S+)", "--", str(megabytes)]]
    yield "logs", [["logs", "job"]]


def ranks(count: int) -> Steps:
    summing = f"from mpi4py import MPI\nassert MPI.COMM_WORLD.allreduce(1) == {count}"
    command = ["run", script(summing), "--distribution", "mpi", "--hosts", "2", "--processes-per-host", str(count // 2)]
    subprocess.run([TRAINSHED, *command], check=True, capture_output=True)
    yield "an allreduce", [command]


def at_once(count: int) -> Steps:
    yield "run", [["run", script()]] * count


CASES: dict[str, tuple[Callable[[int], Steps], int, int]] = {
    "jobs in the store": (jobs, 1000, 10_000),
    "files in a channel": (files, 100_000, 1_000_000),
    "MB of model": (model, 1000, 10_000),
    "MB of log": (log, 200, 2000),
    "ranks": (ranks, 4, 32),
    "jobs at once": (at_once, 2, 20),
}


def measure(commands: list[list[str]]) -> str:
    """The seconds, and the peak resident size of the largest of Trainshed's own processes."""
    began, peak, home = time.perf_counter(), 0, os.environ["TRAINSHED_HOME"]
    running = [
        subprocess.Popen([TRAINSHED, *each], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for each in commands
    ]
    while any(process.poll() is None for process in running):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError, IndexError):
                if process.name().startswith("trainshed") and process.environ().get("TRAINSHED_HOME") == home:
                    peak = max(peak, int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]))
        time.sleep(max(0.01, min(0.2, (time.perf_counter() - began) / 20)))
    assert not any(process.returncode for process in running), commands[0]
    return f"{time.perf_counter() - began:.2f} s, {peak / 1000:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the cases' titles")
    only = parser.parse_args().only
    print(hardware())
    for what, (case, *sizes) in CASES.items():
        for size in sizes * (only in what):
            with scratch_home() as scratch:
                os.chdir(scratch)
                for title, commands in case(size):
                    print(f"{size:,} {what}, {title}: {measure(commands)}", flush=True)
                os.chdir("/")


if __name__ == "__main__":
    main()
