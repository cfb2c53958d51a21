"""The routes of a job's log."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trainshed.client import api
from trainshed.store import log_pages
from trainshed.ui.routing import html_response, json_response, number_parameter


def _log(request: Request) -> Response:
    return html_response("log.html", job=api.get_job(request.path_params["name"]).record)


def _log_lines(request: Request) -> Response:
    before = number_parameter(request, "before")
    after = number_parameter(request, "after")
    job = api.get_job(request.path_params["name"])
    page = log_pages.page(job.paths.log, before=before, after=after, query=request.query_params.get("q", ""))
    return json_response(page._asdict())


ROUTES = [Route("/jobs/{name}/log", _log), Route("/data/{name}/log", _log_lines)]
