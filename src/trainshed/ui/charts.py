"""Charts as plain data, which `static/charts.js` draws."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypedDict

from trainshed.core.samples import Sample, Usage
from trainshed.profiler import series
from trainshed.profiler.profile import Profile
from trainshed.store.database import Store
from trainshed.store.records import JobRecord

_MOST_POINTS = 2000
_MOST_SAMPLES = 400
_MOST_LINES = 8


class Curve(TypedDict):
    name: str
    x: list[float]
    y: list[float | None]


class Chart(TypedDict):
    title: str
    x_title: str
    unit: str | None  # None if its axis need not start at 0
    curves: list[Curve]


class _Gauge(NamedTuple):
    title: str
    unit: str
    read: Callable[[Sample], dict[str, float]]  # by the curve's name
    is_total: bool = True  # so that its rate is drawn
    is_of_machine: bool = False  # which simulated hosts share


def metric_curves(store: Store, job: JobRecord, name: str) -> list[Curve]:
    """One for each rank that has printed it."""
    outline = store.metrics.outline(job.id, name, _MOST_POINTS)
    ranks = defaultdict(list)
    for number, point in outline:
        ranks[point.rank].append((number, point.value))
    if len(ranks) == 1:
        return [_curve(name, *ranks.values())]
    numbered = ((rank, enumerate((value for _, value in ranks[rank]), 1)) for rank in sorted(ranks)[:_MOST_LINES])
    return [_curve(f"rank {rank}", points) for rank, points in numbered]


def metric_charts(store: Store, jobs: Sequence[JobRecord]) -> list[Chart]:
    """Of several jobs, each is one curve. A lone value makes no chart."""
    charts = []
    for name in dict.fromkeys(name for job in jobs for name in job.spec.metrics):
        by_job = [(job, metric_curves(store, job, name) or [_curve(name, [])]) for job in jobs]
        curves = by_job[0][1] if len(jobs) == 1 else [own[0] | {"name": job.name} for job, own in by_job]
        if any(len(curve["x"]) > 1 for curve in curves):
            charts.append(Chart(title=name, x_title="value number", unit=None, curves=curves))
    return charts


def resource_charts(profile: Profile, job: JobRecord) -> list[Chart]:
    hosts = [series.thinned(samples, _MOST_SAMPLES) for samples in list(profile.by_host.values())[:_MOST_LINES]]
    scale, unit = (
        (1, "seconds") if profile.run_s < 600 else (60, "minutes") if profile.run_s < 36000 else (3600, "hours")
    )
    charts = []
    for gauge in _GAUGES:
        points, drawn = defaultdict(list), hosts[:1] if gauge.is_of_machine and job.spec.engine == "local" else hosts
        for before, sample in (pair for samples in drawn for pair in pairwise(samples)):
            earlier, seconds = gauge.read(before), sample.at - before.at
            for name, value in gauge.read(sample).items():
                if seconds > 0.5 and name in earlier and any(usage.memory for usage in sample.processes):
                    shown = max(0, value - earlier[name]) / seconds if gauge.is_total else value
                    points[name].append((round((sample.at - sample.started_at) / scale, 2), round(shown, 3)))
        curves = [_curve(name, pairs) for name, pairs in points.items()][: 2 * _MOST_LINES]
        if any(any(curve["y"]) for curve in curves):
            charts.append(Chart(title=gauge.title, x_title=unit, unit=gauge.unit, curves=curves))
    return charts


def _curve(name: str, points: Iterable[tuple[float, float]]) -> Curve:
    pairs = list(points)
    return Curve(name=name, x=[x for x, _ in pairs], y=[y if math.isfinite(y) else None for _, y in pairs])


def _of_processes(value: Callable[[Usage], float]) -> Callable[[Sample], dict[str, float]]:
    return lambda sample: {usage.role or f"rank {usage.rank}": value(usage) for usage in sample.processes}


def _machine_gauge(title: str, unit: str, divisor: float, fields: dict[str, str]) -> _Gauge:
    def read(sample: Sample) -> dict[str, float]:
        return {f"{sample.host} {name}": getattr(sample.machine, field) / divisor for name, field in fields.items()}

    return _Gauge(title, unit, read, is_of_machine=True)


def _step_counts(sample: Sample) -> dict[str, float]:
    """A probe's count is a few steps old, which would make a steady rate look ragged."""
    return {
        f"rank {usage.rank}": steps.count + min(sample.at - steps.ended_at, 0.3) * steps.count / steps.wall_s
        for usage in sample.processes
        if (steps := usage.steps) and steps.wall_s
    }


def _of_pipes(sample: Sample) -> dict[str, float]:
    states = ((name, {"starved": pipe.starved_s, "blocked": pipe.blocked_s}) for name, pipe in sample.pipes.items())
    return {f"{sample.host} {name} {state}": 100 * s for name, both in states for state, s in both.items()}


_GAUGES = (
    _Gauge("Steps", "a second", _step_counts),
    _Gauge("CPU", "cores", _of_processes(lambda usage: usage.cpu_s)),
    _Gauge("Waiting for a core", "threads", _of_processes(lambda usage: usage.queued_s)),
    _Gauge("Memory", "MB", _of_processes(lambda usage: usage.memory / 1e6), is_total=False),
    _Gauge("GPU", "% busy", lambda s: {f"{s.host} GPU {gpu.device}": 100 * gpu.busy_s for gpu in s.gpus}),
    _Gauge("GPU memory", "MB", lambda s: {f"{s.host} GPU {g.device}": g.memory / 1e6 for g in s.gpus}, is_total=False),
    _Gauge("Pipe channels", "% of the time", _of_pipes),
    _machine_gauge("The machine's CPU", "cores", 1, {"busy": "busy_s", "I/O wait": "io_wait_s"}),
    _machine_gauge("The machine's disks", "MB a second", 1e6, {"read": "read_bytes", "written": "written_bytes"}),
    _machine_gauge("Network", "MB a second", 1e6, {"received": "received_bytes", "sent": "sent_bytes"}),
)
