"""Jobs side by side: one row for each metric, hyperparameter and setting."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trainshed.client.redacted import redacted_record
from trainshed.store.database import Store
from trainshed.store.records import JobRecord

_SETTINGS = ("entry_point", "framework", "engine", "hosts", "distribution", "processes_per_host", "gpus")


class Row(NamedTuple):
    """One metric, hyperparameter or setting, with each job's value."""

    name: str
    values: list[Any]  # None where a job has none
    differs: bool


def tables(store: Store, jobs: Sequence[JobRecord]) -> dict[str, list[Row]]:
    """The tables of a comparison, by their titles."""
    return {
        "Final metrics": _rows([_final_metrics(store, job) for job in jobs]),
        "Hyperparameters": _rows([redacted_record(job).spec.hyperparameters for job in jobs]),
        "Settings": _rows([{key: getattr(job.spec, key) for key in _SETTINGS} for job in jobs]),
    }


def _final_metrics(store: Store, job: JobRecord) -> dict[str, float]:
    """A job's last values, to five digits."""
    return {point.name: float(f"{point.value:.5g}") for point in store.metrics.latest(job)}


def _rows(columns: Sequence[Mapping[str, Any]]) -> list[Row]:
    """A row for each name that has a value in any job's column. The rows that differ come first."""
    names = dict.fromkeys(name for column in columns for name, value in column.items() if value is not None)
    rows = []
    for name in names:
        values = [column.get(name) for column in columns]
        rows.append(Row(name, values, differs=len({repr(value) for value in values}) > 1))
    return sorted(rows, key=lambda row: not row.differs)
