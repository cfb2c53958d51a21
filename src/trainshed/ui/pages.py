"""The routes of `trainshed ui`. Each reads the store afresh, on a thread of its own."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from trainshed.client import api
from trainshed.client.redacted import redacted_record
from trainshed.core.errors import InputError, JobNotFoundError, TrainshedError, explain
from trainshed.core.status import Phase, Status
from trainshed.store import log_pages
from trainshed.store.database import Store, open_store
from trainshed.store.records import JobRecord
from trainshed.supervisor.managed.liveness import settled
from trainshed.system import paths
from trainshed.ui import charts, comparison
from trainshed.ui.guard import Guard
from trainshed.ui.rendering import STATIC, chart_library, render

_PAGE_LENGTH = 50
_MOST_COMPARED = 8


def make_app(token: str, *, has_invitation: bool = False) -> ASGIApp:
    """The page as an ASGI application, behind its `Guard`."""
    routes = [
        Route("/", _jobs),
        Route("/compare", _compare),
        Route("/jobs/{name}", _overview),
        Route("/jobs/{name}/log", _log),
        Route("/jobs/{name}/profile", _profile),
        Route("/jobs/{name}/stop", _stop, methods=["POST"]),
        Route("/jobs/{name}/artifacts/{kind}.tar.gz", _artifact),
        Route("/data/metrics", _metric_charts),
        Route("/data/{name}/resources", _resource_charts),
        Route("/data/{name}/log", _log_lines),
        Route("/static/plotly.js", lambda _: FileResponse(chart_library(), headers={"Cache-Control": "max-age=86400"})),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    handlers: dict[Any, Any] = dict.fromkeys((TrainshedError, OSError, 404), _error)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token, has_invitation=has_invitation)


def _page(template: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(render(template, **values), status)


def _data(value: object) -> Response:
    return Response(json.dumps(value), media_type="application/json")


def _error(_: Request, error: Exception) -> Response:
    if not isinstance(error, TrainshedError | OSError):
        return _page("error.html", 404, message="There is no such page.")
    status = 404 if isinstance(error, JobNotFoundError) else 400 if isinstance(error, InputError) else 500
    return _page("error.html", status, message=explain(error))


def _number(request: Request, name: str) -> int | None:
    if (text := request.query_params.get(name, "")) and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"{name} must be a whole number.")
    return int(text) if text else None


@contextmanager
def _opened(*names: str) -> Iterator[tuple[Store, list[JobRecord]]]:
    with open_store(home := paths.home()) as store:
        yield store, [settled(store.jobs.get(name), store, home) for name in names]


def _jobs(request: Request) -> Response:
    query, status = request.query_params.get("q", "").strip(), request.query_params.get("status", "")
    with open_store(home := paths.home()) as store:
        for record in store.jobs.unended():
            settled(record, store, home)
        counts = Counter[Status]()
        for phase, count in store.jobs.counts().items():
            counts[phase.status] += count
        phases = [phase for phase in Phase if status in ("", phase.status)]
        found = store.jobs.search(query, phases, _number(request, "before"), _PAGE_LENGTH + 1)
        rows = [(redacted_record(record), store.metrics.latest(record)) for record in found[:_PAGE_LENGTH]]
    older = rows[-1][0].id if len(found) > _PAGE_LENGTH else None
    shown = {known: counts[known] for known in Status if counts[known]}
    return _page("jobs.html", rows=rows, counts=shown, query=query, status=status, older=older)


def _overview(request: Request) -> Response:
    with _opened(request.path_params["name"]) as (store, (job,)):
        metrics, doing = store.metrics.latest(job), store.runs.latest_message(job.id)
        damage = store.jobs.damage(job)
    archives = {kind: Path(path) for kind in ("model", "output") if (path := getattr(job.facts, kind))}
    sizes = {kind: path.stat().st_size for kind, path in archives.items() if path.exists()}
    report = api.get_job(job.name).report()
    return _page("overview.html", job=job, metrics=metrics, doing=doing, sizes=sizes, damage=damage, report=report)


def _log(request: Request) -> Response:
    return _page("log.html", job=api.get_job(request.path_params["name"]).record)


def _profile(request: Request) -> Response:
    job = api.get_job(request.path_params["name"])
    return _page("profile.html", job=job.record, report=job.report())


def _stop(request: Request) -> Response:
    job = api.get_job(request.path_params["name"])
    job.stop(now=job.status is Status.STOPPING)
    return RedirectResponse(f"/jobs/{job.name}", 303)


def _artifact(request: Request) -> Response:
    job, kind = api.get_job(request.path_params["name"]), request.path_params["kind"]
    if not ((path := {"model": job.model_path, "output": job.output_path}.get(kind)) and path.is_file()):
        raise JobNotFoundError(f"{job.name} has no {kind}.tar.gz.")
    return FileResponse(path, media_type="application/gzip", filename=f"{job.name}-{kind}.tar.gz")


def _chosen(request: Request) -> list[str]:
    if not 0 < len(names := list(dict.fromkeys(request.query_params.getlist("job")))) <= _MOST_COMPARED:
        raise InputError(f"Choose from 1 to {_MOST_COMPARED} jobs.")
    return names


def _compare(request: Request) -> Response:
    with _opened(*_chosen(request)) as (store, jobs):
        return _page("compare.html", jobs=jobs, tables=comparison.tables(store, jobs))


def _metric_charts(request: Request) -> Response:
    with _opened(*_chosen(request)) as (store, jobs):
        return _data(charts.metric_charts(store, jobs))


def _resource_charts(request: Request) -> Response:
    job = api.get_job(request.path_params["name"])
    return _data(charts.resource_charts(job.report().profile, job.record))


def _log_lines(request: Request) -> Response:
    before, after, query = _number(request, "before"), _number(request, "after"), request.query_params.get("q", "")
    page = log_pages.page(api.get_job(request.path_params["name"]).paths.log, before=before, after=after, query=query)
    return _data(page._asdict())
