"""Which running trials to give up: by SageMaker's median rule, or by Hyperband."""

import math
import statistics
import time
from collections.abc import Mapping

from trainshed.core.status import Status
from trainshed.store.database import Store
from trainshed.store.records import JobRecord, MetricPoint
from trainshed.tuning.hyperband import Hyperband
from trainshed.tuning.search import Search
from trainshed.tuning.trials import Trial

_MEDIAN_EVERY_S = 2
_HYPERBAND_EVERY_S = 0.5
_PEERS_TO_COMPARE = 3


class EarlyStopper:
    """Compares the running trials with the others, if the search asks for that."""

    def __init__(self, search: Search, store: Store) -> None:
        self._search = search
        self._store = store
        self._hyperband = Hyperband(search) if search.strategy == "hyperband" else None
        self._completed: list[list[float]] = []  # the losses of each completed trial
        self._compared_at = 0.0
        self.is_on = bool(self._hyperband) or search.early_stopping

    def learn_from(self, trial: Trial, job: JobRecord | None) -> None:
        """Take in a trial that has ended."""
        if self._hyperband:
            self._hyperband.record(trial.index, self._epochs(job))
        elif trial.status is Status.COMPLETED:
            self._completed.append(self._losses(job))

    def is_due(self) -> bool:
        """Whether it is time to ask for the `laggards`."""
        waited_s = time.time() - self._compared_at
        if self._hyperband:
            return waited_s >= _HYPERBAND_EVERY_S
        return len(self._completed) >= _PEERS_TO_COMPARE and waited_s >= _MEDIAN_EVERY_S

    def laggards(self, running: Mapping[int, JobRecord | None]) -> list[int]:
        """The numbers of the running trials that are to be stopped."""
        self._compared_at = time.time()
        if not self._hyperband:
            return [number for number, job in running.items() if lags(self._losses(job), self._completed)]
        curves = {number: self._epochs(job) for number, job in running.items()}
        for number, curve in curves.items():
            self._hyperband.record(number, curve)
        return [number for number, curve in curves.items() if self._hyperband.gives_up(number, curve)]

    def _losses(self, job: JobRecord | None) -> list[float]:
        """The finite losses that a trial has printed so far."""
        return [self._search.loss(point.value) for point in self._points(job) if math.isfinite(point.value)]

    def _epochs(self, job: JobRecord | None) -> list[float]:
        """One loss for each epoch so far: those of the first rank that printed any. A NaN is the worst of all."""
        points = self._points(job)
        values = [point.value for point in points if point.rank == points[0].rank]
        return [self._search.loss(value) if math.isfinite(value) else math.inf for value in values]

    def _points(self, job: JobRecord | None) -> list[MetricPoint]:
        return self._store.metrics.series(job.id, self._search.objective) if job else []


def lags(curve: list[float], completed: list[list[float]]) -> bool:
    """SageMaker's median rule: whether the latest loss is above the median of the others' means up to that point."""
    means = [statistics.fmean(other[: len(curve)]) for other in completed if len(other) > len(curve) > 0]
    return len(means) >= _PEERS_TO_COMPARE and curve[-1] > statistics.median(means)
