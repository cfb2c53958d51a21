"""What a rank sends, and how many rounds it waits, on 2 to 16 simulated hosts; and from that, an estimate for more.

Each host is a network namespace, and its bytes are those that the kernel counts on its link, with all headers. Nothing
is timed, since the hosts share this machine's cores. Linux only.
"""

import argparse
import json
import math
import os
import subprocess
import sys

from harness import CACHE, RANKS, REPOSITORY, TRAINSHED, cut_off_network, scratch_home

sys.path.append(str(REPOSITORY / "src/trainshed/in_job/runtime"))

from trainshed_job.collectives.halving import stage_bytes_for

COUNTED_HOSTS = (2, 3, 4, 8, 12, 16)
ESTIMATED_HOSTS = (16, 64, 256)
MATCHING_GROWTH = 4  # after each round of matching, a rank has heard of this many times as many ranks
JOB = ["--distribution", "mpi", "--with", "numpy", "--processes-per-host", "1"]

Counts = dict[str, dict[str, float]]  # for each kind of work, its "bytes" and its "rounds"


def count(hosts: int, gradient_bytes: int) -> Counts:
    layout = ["--hosts", str(hosts), "--network", "private", "--max-run", "120"]
    argv = [TRAINSHED, "run", RANKS / "counting.py", *JOB, *layout, "--", str(gradient_bytes)]
    log = subprocess.run(argv, capture_output=True, text=True, check=False)
    if log.returncode:
        raise SystemExit(f"{hosts} hosts failed:\n{log.stdout[-3000:]}{log.stderr[-3000:]}")
    return json.loads(log.stdout.partition("COUNTED ")[2].splitlines()[0])


def expected_rounds(hosts: int, gradient_bytes: int) -> dict[str, int]:
    """The rounds of the gradients' allreduce on more than two hosts, with its matching, and those of the ring."""
    matching = math.ceil(math.log2(hosts) / math.log2(MATCHING_GROWTH))
    stages = math.ceil(gradient_bytes / stage_bytes_for(hosts))
    return {"gradients": matching + stages * 2 * math.ceil(math.log2(hosts)), "ring": 2 * (hosts - 1)}


def least_bytes(hosts: int, gradient_bytes: int) -> float:
    """What a rank must send in any allreduce that spreads its work evenly."""
    return 2 * (hosts - 1) / hosts * gradient_bytes


def print_counts(counted: dict[int, Counts], gradient_bytes: int) -> None:
    works = list(next(iter(counted.values())))
    print("Counted: bytes sent, and rounds, on the rank that has most")
    print("hosts" + "".join(f"{work:>22}" for work in works) + f"{'the least':>14}")
    for hosts, counts in counted.items():
        cells = "".join(f"{counts[work]['bytes']:16,.0f}{counts[work]['rounds']:6.0f}" for work in works)
        print(f"{hosts:5}{cells}{least_bytes(hosts, gradient_bytes):14,.0f}")


def check_formula(counted: dict[int, Counts], gradient_bytes: int) -> None:
    """Stop unless the formula that the estimate uses gives the rounds that were counted."""
    for hosts, counts in counted.items():
        for work, rounds in expected_rounds(hosts, gradient_bytes).items():
            if hosts > 2 and counts[work]["rounds"] != rounds:
                raise SystemExit(f"On {hosts} hosts, {work} took {counts[work]['rounds']:.0f} rounds, not {rounds}.")


def print_estimate(counted: dict[int, Counts], gradient_bytes: int, options: argparse.Namespace) -> None:
    """Print a step's time if each byte and each round has a fixed price, with the overhead counted on most hosts."""
    most = max(counted)
    print(
        f"\nAn estimate, not a measurement: a step that computes for {options.compute_ms:g} ms, on links of"
        f" {options.gigabits:g} Gbit/s, with {options.round_microseconds:g} microseconds a round"
    )
    print(f"hosts{'':12}{'MB sent':>10}{'rounds':>8}{'exchange, ms':>14}{'step, ms':>10}")
    for hosts in ESTIMATED_HOSTS:
        for work, rounds in expected_rounds(hosts, gradient_bytes).items():
            overhead = counted[most][work]["bytes"] / least_bytes(most, gradient_bytes)
            sent = overhead * least_bytes(hosts, gradient_bytes)
            exchange_ms = sent * 8 / options.gigabits / 1e6 + rounds * options.round_microseconds / 1e3
            step_ms = options.compute_ms + exchange_ms
            print(f"{hosts:5}{work:>12}{sent / 1e6:10.1f}{rounds:8}{exchange_ms:14.1f}{step_ms:10.1f}")


def build_environment() -> None:
    with scratch_home():
        subprocess.run([TRAINSHED, "run", RANKS / "timing.py", *JOB], capture_output=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=25, help="the size of the gradients")
    parser.add_argument("--gigabits", type=float, default=25, help="a link's speed, for the estimate")
    parser.add_argument("--round-microseconds", type=float, default=100, help="a round's latency, for the estimate")
    parser.add_argument("--compute-ms", type=float, default=100, help="a step's own work, for the estimate")
    options = parser.parse_args()
    gradient_bytes = options.megabytes * 1_000_000
    os.environ["TRAINSHED_CACHE"] = str(CACHE / "environments")
    cut_off_network(build_environment)
    with scratch_home():
        counted = {hosts: count(hosts, gradient_bytes) for hosts in COUNTED_HOSTS}
    print_counts(counted, gradient_bytes)
    check_formula(counted, gradient_bytes)
    print_estimate(counted, gradient_bytes, options)


if __name__ == "__main__":
    main()
