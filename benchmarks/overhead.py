"""What default profiling costs a step.

Two jobs that differ by more than the effect sought cannot be run one after the other. So a profiled job and an
unprofiled one live side by side, and all their processes, agent and supervisor too, are let run in turns.
"""

import argparse
import statistics
import time
from contextlib import suppress
from pathlib import Path

import psutil

import trainshed

from harness import RANKS, hardware, scratch_home

TURN_S, TURNS, WARM_STEPS = 0.1, 40, 20
KINDS = {
    "PyTorch": ("torch", {"framework": "pytorch"}),
    "Keras 3": ("keras", {"framework": "tensorflow"}),
    "Keras 2": ("keras", {"framework": "tensorflow", "compat": "keras2"}),
}
SIZES = {"short": {"batch": 256, "width": 400}, "long": {"batch": 1024, "width": 1472}}
JOBS = {
    f"{title}, {length} steps": (keys, {"kind": kind, **size})
    for length, size in SIZES.items()
    for title, (kind, keys) in KINDS.items()
}


class Contender:
    def __init__(self, keys: dict[str, str], settings: dict[str, object], counter: Path, *, profile: bool) -> None:
        self.counter, self.seconds = counter, 0.0
        counter.write_text("0 0")
        self.job = trainshed.submit(
            RANKS / "planted.py",
            **keys,
            profile=profile,
            hyperparameters=settings | {"steps": 10**7},
            environment={"STEP_COUNTER": str(counter)},
        )
        while self.last_step()[0] < WARM_STEPS:
            assert not self.job.status.ended, self.job.failure
            time.sleep(0.1)
        supervisor = psutil.Process(self.job.record.facts.supervisor_pid)
        self.processes = [supervisor, *supervisor.children(recursive=True)]
        self._all("suspend")
        self.marks: list[tuple[float, float]] = []  # steps, and how long the job had run when they ended

    def last_step(self) -> list[float]:
        """Its number, and when it ended."""
        return list(map(float, self.counter.read_text().split()))

    def take_turn(self) -> None:
        began = time.monotonic()
        self._all("resume")
        time.sleep(TURN_S)
        self._all("suspend")
        ended = time.monotonic()
        step, at = self.last_step()
        if at > began:
            self.marks.append((step, self.seconds + at - began))
        self.seconds += ended - began

    def finish(self) -> float:
        """The milliseconds of a step."""
        (first, first_s), *_, (last, last_s) = self.marks
        step_ms = 1000 * (last_s - first_s) / (last - first)
        self._all("resume")
        self.job.remove(force=True)
        return step_ms

    def _all(self, action: str) -> None:
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                getattr(process, action)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--only", default="", help="a part of the jobs' titles")
    args = parser.parse_args()
    print(hardware())
    with scratch_home() as scratch:
        for title, job in (pair for pair in JOBS.items() if args.only in pair[0]):
            results = []
            for _ in range(args.pairs):
                both = [Contender(*job, scratch / f"steps-{on}", profile=on) for on in (False, True)]
                for contender in both * TURNS:
                    contender.take_turn()
                off, on = (contender.finish() for contender in both)
                results.append((off, 100 * (on / off - 1)))
            steps, costs = zip(*results, strict=True)
            spread = ", ".join(f"{cost:+.1f}" for cost in sorted(costs))
            print(
                f"{title}: {statistics.median(steps):.1f} ms, {statistics.median(costs):+.1f}% ({spread})", flush=True
            )


if __name__ == "__main__":
    main()
