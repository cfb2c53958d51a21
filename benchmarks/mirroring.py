"""What mirroring costs a job that saves 1 GB again and again, and how far the place lags behind it."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

from harness import RANKS, TRAINSHED, cut_off_network, hardware, s3_bucket, scratch_home
from published import BucketPlace, FolderPlace, Place, steps_with
from ranks.saving_much import BLOCK_BYTES, SHARDS, compute

UNMIRRORED = "No mirroring"


class Run(NamedTuple):
    script_s: float
    job_s: float  # from submission until the last save is published
    published: int  # how many of the saves were ever seen whole in the place
    median_lag_s: float
    longest_lag_s: float


def lags(saved_at: dict[int, float], seen_at: dict[int, float]) -> list[float]:
    """For each save, the seconds until the place held it or a later one."""
    return [
        max(0, min(seen for step, seen in seen_at.items() if step >= saved_step) - saved)
        for saved_step, saved in saved_at.items()
    ]


def run_job(place: Place, is_mirrored: bool, sizes: list[int]) -> Run:
    """Without mirroring, the script saves straight into the place, which is then outside /opt/ml/checkpoints."""
    command = [TRAINSHED, "run", RANKS / "saving_much.py", "--name", "job"]
    if is_mirrored:
        command += ["--checkpoints", place.location, "--", "/opt/ml/checkpoints"]
    else:
        command += ["--", place.location]
    shards = [f"step-{{}}/shard-{shard}" for shard in range(SHARDS)]
    seen_at: dict[int, float] = {}
    os.sync()  # so that no run pays for the writes of the one before
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        job = subprocess.Popen([*command, *map(str, sizes)], stdout=output, stderr=output)
        is_running = True
        while is_running:
            with suppress(subprocess.TimeoutExpired):
                job.wait(0.2)
            is_running = job.poll() is None
            for step in steps_with(place, *shards):
                seen_at.setdefault(step, time.time())
        job_s = time.perf_counter() - began
        output.seek(0)
        log = output.read()
    saved_at = {int(step): float(moment) for step, moment in re.findall(r"saved (\d+) at (\S+)", log)}
    if job.returncode or max(saved_at) not in seen_at:
        raise SystemExit(f"The job failed, or its last save is not in {place.location}:\n{log[-3000:]}")
    subprocess.run([TRAINSHED, "rm", "job"], check=True, capture_output=True)
    place.clear()
    waits = lags(saved_at, seen_at)
    script_s = float(re.findall(r"script took (\S+)", log)[0])
    return Run(script_s, job_s, len(seen_at), statistics.median(waits), max(waits))


def blocks_per_second() -> float:
    began = time.process_time()
    compute(200, bytes(BLOCK_BYTES))
    return 200 / (time.process_time() - began)


def compare(places: dict[str, Place], sizes: list[int], rounds: int) -> dict[str, Run]:
    """The medians for each place. They take turns."""
    runs: dict[str, list[Run]] = {name: [] for name in places}
    for _ in range(rounds):
        for name, place in places.items():
            runs[name].append(run_job(place, name != UNMIRRORED, sizes))
    return {name: Run(*map(statistics.median_low, zip(*runs[name], strict=True))) for name in places}


def cells(run: Run, plain: Run, saves: int) -> list[str]:
    if run is plain:
        return [f"{run.script_s:.1f} s", f"{run.job_s:.1f} s", "", ""]
    return [
        f"{run.script_s:.1f} s, {run.script_s / plain.script_s:.2f} times",
        f"{run.job_s:.1f} s, {run.job_s / plain.job_s:.2f} times",
        f"{run.published} of {saves}",
        f"{run.median_lag_s:.1f} s, {run.longest_lag_s:.1f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of a checkpoint")
    parser.add_argument("--saves", type=int, default=6)
    parser.add_argument("--compute-s", type=float, nargs="+", default=[5, 0], help="CPU seconds between saves")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cut_off_network()
    print(f"{args.saves} saves of {args.megabytes} MB, medians of {args.rounds} rounds; {hardware()}\n")
    print("| Work between saves | Place | Script | Whole job | Saves published | Lag: median, longest |")
    print("|---|---|---|---|---|---|")
    with scratch_home() as scratch, s3_bucket(scratch) as bucket:
        places: dict[str, Place] = {
            UNMIRRORED: FolderPlace(scratch / "unmirrored"),
            "Folder": FolderPlace(scratch / "place"),
            "S3": BucketPlace(bucket),
        }
        for compute_s in args.compute_s:
            runs = compare(places, [args.saves, args.megabytes, int(compute_s * blocks_per_second())], args.rounds)
            for name, run in runs.items():
                row = [f"{compute_s:g} s", name, *cells(run, runs[UNMIRRORED], args.saves)]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
