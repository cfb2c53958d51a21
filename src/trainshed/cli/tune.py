"""`trainshed tune`."""

from typing import Any

import click

from trainshed.cli import terminal, tuning_view
from trainshed.cli.spec_flags import as_settings, spec_flags
from trainshed.tuning import lookup
from trainshed.tuning.api import start_tuning


@click.command(short_help="Search for the best hyperparameters.")
@click.argument("target", type=click.Path())
@spec_flags
@click.option("--detach", "-d", is_flag=True, help="Print the tuning's name and return once it is recorded.")
@click.option("--attach", is_flag=True, help="TARGET is the name of a tuning to follow.")
def tune(target: str, detach: bool, attach: bool, **flags: Any) -> None:
    """Run the job file TARGET many times, with hyperparameters from the ranges in its [tuning] table.

    Each trial is an ordinary job. Ctrl-C stops them all; closing the terminal does not. The tuning's name works with
    show, logs, wait, stop, resume and rm, and for serve and predict it stands for the best trial.
    """
    tuning = lookup.find_tuning(target) if attach else start_tuning(target, as_settings(flags), terminal.reporter)
    if detach:
        click.echo(tuning.name)
        return
    terminal.reporter.say(f"{'Following' if attach else 'Started'} {tuning.name}: {tuning_view.aim_text(tuning.plan)}")
    tuning_view.attend(tuning)
