"""The process of an execution: it starts each step that is due in a thread of its own, and gives the verdict."""

import time
import traceback
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core.errors import explain
from trainshed.core.failure import Failure, FailureKind
from trainshed.core.status import Phase
from trainshed.operations.context import Context
from trainshed.operations.pipelines import requests
from trainshed.operations.pipelines.steps import StepRun
from trainshed.pipelines import definition
from trainshed.pipelines.expressions import Scope
from trainshed.pipelines.state import Heading, StepState, StepStatus, plan_of
from trainshed.runtimes.warm import standbys
from trainshed.store.database import Store, open_store
from trainshed.store.records import RunRecord
from trainshed.supervisor.runs.start import launch_often
from trainshed.system import linux
from trainshed.system.paths import RunPaths

STEP_FAILURE = "Step failure: One or multiple steps failed."  # SageMaker's words

_LOOK_AGAIN_S = 1  # for a changed limit on parallel steps
_USUAL_PARALLEL_STEPS = 100  # each has a thread and a connection to the store


def manage(store: Store, run: RunRecord, home: Path, _lock: int) -> None:
    """Carry out an execution whose lock this process holds."""
    linux.set_process_name("trainshed-steps")
    launch_often()
    try:
        phase, cause = Runner(run, store, home).run()
    except Exception as error:
        phase, cause = Phase.FAILED, f"The runner cannot go on: {explain(error)}"
        with suppress(OSError):
            traceback.print_exception(error)
    RunPaths.of(home, run.name, run.kind).reserve.unlink(missing_ok=True)
    failures = [Failure(FailureKind.SETUP, cause, time.time())] if cause else []
    standbys.withdraw_claims(run.reference, home)
    store.runs.end(run.id, phase, replace(run.facts, failures=failures))


class Runner:
    """Goes on from the steps' notes, which are all that an earlier runner leaves."""

    def __init__(self, run: RunRecord, store: Store, home: Path) -> None:
        self._run = run
        self._store = store
        self._home = home
        self._plan = plan_of(run, store)
        self._definition = definition.parse(self._plan.definition)
        self._states = {state.name: state for state in store.runs.steps(run.id, StepState)}
        self._running: dict[Future[StepState], str] = {}

    def run(self) -> tuple[Phase, str | None]:
        """Run steps until none is due or running. Returns how the execution ends, and why if it fails."""
        self._store.runs.advance(self._run.id, Phase.TRAINING, "The steps are running")
        with ThreadPoolExecutor(len(self._definition.steps)) as threads:
            while True:
                for state in self._due():
                    self._states[state.name] = state
                    self._running[threads.submit(self._carry_out, state)] = state.name
                if not self._running:
                    return self._verdict()
                ended, _ = wait(self._running, _LOOK_AGAIN_S, FIRST_COMPLETED)
                for future in ended:
                    self._states[self._running.pop(future)] = future.result()

    def _due(self) -> list[StepState]:
        """The steps to take up now: those that have begun before, and then new ones, as far as there is room."""
        running = set(self._running.values())
        waiting = [state for state in self._states.values() if not (state.status.ended or state.name in running)]
        at_work = [state for state in waiting if state.resource]
        if self._store.runs.stop_request(self._run.id):
            return waiting
        candidates = [state for state in waiting if not state.resource]
        if not self._with_status(StepStatus.FAILED):
            candidates += self._new_steps()
        limit = (self._store.runs.spec(self._run.id, Heading) or self._plan).parallel_steps or _USUAL_PARALLEL_STEPS
        return at_work + candidates[: max(0, limit - len(running) - len(at_work))]

    def _new_steps(self) -> list[StepState]:
        succeeded = self._with_status(StepStatus.SUCCEEDED)
        outcomes = {name: state.outcome for name, state in succeeded.items()}
        wanted = self._plan.selected or self._definition.steps
        return [
            StepState(step.name, step.type, StepStatus.STARTING, time.time())
            for step in self._definition.steps.values()
            if step.name in wanted and step.name not in self._states
            if self._definition.graph.is_due(step.name, succeeded, outcomes)
        ]

    def _carry_out(self, state: StepState) -> StepState:
        with open_store(self._home) as store:
            context = Context(self._home, store, launcher=self._plan.launcher, parent=self._run.id)
            return StepRun(state, self._definition, self._plan, context, self._scope).carry_out()

    def _scope(self) -> Scope:
        properties = {name: state.properties for name, state in self._with_status(StepStatus.SUCCEEDED).items()}
        return requests.scope_of(self._plan, self._definition, self._run.created_at, properties)

    def _with_status(self, status: StepStatus) -> dict[str, StepState]:
        return {name: state for name, state in self._states.copy().items() if state.status is status}

    def _verdict(self) -> tuple[Phase, str | None]:
        """An execution that had nothing left to do when it was asked to stop has succeeded."""
        is_cut_short = self._with_status(StepStatus.STOPPED) or self._new_steps()
        if self._with_status(StepStatus.FAILED):
            return Phase.FAILED, STEP_FAILURE
        return (Phase.STOPPED if is_cut_short else Phase.COMPLETED), None
