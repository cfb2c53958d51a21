"""One attempt's samples, reduced to what the rules and the report ask about."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from trainshed.core.samples import PipeUsage, Sample, Steps, Usage


class Rank(NamedTuple):
    """A rank whose training steps were seen."""

    number: int
    host: str
    steps: Steps
    start_up_s: float  # from the script's start until its warm-up had ended


class Gpu(NamedTuple):
    """How much of a GPU was used while its host trained."""

    name: str
    busy: float  # a share of the time
    memory: float  # a share of all that it has, at the peak


class Window:
    """A host's samples from the time in which it trained; without steps, those in which its processes lived."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = _while_training(samples)
        self.last = self.samples[-1]
        self.seconds = self.last.at - self.samples[0].at

    def process_rate(self, total: Callable[[Usage], float]) -> float:
        """By how much a running total grew each second, over all of the host's processes."""
        if not self.seconds:
            return 0
        at_start = sum(map(total, self.samples[0].processes))
        at_end = sum(map(total, self.last.processes))
        return (at_end - at_start) / self.seconds

    def gpus(self) -> list[Gpu]:
        """The GPUs that were read from the window's start to its end."""
        if not self.seconds:
            return []
        busy_at_start = {gpu.device: gpu.busy_s for gpu in self.samples[0].gpus}
        found = []
        for gpu in self.last.gpus:
            if gpu.device in busy_at_start:
                busy = (gpu.busy_s - busy_at_start[gpu.device]) / self.seconds
                peak = max(each.memory for sample in self.samples for each in sample.gpus if each.device == gpu.device)
                found.append(Gpu(f"{self.last.host} GPU {gpu.device}", busy, peak / gpu.memory_total))
        return found


def _while_training(samples: Sequence[Sample]) -> list[Sample]:
    """The samples of a `Window`. There is always at least one."""
    alive = [sample for sample in samples if any(usage.memory for usage in sample.processes)] or list(samples)
    all_steps = [usage.steps for usage in samples[-1].processes if usage.steps]
    if not all_steps:
        return alive
    began_at = max(steps.began_at for steps in all_steps)
    ended_at = min(steps.ended_at for steps in all_steps)
    training = [sample for sample in alive if began_at <= sample.at <= ended_at]
    return training if len(training) > 1 else alive[-1:]


class Profile:
    """The samples of the job's attempt that ran longest.

    `download_s` gives the time that an attempt's channels took, from the attempt's number.
    """

    def __init__(self, samples: Sequence[Sample], download_s: Callable[[int], float] = lambda _: 0) -> None:
        run_times = {sample.attempt: sample.at - sample.started_at for sample in samples}
        self.attempt = max(reversed(run_times), key=lambda attempt: run_times[attempt], default=1)
        self.run_s = run_times.get(self.attempt, 0)
        self.download_s = download_s(self.attempt)

        self.by_host: dict[str, list[Sample]] = {}
        for sample in sorted(samples, key=lambda sample: (len(sample.host), sample.host)):  # algo-2 before algo-10
            if sample.attempt == self.attempt:
                self.by_host.setdefault(sample.host, []).append(sample)
        self._last_samples = [of_host[-1] for of_host in self.by_host.values()]

        self.windows = [Window(of_host) for of_host in self.by_host.values()]
        self.gpus = [gpu for window in self.windows for gpu in window.gpus()]
        self.ranks = [
            Rank(usage.rank, last.host, usage.steps, start_up_s=usage.steps.began_at - last.started_at)
            for last in self._last_samples
            for usage in last.processes
            if usage.steps and usage.rank is not None and usage.steps.wall_s > 0
        ]

    @property
    def training_s(self) -> float:
        """The longest time that a rank spent in its steps; where no steps were seen, all of the run."""
        return max((rank.steps.wall_s for rank in self.ranks), default=self.run_s)

    @property
    def pipes(self) -> dict[str, PipeUsage]:
        """Each Pipe channel's usage on the host where it was starved longest."""
        opened = [(name, pipe) for last in self._last_samples for name, pipe in last.pipes.items() if pipe.open_s]
        return dict(sorted(opened, key=lambda pair: pair[1].starved_s))  # of one name, the last is kept

    @property
    def input_cpu_share(self) -> float | None:
        """The share of the steps' CPU time that went into their input, or None if none was measured."""
        total = sum(rank.steps.cpu_s for rank in self.ranks)
        return sum(rank.steps.input_cpu_s for rank in self.ranks) / total if total else None

    def step_parts(self) -> dict[str, float]:
        """The seconds of a mean step, by the names of `Steps`."""
        names = ("compute_s", "input_s", "communicate_s", "save_s", "between_s")
        return {name: fmean(getattr(rank.steps, name) / rank.steps.count for rank in self.ranks) for name in names}

    def mean(self, value: Callable[[Steps], float]) -> float:
        """The mean of a value over the ranks."""
        return fmean(value(rank.steps) for rank in self.ranks)
