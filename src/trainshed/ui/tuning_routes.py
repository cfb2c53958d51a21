"""The routes of a tuning's page."""

import time
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from trainshed.core.status import Status
from trainshed.store.database import open_store
from trainshed.system import paths
from trainshed.tuning.tunings import Tuning
from trainshed.ui import tuning_plots
from trainshed.ui.routing import PAGE_LENGTH, html_response, json_response, number_parameter
from trainshed.ui.tuning_view import VALUE_COLUMN, TuningView, find_tuning


class Order(NamedTuple):
    """How the table of trials is sorted."""

    column: str
    is_descending: bool

    @property
    def parameter(self) -> str:
        """As the address has it: the column, after a minus sign if it descends."""
        return f"-{self.column}" if self.is_descending else self.column


def _tuning(request: Request) -> Response:
    home = paths.home()
    now = time.time()
    with open_store(home) as store:
        view = TuningView(find_tuning(request.path_params["name"], store, home), store, home)
        order = _chosen_order(request, view)
        trials = view.sorted_trials(order.column, is_descending=order.is_descending, now=now)
        skipped = number_parameter(request, "skip") or 0
        rows = [view.row(trial, store) for trial in trials[skipped : skipped + PAGE_LENGTH]]
        best = view.row(view.best, store) if view.best else None
    next_orders = {column: _order_after_click(column, order, view) for column in view.columns}
    return html_response(
        "tuning.html",
        view=view,
        best=best,
        rows=rows,
        skipped=skipped,
        order=order,
        next_orders=next_orders,
        now=now,
        VALUE_COLUMN=VALUE_COLUMN,
    )


def _chosen_order(request: Request, view: TuningView) -> Order:
    parameter = request.query_params.get("sort")
    if not parameter:
        return _first_order("objective", view)
    return Order(parameter.removeprefix("-"), is_descending=parameter.startswith("-"))


def _first_order(column: str, view: TuningView) -> Order:
    """A column ascends at first, but the objective starts with the best trial."""
    return Order(column, is_descending=column == "objective" and view.search.goal == "maximize")


def _order_after_click(column: str, present: Order, view: TuningView) -> Order:
    if column == present.column:
        return Order(column, not present.is_descending)
    return _first_order(column, view)


def _plots(request: Request) -> Response:
    home = paths.home()
    with open_store(home) as store:
        view = TuningView(find_tuning(request.path_params["name"], store, home), store, home)
    return json_response(tuning_plots.plots(view))


def _stop(request: Request) -> Response:
    """Ask a tuning and its trials to stop. Asked again, they end at once."""
    home = paths.home()
    with open_store(home) as store:
        record = find_tuning(request.path_params["name"], store, home)
    Tuning(record, home).stop(now=record.phase.status is Status.STOPPING)
    return RedirectResponse(f"/tunings/{record.name}", 303)


ROUTES = [
    Route("/tunings/{name}", _tuning),
    Route("/tunings/{name}/plots", _plots),
    Route("/tunings/{name}/stop", _stop, methods=["POST"]),
]
