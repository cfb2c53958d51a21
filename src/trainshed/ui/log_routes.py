"""The routes of a job's log."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trainshed.client import api
from trainshed.core.errors import InputError
from trainshed.core.sagemaker import host_names
from trainshed.core.text import some_of
from trainshed.planning import strategies
from trainshed.store import log_pages
from trainshed.store.records import JobRecord
from trainshed.ui.routing import html_response, json_response, number_parameter


def _log(request: Request) -> Response:
    job = api.get_job(request.path_params["name"]).record
    _chosen_source(request, job)  # so that a wrong one is refused here, with the reason
    return html_response("log.html", job=job, hosts=host_names(job.spec.hosts), ranks=_planned_ranks(job))


def _log_lines(request: Request) -> Response:
    before = number_parameter(request, "before")
    after = number_parameter(request, "after")
    query = request.query_params.get("q", "")
    job = api.get_job(request.path_params["name"])
    host, rank = _chosen_source(request, job.record)
    page = log_pages.page(job.paths.log, before=before, after=after, query=query, host=host, rank=rank)
    return json_response(page._asdict())


def _chosen_source(request: Request, job: JobRecord) -> tuple[str | None, int | None]:
    """The host and the rank that the address narrows the log to, each None if it names none."""
    host = request.query_params.get("host") or None
    hosts = host_names(job.spec.hosts)
    if host and host not in hosts:
        raise InputError(f'{job.name} has no host "{host}". It has {some_of(hosts)}.')
    return host, number_parameter(request, "rank")


def _planned_ranks(job: JobRecord) -> int:
    """How many ranks the job was known to have when it was submitted. The page adds any others that it meets."""
    if strategies.of(job.spec).runs_script_once:
        return 1
    return job.spec.hosts * strategies.processes_per_host(job.spec, job.resolution.gpus_per_host)


ROUTES = [Route("/jobs/{name}/log", _log), Route("/data/{name}/log", _log_lines)]
