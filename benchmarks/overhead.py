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

TURN_S, TURNS, WARM_STEPS = 0.2, 40, 20
JOBS = {
    "PyTorch, short steps": ("pytorch", {"kind": "torch", "batch": 256, "width": 512}),
    "Keras, short steps": ("tensorflow", {"kind": "keras", "batch": 256, "width": 512}),
    "PyTorch, long steps": ("pytorch", {"kind": "torch", "batch": 512, "width": 2048}),
    "Keras, long steps": ("tensorflow", {"kind": "keras", "batch": 512, "width": 2048}),
}


class Contender:
    def __init__(self, framework: str, settings: dict[str, object], counter: Path, *, profile: bool) -> None:
        self.counter, self.seconds = counter, 0.0
        counter.write_text("0")
        self.job = trainshed.submit(
            RANKS / "planted.py",
            framework=framework,
            profile=profile,
            hyperparameters=settings | {"steps": 10**7},
            environment={"STEP_COUNTER": str(counter)},
        )
        while self.steps() < WARM_STEPS:
            assert not self.job.status.ended, self.job.failure
            time.sleep(0.1)
        supervisor = psutil.Process(self.job.record.facts.supervisor_pid)
        self.processes = [supervisor, *supervisor.children(recursive=True)]
        self._all("suspend")
        self.first = self.steps()

    def steps(self) -> int:
        return int(self.counter.read_text())

    def take_turn(self) -> None:
        began = time.perf_counter()
        self._all("resume")
        time.sleep(TURN_S)
        self._all("suspend")
        self.seconds += time.perf_counter() - began

    def finish(self) -> float:
        """The milliseconds of a step."""
        step_ms = 1000 * self.seconds / (self.steps() - self.first)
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
    pairs = parser.parse_args().pairs
    print(hardware())
    with scratch_home() as scratch:
        for title, job in JOBS.items():
            results = []
            for _ in range(pairs):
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
