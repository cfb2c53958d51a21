"""Jobs side by side: one row for each metric, hyperparameter and setting."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trainshed.client.redacted import redacted_record
from trainshed.store.database import Store
from trainshed.store.records import JobRecord

_SETTINGS = ("entry_point", "framework", "engine", "hosts", "distribution", "processes_per_host", "gpus")


class Row(NamedTuple):
    name: str
    values: list[Any]  # None where a job has none
    differs: bool


def tables(store: Store, jobs: Sequence[JobRecord]) -> dict[str, list[Row]]:
    return {
        "Final metrics": _rows([{p.name: float(f"{p.value:.5g}") for p in store.metrics.latest(job)} for job in jobs]),
        "Hyperparameters": _rows([redacted_record(job).spec.hyperparameters for job in jobs]),
        "Settings": _rows([{key: getattr(job.spec, key) for key in _SETTINGS} for job in jobs]),
    }


def _rows(columns: Sequence[Mapping[str, Any]]) -> list[Row]:
    """Those that differ come first."""
    names = dict.fromkeys(name for column in columns for name, value in column.items() if value is not None)
    cells = {name: [column.get(name) for column in columns] for name in names}
    rows = (Row(name, values, len(set(map(repr, values))) > 1) for name, values in cells.items())
    return sorted(rows, key=lambda row: not row.differs)
