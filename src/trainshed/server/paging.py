"""The filters, orders and pages that SageMaker's List operations have in common."""

import base64
import json
from collections.abc import Callable, Iterable
from typing import Any

from trainshed.server.refusals import Document, allow_only, invalid
from trainshed.server.shapes import seconds

_FIELDS = ("NextToken", "MaxResults", "SortBy", "SortOrder", "NameContains", "StatusEquals")
_TIMES = ("CreationTime", "LastModifiedTime")


def page(request: Document, summaries: Iterable[Document], kind: str, field: str) -> Document:
    """`kind` is what the summaries' own fields begin with. Unless asked otherwise, the newest come first."""
    allow_only(request, [*_FIELDS, *(time + side for time in _TIMES for side in ("After", "Before"))])
    orders: dict[str, Callable[[Document], Any]] = {
        "Name": lambda summary: summary[f"{kind}Name"],
        "Status": lambda summary: summary[f"{kind}Status"],
        "CreationTime": lambda summary: seconds(summary["CreationTime"]),
        "FinalObjectiveMetricValue": lambda summary: summary["FinalHyperParameterTuningJobObjectiveMetric"]["Value"],
    }
    order, is_descending = orders[request.get("SortBy", "CreationTime")], request.get("SortOrder") != "Ascending"
    rows = [([order(each), each[f"{kind}Name"]], each) for each in summaries if _passes(each, request, kind)]
    rows.sort(key=lambda row: row[0], reverse=is_descending)
    if token := request.get("NextToken"):  # the last row's place, so that a new job shifts no page
        try:
            last = json.loads(base64.urlsafe_b64decode(token))
            rows = [row for row in rows if (row[0] < last if is_descending else row[0] > last)]
        except (ValueError, TypeError, RecursionError):
            raise invalid("NextToken is not from an earlier page of this list.") from None
    shown = rows[: request.get("MaxResults", 100)]
    following = base64.urlsafe_b64encode(json.dumps(shown[-1][0]).encode()).decode() if len(rows) > len(shown) else None
    return {field: [summary for _, summary in shown], "NextToken": following}


def _passes(summary: Document, request: Document, kind: str) -> bool:
    for field in _TIMES:
        at = seconds(summary.get(field) or summary["CreationTime"])
        if not request.get(f"{field}After", at) <= at <= request.get(f"{field}Before", at):
            return False
    has_name = request.get("NameContains", "").lower() in summary[f"{kind}Name"].lower()
    return has_name and request.get("StatusEquals") in (None, summary.get(f"{kind}Status"))
