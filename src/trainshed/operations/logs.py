"""CloudWatch Logs' reads of the logs of jobs and endpoints."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from trainshed.client import api
from trainshed.core import contract
from trainshed.core.errors import JobNotFoundError
from trainshed.operations import documents, endpoint_runner
from trainshed.operations.log_events import Event, Events, events_of
from trainshed.operations.refusals import ApiError, Document, unsupported
from trainshed.store.records import JobRecord
from trainshed.system import paths
from trainshed.system.paths import JobPaths

_JOBS = "/aws/sagemaker/TrainingJobs"
_NEVER = 2**62


class _Log(NamedTuple):
    path: Path
    created_at: float
    streams: dict[str, str]  # the host of each
    has_ended: bool

    @property
    def changed_at(self) -> float:
        try:
            return self.path.stat().st_mtime
        except OSError:  # its job is being removed, or is damaged; the others are still listed
            return self.created_at

    def events(self) -> Events:
        events = events_of(self.path, self.created_at, next(iter(self.streams.values())))
        try:
            events.catch_up(has_ended=self.has_ended)
        except FileNotFoundError:
            raise ApiError("ResourceNotFoundException", f"The log {self.path} is missing.") from None
        return events


class Logs:
    def describe_log_streams(self, request: Document) -> Document:
        prefix = request.get("logStreamNamePrefix", "")
        found = [(name, log) for log in _logs(request, prefix) for name in log.streams if name.startswith(prefix)]
        by_time = request.get("orderBy") == "LastEventTime"
        found.sort(
            key=lambda pair: (pair[1].changed_at if by_time else 0, pair[0]),
            reverse=request.get("descending", False),
        )
        end = (start := _token(request, "n")) + request.get("limit", 50)
        rows = [{"logStreamName": name, "creationTime": int(log.created_at * 1000)} for name, log in found[start:end]]
        return {"logStreams": rows, "nextToken": f"n/{end}" if end < len(found) else None}

    def get_log_events(self, request: Document) -> Document:
        name, token = request["logStreamName"], request.get("nextToken", "")
        if not (log := next((log for log in _logs(request, name) if name in log.streams), None)):
            raise ApiError("ResourceNotFoundException", "The specified log stream does not exist.")
        backwards = token.startswith("b") if token else not request.get("startFromHead")
        edge = _token(request, "[bf]") if token else _NEVER * backwards
        events = log.events().page(
            [log.streams[name]], _times(request), edge, request.get("limit", 10_000), backwards=backwards
        )
        if events:
            before, after = events[0].number, events[-1].number
        else:  # the token that was given comes back, which is how a client knows the end
            before, after = (edge, max(0, edge - 1) if token else 0) if backwards else (edge + 1, edge)
        return {
            "events": list(map(_event, events)),
            "nextForwardToken": f"f/{after}",
            "nextBackwardToken": f"b/{before}",
        }

    def filter_log_events(self, request: Document) -> Document:
        names, prefix = request.get("logStreamNames"), request.get("logStreamNamePrefix", "")
        logs = _logs(request, names[0] if names else prefix)
        if len(logs) > 1 or (names and not all(name in log.streams for log in logs for name in names)):
            raise unsupported(
                "FilterLogEvents over more than one job", "Begin logStreamNamePrefix with the job's name and /."
            )
        if not logs:
            return {"events": []}
        streams = {
            host: name
            for name, host in logs[0].streams.items()
            if name.startswith(prefix) and name in (names or [name])
        }
        events = (
            logs[0]
            .events()
            .page(
                list(streams),
                _times(request),
                _token(request, "f"),
                request.get("limit", 10_000),
                backwards=False,
                holding=_terms(request),
            )
        )
        rows = [
            _event(event) | {"logStreamName": streams[event.host], "eventId": str(event.number)} for event in events
        ]
        return {"events": rows, "nextToken": f"f/{events[-1].number}" if events else None}


def _logs(request: Document, prefix: str) -> list[_Log]:
    """Those whose streams may begin so."""
    group = request.get("logGroupName") or request.get("logGroupIdentifier", "").rpartition("log-group:")[2]
    if group == _JOBS:
        name, is_whole, _ = prefix.partition("/")
        try:
            records = [api.get_job(name).record] if is_whole else api.list_records()
            return [_job_log(record) for record in records if record.name.startswith(name)]
        except JobNotFoundError:
            return []
    if match := re.fullmatch(r"/aws/sagemaker/Endpoints/([A-Za-z0-9-]{1,63})", group):
        endpoint, host = documents.load("endpoint", match[1]), endpoint_runner.HOST
        if endpoint and (path := endpoint_runner.log_of(match[1])).exists():
            stream = f"{endpoint['ProductionVariants'][0]['VariantName']}/{host}"
            return [_Log(path, endpoint["CreationTime"], {stream: host}, has_ended=False)]
    raise ApiError("ResourceNotFoundException", "The specified log group does not exist.")


def _job_log(job: JobRecord) -> _Log:
    streams = {f"{job.name}/{host}-{int(job.created_at)}": host for host in contract.host_names(job.spec.hosts)}
    return _Log(JobPaths.of(paths.home(), job.name).log, job.created_at, streams, job.phase.status.ended)


def _token(request: Document, kind: str) -> int:
    if not (match := re.fullmatch(rf"{kind}/([0-9]{{1,19}})|", request.get("nextToken", ""))):
        raise ApiError("InvalidParameterException", "The specified nextToken is invalid.")
    return min(int(match[1] or 0), _NEVER)


def _times(request: Document) -> tuple[int, int]:
    return min(request.get("startTime", 0), _NEVER), min(request.get("endTime", _NEVER), _NEVER)


def _terms(request: Document) -> list[str]:
    pattern = request.get("filterPattern", "")
    if not re.fullmatch(r'\s*((?:"[^"\\]*"|\w[\w.:=/-]*)(\s+|$))*', pattern):
        raise unsupported("A filterPattern of more than words and quoted phrases")
    return shlex.split(pattern)


def _event(event: Event) -> Document:
    return {"timestamp": event.at_ms, "ingestionTime": event.at_ms, "message": event.text}
