"""Sharded embeddings beside Hetu's script on TensorFlow's own parameter server, with two workers. Linux only."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

import harness
from harness import CACHE, RANKS, REPOSITORY, TRAINSHED, reported

EXAMPLE = REPOSITORY / "examples/ctr"
SHARED = REPOSITORY.parent / "shared"
TWO_HOSTS = ["--hosts", "2", "--network", "private"]
ONE_HOST = ["--processes-per-host", "2"]
FRAMEWORKS = {"pytorch": "pytorch", "keras": "tensorflow"}
BATCH, TIMED_EPOCHS = 128, 5


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", type=Path, default=SHARED / "reference-scripts/ctr_parameter_server.py")
    parser.add_argument("--criteo", type=Path, default=SHARED / "data/criteo/train.txt.gz")
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def sharded(face: str, data: Path, layout: list[str], rows: int = 0) -> list[str | Path]:
    flags = [
        "--framework",
        FRAMEWORKS.get(face, "pytorch"),
        "--distribution",
        "mpi",
        "--channel",
        f"data={data}",
        *layout,
    ]
    return [TRAINSHED, "run", RANKS / "wide_and_deep.py", *flags, "--", face, str(rows)]


def reference(scratch: Path, *flags: str) -> list[str | Path]:
    return [TRAINSHED, "run", scratch / "ctr/cluster.toml", "--channel", f"data={scratch / 'data'}", *flags]


def reference_step(scratch: Path) -> float:
    """Each worker prints the seconds of its last five epochs."""
    log = subprocess.run(reference(scratch, *TWO_HOSTS), capture_output=True, text=True, check=True).stdout
    steps = len(np.load(scratch / "data/train_labels.npy")) // 2 // BATCH * TIMED_EPOCHS
    return statistics.mean(map(float, re.findall(r"\] tensorflow: +(\S+)", log))) / steps * 1000


def compare(scratch: Path, rounds: int) -> None:
    layouts = {"two hosts": TWO_HOSTS, "one host": ONE_HOST}
    ours = {f"{f}, {name}": sharded(f, scratch / "data", flags) for name, flags in layouts.items() for f in FRAMEWORKS}
    ours["pytorch, no exchange"] = sharded("apart", scratch / "data", ONE_HOST)
    turns = [
        {"parameter server, two hosts": reference_step(scratch), **reported(ours, 1)["step"]} for _ in range(rounds)
    ]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
    print(f"\n{'Wide & Deep':32}{'ms a step':>12}{'samples/s':>12}")
    for name, ms in medians.items():
        print(f"{name:32}{ms:12.2f}{2 * BATCH / ms * 1000:12,.0f}   {next(iter(medians.values())) / ms:.2f}x")


def grow(data: Path, rounds: int) -> None:
    results = reported({str(rows): sharded("pytorch", data, ONE_HOST, rows) for rows in (10**6, 10**7)}, rounds)
    print(f"\n{'Rows':>12}{'ms a step':>12}{'table, MB':>12}{'a rank, MB':>12}")
    for rows, ms in results["step"].items():
        print(f"{int(rows):12,}{ms:12.2f}{int(rows) * 512 / 1e6:12,.0f}{results['memory'][rows]:12,.0f}")


def main() -> None:
    args = parse_args()
    if absent := [str(path) for path in (args.script, args.criteo) if not path.exists()]:
        print(f"Skipped, for lack of {' and '.join(absent)}. See --help, and examples/ctr/README.md.")
        return
    os.environ["TRAINSHED_CACHE"] = str(CACHE / "environments")
    with harness.scratch_home() as scratch:  # the jobs that have servers have a private network
        shutil.copytree(EXAMPLE, scratch / "ctr", ignore=shutil.ignore_patterns("data"))
        shutil.copy(args.script, scratch / "ctr/tf_launch_worker.py")
        subprocess.run(
            [sys.executable, EXAMPLE / "prepare.py", "criteo", args.criteo, "--output", scratch / "data"], check=True
        )
        print(harness.hardware())
        compare(scratch, args.rounds)
        grow(scratch / "data", args.rounds)


if __name__ == "__main__":
    main()
