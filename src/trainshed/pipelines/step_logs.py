"""An execution's log, which is made of the logs of its steps' jobs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.client.child_logs import is_from, labelled
from trainshed.core.events import LogEntry, Notice
from trainshed.core.sagemaker import JOB_KINDS
from trainshed.pipelines.overview import Overview, StepView
from trainshed.pipelines.state import StepState
from trainshed.store import log
from trainshed.store.database import open_store
from trainshed.store.records import RunRecord
from trainshed.system.paths import JobPaths


class StepLogs:
    """Gives what an execution's steps have printed, each between a line on its start and one on its end.

    With a `host` or a `rank`, it gives only what those printed, as for a job.
    """

    def __init__(self, home: Path, host: str | None, rank: int | None) -> None:
        self._home = home
        self._host = host
        self._rank = rank
        self._readers: dict[int, log.Reader] = {}  # by the jobs' ids
        self._begun: set[tuple[str, int]] = set()  # steps, with the numbers of their attempts
        self._ended: set[tuple[str, float]] = set()  # steps, with the times

    def new_entries(self, overview: Overview) -> Iterator[LogEntry]:
        """What has been added since the last call, step by step."""
        begun = [(view, view.state) for view in overview.steps if view.state]
        for view, state in sorted(begun, key=lambda pair: pair[1].started_at):
            if (state.name, state.ended_at) not in self._ended:
                yield from filter(self._is_wanted, self._entries_of(view, state))

    def _entries_of(self, view: StepView, state: StepState) -> Iterator[LogEntry]:
        if state.run and not state.is_reused:
            if (state.name, state.attempt) not in self._begun:
                self._begun.add((state.name, state.attempt))
                gone = "" if view.run else ", which has been removed with its log"
                yield Notice(state.started_at, f"{state.name} begins as {state.resource}{gone}")
            if view.run:
                yield from self._printed_by(view.run, state.name)
        if state.ended_at:
            self._ended.add((state.name, state.ended_at))
            remark = view.failure.partition("\n")[0] or view.note
            yield Notice(state.ended_at, f"{state.name} ends: {view.word}" + (f" ({remark})" if remark else ""))

    def _printed_by(self, run: RunRecord, label: str) -> Iterator[LogEntry]:
        """The new entries of a job's log, or of those of a tuning's trials."""
        if run.kind not in JOB_KINDS:
            with open_store(self._home) as store:
                trials = store.runs.child_records(run.id)
            for trial in trials:
                yield from self._printed_by(trial, label + trial.name.removeprefix(run.name))
            return
        reader = self._readers.setdefault(run.id, log.Reader(JobPaths.of(self._home, run.name, run.kind).log))
        with suppress(FileNotFoundError):  # it is being removed
            for entry in reader.new_entries():
                yield labelled(entry, label)

    def _is_wanted(self, entry: LogEntry) -> bool:
        return is_from(entry, self._host, self._rank)
