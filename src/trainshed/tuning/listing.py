"""The list of jobs and tunings, in which a tuning stands for its trials."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainshed.client.listing import Selection
from trainshed.core.sagemaker import Kind
from trainshed.store.database import Store
from trainshed.store.records import JobRecord, RunRecord
from trainshed.supervisor.runs.liveness import settled
from trainshed.tuning.state import Plan, read_state
from trainshed.tuning.summary import progress_text
from trainshed.tuning.trials import job_of


class Entry(NamedTuple):
    """A job or a tuning in the list."""

    run: RunRecord
    metrics: dict[str, float]  # the final ones; a tuning has those of its best trial, with the objective first
    note: str = ""  # on a tuning's trials


class Listing:
    """The jobs and tunings that a selection takes. Each is read only when it is asked for."""

    def __init__(self, selection: Selection, store: Store, home: Path) -> None:
        self._selection = selection
        self._store = store
        self._home = home
        tunings = (settled(run, store, home) for run in store.runs.of_kind(Kind.TUNING))
        self._tunings = {run.id: run for run in tunings if selection.takes(run)}
        matches = store.runs.names.every((Kind.TRAINING, Kind.TUNING))
        self._matches = [match for match in matches if selection.part_of_name in match.name.lower()]

    def folded(self) -> Iterator[Entry]:
        """The tunings and the jobs, newest first. A trial is among them only if its tuning is not."""
        for match in self._matches:
            if match.id in self._tunings:
                yield self._tuning_entry(self._tunings[match.id])
            elif match.kind is Kind.TRAINING and match.parent not in self._tunings:
                yield from self._job_entries([match.id])

    def tunings(self) -> Iterator[Entry]:
        """The tunings alone, newest first."""
        return map(self._tuning_entry, reversed(self._tunings.values()))

    def jobs(self) -> Iterator[Entry]:
        """The jobs alone, trials among them, newest first."""
        return self._job_entries([match.id for match in self._matches if match.kind is Kind.TRAINING])

    def trials_of(self, tuning: RunRecord) -> Iterator[Entry]:
        """The trials of a tuning, in their order."""
        return self._job_entries([match.id for match in reversed(self._matches) if match.parent == tuning.id])

    def _job_entries(self, ids: list[int]) -> Iterator[Entry]:
        for found in filter(None, map(self._store.runs.job_with_id, ids)):
            job = settled(found, self._store, self._home)
            if self._selection.takes(job):
                yield Entry(job, self._final_metrics(job))

    def _tuning_entry(self, run: RunRecord) -> Entry:
        plan = self._store.runs.spec(run.id, Plan)
        if plan is None:
            return Entry(run, {}, "a tuning that is damaged: the job store cannot read its plan")
        state = read_state(run, plan.search, self._store, self._home)
        note = progress_text(state, plan.search)
        best = state.best(plan.search)
        if best is None or best.objective is None:
            return Entry(run, {}, note)
        job = job_of(best.name, run.id, self._store, self._home)
        metrics = {plan.search.objective: best.objective} | (self._final_metrics(job) if job else {})
        return Entry(run, metrics, f"{note}; the best is {best.label}")

    def _final_metrics(self, job: JobRecord) -> dict[str, float]:
        return {point.name: point.value for point in self._store.metrics.latest(job)}
