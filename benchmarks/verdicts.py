"""Jobs with one planted cause of slowness each, or none, and how often the profiler's top finding is that one."""

import argparse

import trainshed

from harness import RANKS, hardware, scratch_home

FRAMEWORKS = {"torch": "pytorch", "keras": "tensorflow", "loop": "tensorflow"}
# The right finding, and the job. `ranks` and `compat` are settings; the rest are hyperparameters.
CASES = [
    (None, {"kind": "torch", "steps": 800}),
    (None, {"kind": "torch", "ranks": 2, "batch": 1024, "steps": 150}),
    (None, {"kind": "keras", "steps": 800}),
    (None, {"kind": "keras", "compat": "keras2", "steps": 800}),
    (None, {"kind": "keras", "ranks": 2, "batch": 1024, "steps": 150}),
    (None, {"kind": "loop", "steps": 800}),
    *(
        (finding, {"kind": kind, **settings})
        for kind in ("torch", "keras")
        for finding, settings in (
            ("input_bound", {"cause": "slow_reads", "steps": 200}),
            ("input_bound", {"cause": "heavy_input", "steps": 200}),
            ("communication_bound", {"ranks": 2, "batch": 16, "width": 2048, "steps": 200}),
            ("straggler", {"cause": "straggler", "ranks": 2, "steps": 100}),
            ("slow_start", {"cause": "start", "steps": 600}),
            ("checkpoint_stall", {"cause": "saves", "steps": 300}),
            ("step_outliers", {"cause": "spikes", "steps": 300}),
            ("memory_growth", {"cause": "leak", "steps": 1500}),
            ("small_batch", {"batch": 2, "width": 64, "steps": 8000}),
        )
    ),
    ("input_bound", {"kind": "loop", "cause": "slow_reads", "steps": 200}),
    ("input_bound", {"kind": "keras", "compat": "keras2", "cause": "slow_reads", "steps": 200}),
    ("cpu_oversubscribed", {"kind": "torch", "cause": "threads", "steps": 600}),
]


def top_finding(ranks: int = 1, compat: str | None = None, **hyperparameters: object) -> str | None:
    layout = {"distribution": "mpi", "hosts": ranks} if ranks > 1 else {}
    framework = FRAMEWORKS[str(hyperparameters["kind"])]
    job = trainshed.submit(
        RANKS / "planted.py", framework=framework, compat=compat, hyperparameters=hyperparameters, **layout
    )
    report = job.check().report()
    for finding in report.findings:
        print(f"    {finding.kind}, {finding.seconds_lost:.1f} s: {finding.evidence}")
    return report.findings[0].kind if report.findings else None if report.verdict == "healthy" else report.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", help="of the cases to run; default: all")
    numbers = parser.parse_args().numbers or range(len(CASES))
    right = 0
    with scratch_home():
        for number in numbers:
            expected, settings = CASES[number]
            print(f"{number}: {settings}", flush=True)
            found = top_finding(**settings)
            right += found == expected
            print(f"    {'right' if found == expected else f'WRONG: not {expected}, but'} {found}", flush=True)
    print(f"{right} of {len(numbers)} right; {hardware()}")


if __name__ == "__main__":
    main()
