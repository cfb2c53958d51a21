"""CloudWatch's statistics of a job's metrics, which `TrainingJobAnalytics` reads."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable

from trainshed.operations.context import Context
from trainshed.operations.refusals import Document, allow_only, unsupported

_NAMESPACE = "/aws/sagemaker/TrainingJobs"
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "Average": statistics.fmean,
    "Sum": math.fsum,
    "Minimum": min,
    "Maximum": max,
    "SampleCount": len,
}


def get_metric_statistics(context: Context, request: Document) -> Document:
    allow_only(request, ["Namespace", "MetricName", "Dimensions", "StartTime", "EndTime", "Period", "Statistics"])
    dimensions = {each["Name"]: each["Value"] for each in request.get("Dimensions", [])}
    if request["Namespace"] != _NAMESPACE or list(dimensions) != ["TrainingJobName"]:
        raise unsupported(f"A metric other than those in {_NAMESPACE} by TrainingJobName")
    job = context.store.jobs.find(dimensions["TrainingJobName"])
    name = request["MetricName"]
    points = context.store.metrics.series(job.id, name) if job and name in job.spec.metrics else []
    period = request["Period"]
    step = min(period, 60)
    start = request["StartTime"] // step * step  # rounded down, as CloudWatch does
    periods = defaultdict(list)
    for point in points:
        if start <= point.at < request["EndTime"] and math.isfinite(point.value):
            periods[start + (point.at - start) // period * period].append(point.value)
    wanted = request.get("Statistics", [])
    rows = [
        {"Timestamp": at, "Unit": "None"} | {name: _STATISTICS[name](values) for name in wanted}
        for at, values in periods.items()
    ]
    return {"Label": request["MetricName"], "Datapoints": rows}
