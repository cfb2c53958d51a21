"""The life of a run of any kind. Changes of state are conditional, so that racing writers cannot undo each other."""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from trainshed.core.plan import Resolution
from trainshed.core.sagemaker import Kind
from trainshed.core.status import Phase, Status, StopRequest
from trainshed.store import rows
from trainshed.store.connection import as_json, transaction
from trainshed.store.records import Facts, JobRecord, RunRecord, Transition
from trainshed.store.reservations import Stage
from trainshed.store.tags import Tags

if TYPE_CHECKING:
    from trainshed.store.names import Names

T = TypeVar("T")


class NewRun(Struct, frozen=True):
    """A run that is about to be recorded."""

    kind: Kind
    name: str
    spec: object  # what was asked for: a `JobSpec`, or a tuning's plan
    resolution: Resolution | None = None
    facts: Facts | None = None
    parent: int | None = None  # the run that submits it
    request: dict[str, Any] | None = None  # if it came through the SageMaker API


class Runs:
    """The rows of `jobs`, with their transitions and steps. Runs are named by their ids."""

    def __init__(self, connection: sqlite3.Connection, tags: Tags) -> None:
        self._db = connection
        self._tags = tags

    @property
    def names(self) -> "Names":
        from trainshed.store.names import Names  # a job does not pay for it

        return Names(self._db)

    def add(self, new: NewRun) -> int:
        """Record a run, and the tags of its request. The caller has seen in this transaction that the name is free."""
        request = dict(new.request or {})
        tags = request.pop("Tags", [])
        with transaction(self._db):
            run = self._db.execute(
                "INSERT INTO jobs (kind, name, spec, resolution, facts, parent, request, phase, created_at)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    new.kind,
                    new.name,
                    as_json(new.spec),
                    as_json(new.resolution),
                    as_json(new.facts or Facts()),
                    new.parent,
                    as_json(request) if request else None,
                    Phase.STARTING,
                    time.time(),
                ),
            ).lastrowid
            assert run is not None
            self._enter(run, Phase.STARTING, "The job is recorded")
            self._tags.clear(new.kind, new.name)  # a run whose name was damaged leaves its tags behind
            self._tags.add(new.kind, new.name, tags)
        return run

    def remove(self, run: RunRecord) -> None:
        """Delete a run with its transitions, metrics, steps and tags. The runs that it submitted stay."""
        with transaction(self._db):
            self._db.execute("DELETE FROM jobs WHERE id = ?", (run.id,))
            if "kind" not in run.damaged:  # or they may be another run's
                self._tags.clear(run.kind, run.name)

    def set_trace(self, run: int, record: object) -> None:
        """Note what is to be remembered of a run after its removal."""
        self._db.execute("INSERT OR REPLACE INTO traces VALUES (?, ?)", (run, as_json(record)))

    def traces(self, kind: type[T]) -> dict[int, T]:
        """What `set_trace` has noted, by the ids that the runs had. Damaged traces are left out."""
        found = {run: rows.decoded(text, kind) for run, text in self._db.execute("SELECT job, record FROM traces")}
        return {run: trace for run, trace in found.items() if trace is not None}

    def forget_trace(self, run: int) -> None:
        self._db.execute("DELETE FROM traces WHERE job = ?", (run,))

    def find(self, kind: Kind, name: str) -> RunRecord | None:
        """The run of this kind and name, in any case of its letters."""
        row = self.find_row(kind, name, rows.RUN_COLUMNS)
        return self._record(row) if row else None

    def find_row(self, kind: Kind, name: str, columns: str) -> Sequence[Any] | None:
        """As `find`, for these columns. A run whose name is damaged is found by the name that stands in for it."""
        if not name.isascii():
            return None
        select = f"SELECT {columns} FROM jobs WHERE {rows.is_of_kind(kind)}"
        exact_first = f"ORDER BY kind = '{kind}' DESC, name = ?1 COLLATE BINARY DESC"
        row: Sequence[Any] | None = self._db.execute(f"{select} AND name = ?1 {exact_first}", (name,)).fetchone()
        stand_in = rows.STAND_IN_NAME.fullmatch(name)
        if row or not stand_in:
            return row
        run = self.with_id(int(stand_in[1]))
        if run and run.name == name:
            row = self._db.execute(f"{select} AND id = ?", (run.id,)).fetchone()
        return row

    def with_id(self, run: int) -> RunRecord | None:
        found = self._select("id = ?", run)
        return found[0] if found else None

    def of_kind(self, kind: Kind) -> list[RunRecord]:
        return self._select(rows.is_of_kind(kind))

    def unended(self, kind: Kind) -> list[RunRecord]:
        """The runs of a kind that have no verdict yet."""
        phases = [phase for phase in Phase if not phase.status.ended]
        condition = f"{rows.is_in_phases(phases)} AND +{rows.is_of_kind(kind)}"  # which reads only the index of phases
        return self._select(f"id IN (SELECT id FROM jobs WHERE {condition})")

    def job_with_id(self, run: int) -> JobRecord | None:
        """As `with_id`, for a job, with its spec."""
        row = self._db.execute(f"SELECT {rows.JOB_COLUMNS} FROM jobs WHERE id = ?", (run,)).fetchone()
        return rows.read_job(row, self.recover_phase) if row else None

    def children(self, run: int) -> list[str]:
        """The names of the runs that this one has submitted, oldest first."""
        return [str(name) for (name,) in self._db.execute("SELECT name FROM jobs WHERE parent = ? ORDER BY id", (run,))]

    def child_records(self, run: int) -> list[RunRecord]:
        """As `children`, with their records."""
        return self._select("parent = ?", run)

    def ends_of_children(self, run: int, metric: str) -> dict[str, tuple[object, object]]:
        """When each of `children` has ended, and its last value of a metric, by its name.

        This decodes nothing, and so tells quickly which of them are worth reading again.
        """
        last_value = "SELECT value FROM metrics WHERE job = jobs.id AND metrics.name = ? ORDER BY rowid DESC LIMIT 1"
        found = self._db.execute(f"SELECT name, ended_at, ({last_value}) FROM jobs WHERE parent = ?", (metric, run))
        return {str(name): (ended_at, value) for name, ended_at, value in found}

    def parent_of(self, run: int) -> int | None:
        """The run that has submitted this one, unless that has been removed."""
        parent = self._column(run, "parent")
        return parent if isinstance(parent, int) else None

    def spec(self, run: int, kind: type[T]) -> T | None:
        """What the run was asked to do. None if that is damaged."""
        return rows.decoded(self._column(run, "spec"), kind)

    def request(self, run: int) -> dict[str, Any] | None:
        """The run's request to the SageMaker API. None if it had none, and empty if it is damaged."""
        text = self._column(run, "request")
        if text is None:
            return None
        try:
            request = json.loads(text)
        except (TypeError, ValueError, RecursionError):
            return {}
        return request if isinstance(request, dict) else {}

    def set_spec(self, run: int, spec: object) -> None:
        self._db.execute("UPDATE jobs SET spec = ? WHERE id = ?", (as_json(spec), run))

    def set_facts(self, run: int, facts: Facts) -> None:
        self._db.execute("UPDATE jobs SET facts = ? WHERE id = ?", (as_json(facts), run))

    def set_step(self, run: int, number: int, record: object) -> None:
        """Note what has become of one of a tuning's trials, or of an execution's steps."""
        self._db.execute("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", (run, number, as_json(record)))

    def steps(self, run: int, kind: type[T]) -> list[T]:
        """What `set_step` has noted, in order. Damaged steps are left out."""
        texts = self._db.execute("SELECT record FROM steps WHERE job = ? ORDER BY number", (run,))
        steps = (rows.decoded(text, kind) for (text,) in texts)
        return [step for step in steps if step is not None]

    def steps_holding(self, text: str, kind: type[T]) -> list[tuple[int, T]]:
        """The steps of all runs whose notes hold a text, each with its run."""
        found = self._db.execute("SELECT job, record FROM steps WHERE instr(record, ?)", (text,))
        steps = ((run, rows.decoded(record, kind)) for run, record in found)
        return [(run, step) for run, step in steps if step is not None]

    def advance(self, run: int, phase: Phase, message: str) -> None:
        """Move a run that is in progress to another phase or reason to wait. Ignored if a stop came first."""
        with transaction(self._db):
            current = self._phase(run)
            is_news = current is not phase or phase is Phase.PENDING
            if current and current.status is Status.IN_PROGRESS and is_news:
                self._enter(run, phase, message)

    def request_stop(self, run: int, request: StopRequest) -> None:
        """Ask the run's process to stop. Safe to repeat; a run that has ended keeps its status."""
        with transaction(self._db):
            self.advance(run, Phase.STOPPING, "Asked to stop")
            firmest = max(request, self.stop_request(run))
            self._db.execute("UPDATE jobs SET stop_request = ? WHERE id = ?", (firmest, run))

    def stop_request(self, run: int) -> StopRequest:
        """How firmly the run has been asked to stop. One that has been removed must stop at once."""
        value = self._column(run, "stop_request")
        if value is None:
            return StopRequest.NOW
        return StopRequest(value) if value in tuple(StopRequest) else StopRequest.NONE

    def set_interruption(self, run: int, grace_s: float | None) -> None:
        """Ask for an interruption with this grace. None takes the request back."""
        self._db.execute("UPDATE jobs SET interrupt_grace = ? WHERE id = ?", (grace_s, run))

    def interruption(self, run: int) -> float | None:
        """The grace of the interruption that is asked for, if one is."""
        grace_s = self._column(run, "interrupt_grace")
        return grace_s if isinstance(grace_s, float) else None

    def end(self, run: int, phase: Phase, facts: Facts) -> None:
        """Give the verdict, whose causes are `facts.failures`. Only the first verdict counts."""
        message = facts.failures[0].headline if facts.failures else f"The job has ended: {phase}"
        with transaction(self._db):
            current = self._phase(run)
            if current and not current.status.ended:
                self._enter(run, phase, message)
                self._db.execute("UPDATE jobs SET ended_at = ? WHERE id = ?", (time.time(), run))
                self.set_facts(run, facts)
                # Room that is held stays so, since the hosts may outlast a supervisor that was killed.
                self._db.execute("DELETE FROM reservations WHERE job = ? AND stage != ?", (run, Stage.HELD))

    def reopen(self, run: RunRecord) -> None:
        """Take a verdict back, for another attempt. The caller holds the run's lock."""
        facts = run.facts
        facts.close_attempt(run.phase, facts.failures, run.ended_at or time.time())
        facts.resumes += 1
        with transaction(self._db):
            self._db.execute(
                "UPDATE jobs SET stop_request = 0, interrupt_grace = NULL, ended_at = NULL WHERE id = ?", (run.id,)
            )
            self.set_facts(run.id, facts)
            self._enter(run.id, Phase.STARTING, "The job is resumed")

    def transitions(self, run: int) -> list[Transition]:
        """The phases that the run has entered, in order. Damaged ones are left out."""
        found = self._db.execute("SELECT at, phase, message FROM transitions WHERE job = ? ORDER BY rowid", (run,))
        transitions = (rows.read_transition(*row) for row in found)
        return [transition for transition in transitions if transition]

    def has_whole_history(self, run: int) -> bool:
        (stored,) = self._db.execute("SELECT count(*) FROM transitions WHERE job = ?", (run,)).fetchone()
        return bool(stored) and stored == len(self.transitions(run))

    def latest_message(self, run: int) -> str:
        """What the run said that it was doing when it entered its phase."""
        transitions = self.transitions(run)
        return transitions[-1].message if transitions else ""

    def recover_phase(self, run: int) -> Phase:
        """The phase of a run whose own column is damaged. Each change is also written to `transitions`."""
        transitions = self.transitions(run)
        return transitions[-1].phase if transitions else Phase.STARTING

    def _select(self, condition: str, *values: object) -> list[RunRecord]:
        found = self._db.execute(f"SELECT {rows.RUN_COLUMNS} FROM jobs WHERE {condition} ORDER BY id", values)
        return [self._record(row) for row in found.fetchall()]

    def _record(self, row: Sequence[object]) -> RunRecord:
        return rows.read_run(row, self.recover_phase)

    def _column(self, run: int, column: str) -> Any:
        """One value of the run's row. None if there is no such row."""
        row = self._db.execute(f"SELECT {column} FROM jobs WHERE id = ?", (run,)).fetchone()
        return row[0] if row else None

    def _phase(self, run: int) -> Phase | None:
        text = self._column(run, "phase")
        if text is None:
            return None
        return rows.read_phase(text) or self.recover_phase(run)

    def _enter(self, run: int, phase: Phase, message: str) -> None:
        message = message.encode(errors="backslashreplace").decode()  # a file name need not be Unicode
        self._db.execute("UPDATE jobs SET phase = ? WHERE id = ?", (phase, run))
        self._db.execute("INSERT INTO transitions VALUES (?, ?, ?, ?)", (run, time.time(), phase, message))
