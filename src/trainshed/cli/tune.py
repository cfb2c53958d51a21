"""`trainshed tune`."""

import json
import os
import signal
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from trainshed.cli import terminal
from trainshed.cli.spec_flags import as_settings, spec_flags
from trainshed.client import spec_loader
from trainshed.core import spellings
from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.redaction import Redactor
from trainshed.core.spec import JobSpec
from trainshed.core.spec_parser import with_range_spellings
from trainshed.core.text import printable
from trainshed.system import job_files, paths

if TYPE_CHECKING:
    from trainshed.tuning.trials import Trial
    from trainshed.tuning.tunings import Tuning

_POLL_S = 0.1


@click.command(short_help="Search for the best hyperparameters.")
@click.argument("target", type=click.Path())
@spec_flags
@click.option("--detach", "-d", is_flag=True, help="Print the tuning's name and return once it is recorded.")
@click.option("--attach", is_flag=True, help="TARGET is the name of a tuning to follow.")
def tune(target: str, detach: bool, attach: bool, **flags: Any) -> None:
    """Run the job file TARGET many times, with hyperparameters from the ranges in its [tuning] table.

    Each trial is an ordinary job. Ctrl-C stops them all; closing the terminal does not.
    """
    tuning = _find(target) if attach else _start(target, as_settings(flags))
    if detach:
        click.echo(tuning.name)
    else:
        _follow(tuning)


def _find(name: str) -> "Tuning":
    from trainshed.tuning import tunings

    tuning = tunings.find(name, paths.home())
    if not tuning:
        names = [each.name for each in tunings.every(paths.home())]
        raise InputError(f'No tuning is named "{name}".{did_you_mean(name, names)}')
    return tuning


def _start(target: str, settings: dict[str, Any]) -> "Tuning":
    from trainshed.tuning import tunings
    from trainshed.tuning.search import parse_search

    spec = spec_loader.load(target, settings)
    has_file = target.lower().endswith(job_files.SUFFIXES) or os.path.isdir(target)
    table: Any = spec_loader.file_values(target).get("tuning") if has_file else None
    search = parse_search(table, spec)
    spec = with_range_spellings(spec, table["ranges"])
    return tunings.start(tunings.Plan(spec, search), terminal.reporter)


def _follow(tuning: "Tuning") -> None:
    """Print each trial as it ends, then the best, and exit with the tuning's verdict."""
    search = tuning.plan.search
    spec = tuning.plan.spec
    redactor = Redactor()
    redactor.value([spec.hyperparameters, spec.environment])  # a trial's error may repeat one of their secrets
    _stop_on_interrupt(tuning)
    terminal.reporter.say(f"Started {tuning.name}: {search.count} trials to {search.goal} {search.objective}")

    shown = set()
    while True:
        state = tuning.state
        for trial in state.trials:
            if trial.status.ended and trial.name not in shown:
                shown.add(trial.name)
                result = printable(redactor.message(_result(trial, search.objective)))
                click.echo(f"{trial.name}  {result}  {_values(trial, spec)}")
        if state.status.ended:
            break
        time.sleep(_POLL_S + state.pause_s)
    for trial in state.trials:
        if not trial.status.ended:  # it has outlived its tuner
            click.echo(f"{trial.name}  {trial.status}  {_values(trial, spec)}")

    click.echo(f"{click.style(state.status, fg=terminal.STATUS_COLOURS[state.status], bold=True)}: {tuning.name}")
    rows = [("Cause", redactor.message(state.failure))] if state.failure else []
    best = state.best(search)
    if best:
        rows.append(("Best", f"{best.name}, with {search.objective} {best.objective:.6g}"))
        rows.append(("Values", _values(best, spec)))
    terminal.print_rows(rows)
    sys.exit(terminal.EXIT_CODES[state.status])


def _stop_on_interrupt(tuning: "Tuning") -> None:
    """Have the first Ctrl-C stop the tuning, and the second leave the command."""

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        tuning.stop()

    signal.signal(signal.SIGINT, on_interrupt)


def _result(trial: "Trial", objective_name: str) -> str:
    """An ended trial's objective, or why it has none."""
    if trial.objective is not None:
        return f"{trial.objective:<10.6g}"
    cause = trial.failure or f"no {objective_name}"
    first_line, _, _ = cause.partition("\n")
    return f"{trial.status}, {first_line}"


def _values(trial: "Trial", spec: JobSpec) -> str:
    """The hyperparameters that were drawn for a trial, as NAME=VALUE and without secrets."""
    pairs = []
    for name, value in spellings.restored(Redactor().value(trial.values), spec.spellings).items():
        text = spellings.as_json(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
        pairs.append(f"{name}={text}")
    return printable(" ".join(pairs))
