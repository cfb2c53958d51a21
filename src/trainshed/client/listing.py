"""Choosing the jobs of a list, and putting them in order."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.status import Status
from trainshed.core.text import one_line, some_of
from trainshed.store.records import RunRecord

T = TypeVar("T")


class Selection(NamedTuple):
    """Which jobs and tunings are listed."""

    status: Status | None
    part_of_name: str  # in lower case

    @classmethod
    def of(cls, status: Status | str | None, name: str) -> "Selection":
        """Raises `InputError` if there is no such status."""
        wanted = {known.lower(): known for known in Status}.get(str(status).lower())
        if status is not None and wanted is None:
            raise InputError(f"status must be one of {', '.join(Status)}, not {status!r}.")
        return cls(wanted, name.lower())

    def takes(self, run: RunRecord) -> bool:
        return self.status in (None, run.phase.status) and self.part_of_name in run.name.lower()


def check_order(metric: str | None, descending: bool) -> None:
    if descending and metric is None:
        raise InputError("A descending order needs a metric to sort by.")


def by_metric(
    items: Iterable[T], metrics_of: Callable[[T], Mapping[str, float]], metric: str, descending: bool
) -> list[T]:
    """The items in the order of a metric's final value. Those without a number follow, in the order given.

    Raises `InputError` if there are items, and none has that metric.
    """
    pairs = [(item, metrics_of(item)) for item in items]
    known = list(dict.fromkeys(name for _, metrics in pairs for name in metrics))
    if pairs and metric not in known:
        others = f" They have {one_line(some_of(known))}." if known else ""
        raise InputError(f'None of these jobs has a value of "{metric}".{did_you_mean(metric, known) or others}')

    def place(pair: tuple[T, Mapping[str, float]]) -> tuple[bool, float]:
        value = pair[1].get(metric, math.nan)
        if math.isnan(value):
            return True, 0
        return False, -value if descending else value

    return [item for item, _ in sorted(pairs, key=place)]
