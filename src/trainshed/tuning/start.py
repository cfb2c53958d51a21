"""Starting a tuning's tuner: for the first time, or again after the tuning has ended."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trainshed.client import submission
from trainshed.client.data_checks import check_channels
from trainshed.client.names import default_name
from trainshed.client.source_changes import changed_source_files
from trainshed.core.errors import InputError
from trainshed.core.reporter import SILENT, Reporter
from trainshed.core.sagemaker import Kind
from trainshed.core.spec_rules import MAX_NAME_LENGTH
from trainshed.core.status import Status
from trainshed.core.text import one_line, some_of
from trainshed.engines.registry import engine_of
from trainshed.store.database import Store, open_store
from trainshed.store.records import RunRecord
from trainshed.store.runs import NewRun
from trainshed.supervisor.runs import start as runs
from trainshed.system.paths import SERVER_VARIABLE, RunPaths
from trainshed.tuning import warm_start
from trainshed.tuning.completion import completion
from trainshed.tuning.search import MOST_TRIALS
from trainshed.tuning.state import Plan, read_state
from trainshed.tuning.trials import Trial, trial_name, unfinished

_LONGEST_NAME = MAX_NAME_LENGTH - len(f"-{MOST_TRIALS}")


def start(
    plan: Plan, reporter: Reporter, home: Path, request: dict[str, Any] | None = None, parent_run: int | None = None
) -> RunRecord:
    """Check a tuning, record it and start its tuner. A refusal leaves nothing behind."""
    name = plan.spec.name or default_name(plan.spec, _LONGEST_NAME)
    if len(name) > _LONGEST_NAME:
        raise InputError(f"A tuning's name has up to {_LONGEST_NAME} characters, since its trials add their numbers.")
    with open_store(home) as store:
        _check_name_is_free(name, store, home)
        plan = replace(plan, parents=warm_start.read_parents(plan, store, home))
    for parent in plan.parents:
        if not any(warm_start.lessons(parent, plan.search)):
            warning = f"No trial of {parent.name} has a result within this search's ranges, so it teaches nothing"
            reporter.warn(warning)
            plan = replace(plan, warnings=[*plan.warnings, warning])
    with runs.staging(home) as staged:
        spec = submission.prepare(replace(plan.spec, name=trial_name(name, 1)), staged.paths.code, reporter)
        with open_store(home) as store, store.transaction():
            _check_name_is_free(name, store, home)
            new = NewRun(Kind.TUNING, name, replace(plan, spec=spec), parent=parent_run, request=request)
            runs.record(new, staged, store, home)
            record = store.runs.find(Kind.TUNING, name)
        runs.launch(Kind.TUNING, name, staged.lock, home)
    assert record
    return record


def resume(run: RunRecord, plan: Plan, reporter: Reporter, home: Path) -> None:
    """Check that a tuning can go on, take its verdict back, and start a new tuner."""
    paths = RunPaths.of(home, run.name, run.kind)
    running = InputError(f"{run.name} is still running. `trainshed tune --attach {run.name}` follows it.")
    if not run.phase.status.ended:
        raise running
    run.require("name", "facts")
    _check_has_its_s3(run, plan)
    check_channels(plan.spec, SILENT)
    engine_of(plan.spec).check(plan.spec, SILENT)
    with runs.resuming(run, home, running):
        if not paths.code.is_dir():  # as after a removal that was cut off
            raise InputError(f"{run.name} cannot be resumed: its code, {paths.code}, is gone.")
        with open_store(home) as store:
            latest = store.runs.with_id(run.id)
            assert latest  # its lock keeps `rm` away
            trials = read_state(latest, plan.search, store, home).trials
            _check_has_work(latest, plan, trials, store, home)
            runs.write_reserve(paths)
            with store.transaction():
                for trial in trials:  # the new tuner starts from these notes
                    store.runs.set_step(run.id, trial.index, trial)
                store.runs.reopen(latest)
    _warn_of_changes(run, plan, reporter, home)


def _warn_of_changes(run: RunRecord, plan: Plan, reporter: Reporter, home: Path) -> None:
    changed = changed_source_files(plan.spec, RunPaths.of(home, run.name, run.kind).code)
    if changed:
        reporter.warn(
            f"The source has changed since the tuning's snapshot: {one_line(some_of(changed))}."
            " Its trials go on with the snapshot. `trainshed tune` starts a search with the new code"
        )


def _check_name_is_free(name: str, store: Store, home: Path) -> None:
    taken = store.runs.find(Kind.TUNING, name)
    if taken:
        raise InputError(
            f'A tuning named "{taken.name}" already exists ({taken.phase.status}).'
            f" Choose another --name, or remove it with `trainshed rm tuning:{taken.name}`."
        )
    folder = RunPaths.of(home, name, Kind.TUNING).folder
    if folder.exists():
        raise InputError(f"{folder} already exists and would be overwritten. Move it, or choose another --name.")


def _check_has_its_s3(run: RunRecord, plan: Plan) -> None:
    if plan.trial_request is not None and not os.environ.get(SERVER_VARIABLE):
        raise InputError(
            f"{run.name} came through the SageMaker API, and needs its S3."
            f" Run: trainshed exec -- trainshed resume tuning:{run.name}"
        )


def _check_has_work(run: RunRecord, plan: Plan, trials: list[Trial], store: Store, home: Path) -> None:
    """Refuse a tuning that has run all its trials, or met a criterion. Any other is at least due a new verdict."""
    reason = completion(trials, plan.search).reason
    if reason and run.phase.status is Status.COMPLETED:
        raise InputError(f"{run.name} is complete, since {reason}. A new tuning can go on from it, with warm_start.")
    has_all_trials = run.phase.status is Status.COMPLETED and len(trials) >= plan.search.count
    if has_all_trials and not unfinished(trials, run.id, store, home):
        raise InputError(f"{run.name} has finished all its trials, so there is nothing to resume.")
