"""The routes of `trainshed ui`. Each reads the store afresh, on a thread of its own."""

from collections import Counter
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from trainshed.client import api
from trainshed.client.redacted import redacted_record
from trainshed.core.errors import InputError, JobNotFoundError, TrainshedError, explain
from trainshed.core.status import Phase, Status
from trainshed.store.database import open_store
from trainshed.store.records import JobRecord
from trainshed.supervisor.runs.liveness import settled
from trainshed.system import paths
from trainshed.ui import chart_routes, comparison, log_routes
from trainshed.ui.guard import Guard
from trainshed.ui.renderer import STATIC, chart_library
from trainshed.ui.routing import chosen_names, html_response, number_parameter, opened_jobs

_PAGE_LENGTH = 50
_CACHED_FOR_A_DAY = {"Cache-Control": "max-age=86400"}


def make_app(token: str, *, has_invitation: bool = False) -> ASGIApp:
    """The page as an ASGI application, behind its `Guard`."""
    routes = [
        Route("/", _jobs),
        Route("/compare", _compare),
        Route("/jobs/{name}", _overview),
        Route("/jobs/{name}/profile", _profile),
        Route("/jobs/{name}/stop", _stop, methods=["POST"]),
        Route("/jobs/{name}/artifacts/{kind}.tar.gz", _artifact),
        *log_routes.ROUTES,
        *chart_routes.ROUTES,
        Route("/static/plotly.js", lambda _: FileResponse(chart_library(), headers=_CACHED_FOR_A_DAY)),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    handlers: dict[Any, Any] = dict.fromkeys((TrainshedError, OSError, 404), _error)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token, has_invitation=has_invitation)


def _error(_: Request, error: Exception) -> Response:
    """The page for one of Trainshed's errors, or for an address that has no route."""
    if not isinstance(error, TrainshedError | OSError):
        return html_response("error.html", 404, message="There is no such page.")
    if isinstance(error, JobNotFoundError):
        status = 404
    elif isinstance(error, InputError):
        status = 400
    else:
        status = 500
    return html_response("error.html", status, message=explain(error))


def _jobs(request: Request) -> Response:
    """One page of the list of jobs, narrowed by a search and a status."""
    query = request.query_params.get("q", "").strip()
    status = request.query_params.get("status", "")
    home = paths.home()
    with open_store(home) as store:
        # A job whose supervisor has died is given its verdict first, so that it is counted and listed rightly.
        for record in store.jobs.unended():
            settled(record, store, home)
        counts = Counter[Status]()
        for phase, count in store.jobs.counts().items():
            counts[phase.status] += count
        phases = [phase for phase in Phase if status in ("", phase.status)]
        found = store.jobs.search(query, phases, number_parameter(request, "before"), _PAGE_LENGTH + 1)
        rows = [(redacted_record(record), store.metrics.latest(record)) for record in found[:_PAGE_LENGTH]]
    has_older = len(found) > _PAGE_LENGTH
    older = found[_PAGE_LENGTH - 1].id if has_older else None
    shown = {known: counts[known] for known in Status if counts[known]}
    return html_response("jobs.html", rows=rows, counts=shown, query=query, status=status, older=older)


def _overview(request: Request) -> Response:
    with opened_jobs(request.path_params["name"]) as (store, (job,)):
        metrics = store.metrics.latest(job)
        doing = store.runs.latest_message(job.id)
        damage = store.jobs.damage(job)
    sizes = {kind: path.stat().st_size for kind, path in _archives(job).items()}
    report = api.get_job(job.name).report()
    return html_response(
        "overview.html", job=job, metrics=metrics, doing=doing, sizes=sizes, damage=damage, report=report
    )


def _archives(job: JobRecord) -> dict[str, Path]:
    """The job's archives that can be downloaded. A model may be an earlier attempt's; the output is the latest's."""
    archives = {"model": job.facts.archives.get("model"), "output": job.facts.latest_archive("output")}
    return {kind: Path(each.path) for kind, each in archives.items() if each and Path(each.path).is_file()}


def _profile(request: Request) -> Response:
    job = api.get_job(request.path_params["name"])
    return html_response("profile.html", job=job.record, report=job.report())


def _stop(request: Request) -> Response:
    """Ask a job to stop. Asked again, it ends at once."""
    job = api.get_job(request.path_params["name"])
    job.stop(now=job.status is Status.STOPPING)
    return RedirectResponse(f"/jobs/{job.name}", 303)


def _artifact(request: Request) -> Response:
    job = api.get_job(request.path_params["name"])
    kind = request.path_params["kind"]
    path = _archives(job.record).get(kind)
    if not path:
        raise JobNotFoundError(f"{job.name} has no {kind}.tar.gz.")
    return FileResponse(path, media_type="application/gzip", filename=f"{job.name}-{kind}.tar.gz")


def _compare(request: Request) -> Response:
    with opened_jobs(*chosen_names(request)) as (store, jobs):
        return html_response("compare.html", jobs=jobs, tables=comparison.tables(store, jobs))
