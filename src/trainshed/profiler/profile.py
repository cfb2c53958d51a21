"""One attempt's samples, reduced to what the rules and the report ask about."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from trainshed.core.samples import PipeUsage, Sample, Steps, Usage


class Rank(NamedTuple):
    number: int
    host: str
    steps: Steps
    start_up_s: float  # from the script's start until its warm-up had ended


class Gpu(NamedTuple):
    name: str
    busy: float  # this and the next are shares
    memory: float


class Window:
    """A host's samples from the time in which it trained; without steps, those in which its processes lived."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        steps = [usage.steps for usage in samples[-1].processes if usage.steps]
        alive = [sample for sample in samples if any(usage.memory for usage in sample.processes)] or list(samples)
        if steps:
            began, ended = max(s.began_at for s in steps), min(s.ended_at for s in steps)
            alive = inside if len(inside := [s for s in alive if began <= s.at <= ended]) > 1 else alive[-1:]
        self.samples = alive
        self.last = alive[-1]
        self.seconds = alive[-1].at - alive[0].at

    def rate(self, total: Callable[[Sample], float]) -> float:
        return (total(self.last) - total(self.samples[0])) / self.seconds if self.seconds else 0

    def process_rate(self, total: Callable[[Usage], float]) -> float:
        return self.rate(lambda sample: sum(map(total, sample.processes)))

    def gpus(self) -> list[Gpu]:
        first = {gpu.device: gpu.busy_s for gpu in self.samples[0].gpus}
        return [
            Gpu(
                f"{self.last.host} GPU {gpu.device}",
                (gpu.busy_s - first[gpu.device]) / self.seconds,
                max(g.memory for sample in self.samples for g in sample.gpus if g.device == gpu.device)
                / gpu.memory_total,
            )
            for gpu in self.last.gpus
            if self.seconds and gpu.device in first
        ]


class Profile:
    """Of a job's attempts, the one that ran longest. `download_s` is what its channels took."""

    def __init__(self, samples: Sequence[Sample], download_s: Callable[[int], float] = lambda _: 0) -> None:
        lengths = {sample.attempt: sample.at - sample.started_at for sample in samples}
        self.attempt = max(reversed(lengths), key=lengths.__getitem__, default=1)
        self.run_s = lengths.get(self.attempt, 0)
        self.download_s = download_s(self.attempt)
        self.by_host: dict[str, list[Sample]] = {}
        for sample in sorted(samples, key=lambda sample: (len(sample.host), sample.host)):
            if sample.attempt == self.attempt:
                self.by_host.setdefault(sample.host, []).append(sample)
        self.windows = list(map(Window, self.by_host.values()))
        self.gpus = [gpu for window in self.windows for gpu in window.gpus()]
        self.ranks = [
            Rank(usage.rank, last.host, usage.steps, usage.steps.began_at - last.started_at)
            for *_, last in self.by_host.values()
            for usage in last.processes
            if usage.steps and usage.rank is not None and usage.steps.wall_s > 0
        ]

    @property
    def training_s(self) -> float:
        """Where no steps were seen, all of the run."""
        return max((rank.steps.wall_s for rank in self.ranks), default=self.run_s)

    @property
    def pipes(self) -> dict[str, PipeUsage]:
        """Of each channel, the host where it was starved longest."""
        found = [pair for *_, last in self.by_host.values() for pair in last.pipes.items() if pair[1].open_s]
        return dict(sorted(found, key=lambda pair: pair[1].starved_s))

    @property
    def input_cpu_share(self) -> float | None:
        total = sum(rank.steps.cpu_s for rank in self.ranks)
        return sum(rank.steps.input_cpu_s for rank in self.ranks) / total if total else None

    def step_parts(self) -> dict[str, float]:
        """The seconds of a mean step, by the names of `Steps`."""
        names = ("compute_s", "input_s", "communicate_s", "save_s", "between_s")
        return {name: fmean(getattr(rank.steps, name) / rank.steps.count for rank in self.ranks) for name in names}

    def mean(self, value: Callable[[Steps], float]) -> float:
        return fmean(value(rank.steps) for rank in self.ranks)
