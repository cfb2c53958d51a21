"""The routes from which the charts get their points."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trainshed.client import api
from trainshed.ui import charts
from trainshed.ui.routing import chosen_names, json_response, opened_jobs


def _metric_charts(request: Request) -> Response:
    with opened_jobs(*chosen_names(request)) as (store, jobs):
        return json_response(charts.metric_charts(store, jobs))


def _resource_charts(request: Request) -> Response:
    job = api.get_job(request.path_params["name"])
    return json_response(charts.resource_charts(job.report().profile, job.record))


ROUTES = [Route("/data/metrics", _metric_charts), Route("/data/{name}/resources", _resource_charts)]
