"""How long a usual job takes beside SageMaker's own launcher, what channels add, and what we hold in memory.

Linux only. Installing the peer needs a C compiler.
"""

import argparse
import compileall
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

import trainshed

from harness import TRAINSHED, alternate, command, cut_off_network, hardware, peer_environment

TOOLKIT = "sagemaker-training==5.1.4"


def toolkit_tree(root: Path) -> Path:
    """An /opt/ml for the toolkit, with its code already in place."""
    for folder in ("input/config", "model", "output/data", "code"):
        (root / folder).mkdir(parents=True)
    (root / "code/train.py").touch()
    configs = {
        "hyperparameters": {"sagemaker_program": '"train.py"', "sagemaker_region": '"us-east-1"'},
        "inputdataconfig": {},
        "resourceconfig": {"current_host": "localhost", "hosts": ["localhost"]},
    }
    for name, content in configs.items():
        (root / f"input/config/{name}.json").write_text(json.dumps(content))
    return root


def make_files(folder: Path, count: int, per_folder: int, size: int = 0) -> Path:
    for number in range(count):
        path = folder / str(number // per_folder) / f"{number}.bin"
        if number % per_folder == 0:
            path.parent.mkdir(parents=True)
        with path.open("wb") as file:
            for _ in range(size >> 20):
                file.write(os.urandom(1 << 20))
    return folder


def time_launch(scratch: Path, peer: Path, rounds: int) -> None:
    root = toolkit_tree(scratch / "toolkit")
    script = root / "code/train.py"
    os.environ["PATH"] = f"{peer}/bin:{os.environ['PATH']}"  # all contenders run the script with one Python
    medians = alternate(
        {
            "python train.py": command([peer / "bin/python", script]),
            TOOLKIT: command([peer / "bin/train"], env=os.environ | {"SAGEMAKER_BASE_DIR": str(root)}),
            "trainshed run": command([TRAINSHED, "run", script]),
            "trainshed run, no namespaces": command(
                [TRAINSHED, "run", script], env=os.environ | {"TRAINSHED_SANDBOX": "off"}
            ),
        },
        rounds,
    )
    print("\nAn empty script, from command to exit")
    for name, seconds in medians.items():
        print(f"  {name:32} {seconds:.3f} s   {seconds / medians[TOOLKIT]:.2f} of the toolkit")


def time_channels(scratch: Path, rounds: int) -> None:
    channels = {
        "one empty file": make_files(scratch / "one", 1, 1),
        "one file of 2 GiB": make_files(scratch / "large", 1, 1, 2 << 30),
        "100,000 files in one folder": make_files(scratch / "flat", 100_000, 100_000),
        "100,000 files in 1,000 folders": make_files(scratch / "nested", 100_000, 100),
    }
    os.sync()
    run = [TRAINSHED, "run", scratch / "toolkit/code/train.py", "--channel"]
    medians = alternate({name: command([*run, f"train={path}"]) for name, path in channels.items()}, rounds)
    print("\nThe same job with a channel")
    for name, seconds in medians.items():
        print(f"  {name:32} {seconds:.3f} s   {seconds - medians['one empty file']:+.3f} s")


def measure_memory(scratch: Path) -> None:
    """The peak resident sizes of the supervisor and the agent's two processes, after a gigabyte of log."""
    script = scratch / "loud/train.py"
    script.parent.mkdir()
    script.write_text(
        "import pathlib, sys, time\n"
        "for _ in range(1000): sys.stdout.write(('x' * 99 + '\\n') * 10_000)\n"
        f"pathlib.Path({str(scratch / 'printed')!r}).touch()\n"
        "time.sleep(600)\n"
    )
    started = subprocess.run(
        [TRAINSHED, "run", script, "--detach", "--metric", r"loss=loss=(\S+)"],
        check=True,
        capture_output=True,
        text=True,
    )
    job = trainshed.get_job(started.stdout.strip())
    try:
        while not (scratch / "printed").exists() and not job.status.ended:
            time.sleep(0.1)
        supervisor = psutil.Process(job.describe()["Trainshed"]["SupervisorPid"])
        ours = [p for p in (supervisor, *supervisor.children(recursive=True)) if p.name().startswith("trainshed")]
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in ours]
        peak = sum(int(status.partition("VmHWM:")[2].split()[0]) * 1024 for status in statuses)
        shared_once = sum(process.memory_full_info().pss for process in ours)
    finally:
        job.remove(force=True)
    print(f"\nSupervisor and agent ({len(ours)} processes), after 1 GB of log")
    print(f"  sum of peak resident sizes       {peak / 1e6:.0f} MB")
    print(f"  with shared pages counted once   {shared_once / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    peer = peer_environment("toolkit", [TOOLKIT])
    compileall.compile_dir(Path(trainshed.__file__).parent, quiet=1)  # as the peer is
    cut_off_network()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ.update(TRAINSHED_HOME=f"{scratch}/home", TRAINSHED_CACHE=f"{scratch}/cache")
        time_launch(scratch, peer, rounds)
        time_channels(scratch, rounds)
        measure_memory(scratch)


if __name__ == "__main__":
    main()
