"""The filters, orders and pages that SageMaker's List operations have in common."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from trainshed.operations.refusals import Document, allow_only, invalid
from trainshed.operations.shapes import seconds

_TIMES = ("CreationTime", "LastModifiedTime")
_FIELDS = ["NextToken", "MaxResults", "SortBy", "SortOrder", "NameContains", "StatusEquals"]
_FIELDS += [time + side for time in _TIMES for side in ("After", "Before")]
_PAGE = 100
_FOREIGN_TOKEN = "NextToken is not from an earlier page of this list."


def wants_newest_first(request: Document) -> bool:
    return request.get("SortBy", "CreationTime") == "CreationTime" and request.get("SortOrder") != "Ascending"


def newest_page(
    request: Document, below: Callable[[int | None], Iterable[tuple[int, Document]]], kind: str, field: str
) -> Document:
    """As `page`, reading no more than it shows. `below` gives summaries with falling numbers, from under a number."""
    allow_only(request, _FIELDS)
    token = request.get("NextToken")
    if token and not re.fullmatch("[0-9]{1,15}", token):
        raise invalid(_FOREIGN_TOKEN)
    passing = (row for row in below(int(token) if token else None) if _passes(row[1], request, kind))
    shown = list(islice(passing, request.get("MaxResults", _PAGE)))
    has_more = next(passing, None) is not None
    return {field: [summary for _, summary in shown], "NextToken": str(shown[-1][0]) if has_more else None}


def page(request: Document, summaries: Iterable[Document], kind: str, field: str) -> Document:
    """The page of summaries that a request asks for, as the answer's `field`.

    `kind` is what the summaries' own fields begin with, such as `TrainingJob`.
    """
    allow_only(request, _FIELDS)
    orders: dict[str, Callable[[Document], Any]] = {
        "Name": lambda summary: summary[f"{kind}Name"],
        "Status": lambda summary: summary[f"{kind}Status"],
        "CreationTime": lambda summary: seconds(summary["CreationTime"]),
        "FinalObjectiveMetricValue": lambda summary: summary["FinalHyperParameterTuningJobObjectiveMetric"]["Value"],
    }
    order = orders[request.get("SortBy", "CreationTime")]
    usual = "Ascending" if kind.endswith("Job") and not wants_newest_first(request) else "Descending"
    is_descending = request.get("SortOrder", usual) == "Descending"
    rows = [([order(each), each[f"{kind}Name"]], each) for each in summaries if _passes(each, request, kind)]
    rows.sort(key=lambda row: row[0], reverse=is_descending)
    token = request.get("NextToken")
    if token:  # the last row's place, so that a new job shifts no page
        try:
            last = json.loads(base64.urlsafe_b64decode(token))
            rows = [row for row in rows if (row[0] < last if is_descending else row[0] > last)]
        except (ValueError, TypeError, RecursionError):
            raise invalid(_FOREIGN_TOKEN) from None
    shown = rows[: request.get("MaxResults", _PAGE)]
    following = None
    if len(rows) > len(shown):
        following = base64.urlsafe_b64encode(json.dumps(shown[-1][0]).encode()).decode()
    return {field: [summary for _, summary in shown], "NextToken": following}


def _passes(summary: Document, request: Document, kind: str) -> bool:
    """Whether a summary passes the request's filters."""
    for field in _TIMES:
        at = seconds(summary.get(field) or summary["CreationTime"])
        if not request.get(f"{field}After", at) <= at <= request.get(f"{field}Before", at):
            return False
    has_name = request.get("NameContains", "").lower() in summary[f"{kind}Name"].lower()
    return has_name and request.get("StatusEquals") in (None, summary.get(f"{kind}Status"))
