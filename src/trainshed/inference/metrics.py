"""What /metrics shows to Prometheus.

The figures are kept in plain numbers, since the library's own counters take a lock and several calls for each request.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from trainshed.inference.chain import Chain
from trainshed.inference.worker import Answer

_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_TIME_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """The figures of one endpoint."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._statuses: Counter[int] = Counter()
        self._seconds = _Histogram(_TIME_BUCKETS_S)
        self._batches = _Histogram(_BATCH_BUCKETS)
        for pool in chain.pools:
            pool.on_group = self._batches.add

    def note(self, status: int, seconds: float) -> None:
        """Count one request to the model."""
        self._statuses[status] += 1
        self._seconds.add(seconds)

    def answer(self) -> Answer:
        """The answer to GET /metrics."""
        registry = prometheus.CollectorRegistry()
        registry.register(self)
        return Answer(200, prometheus.CONTENT_TYPE_LATEST, prometheus.generate_latest(registry))

    def collect(self) -> Iterator[Metric]:
        """The figures, as Prometheus' library asks for them."""
        requests = CounterMetricFamily("trainshed_requests", "Requests to the model", labels=["status"])
        for status, count in self._statuses.items():
            requests.add_metric([str(status)], count)
        yield requests
        yield self._seconds.as_metric("trainshed_request_seconds", "From arrival to answer")
        yield self._batches.as_metric("trainshed_batch_requests", "Taken by a worker at once")
        workers = sum(len(pool.loaded) for pool in self._chain.pools)
        restarts = sum(pool.restarts for pool in self._chain.pools)
        yield GaugeMetricFamily("trainshed_queued_requests", "Waiting for a worker", self._chain.waiting)
        yield GaugeMetricFamily("trainshed_workers", "With the model loaded", workers)
        yield GaugeMetricFamily("trainshed_worker_restarts", "Since the start", restarts)


class _Histogram:
    """How many values were at most each of some limits, and their sum."""

    def __init__(self, limits: Sequence[float]) -> None:
        self._limits = limits
        self._counts = [0] * (len(limits) + 1)  # the last is of the values above all limits
        self._sum = 0.0

    def add(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._limits, value)] += 1
        self._sum += value

    def as_metric(self, name: str, description: str) -> Metric:
        labels = [*(str(float(limit)) for limit in self._limits), "+Inf"]
        buckets = list(zip(labels, itertools.accumulate(self._counts), strict=True))
        return HistogramMetricFamily(name, description, buckets, self._sum)
