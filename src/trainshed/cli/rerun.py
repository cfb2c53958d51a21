"""`trainshed rerun`."""

from typing import Any

import click

from trainshed.cli import terminal
from trainshed.cli.jobs import job_argument
from trainshed.cli.run import detach_flag, dry_run_flag, interactive_flag, settings_of, start
from trainshed.cli.spec_flags import spec_flags
from trainshed.client.rerun import plan_rerun
from trainshed.system import paths
from trainshed.tuning.lookup import find_job


@click.command(short_help="Run a job again, as a new one, with any changes.")
@job_argument()
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@click.option("--latest-code", is_flag=True, help="Take the source folder as it is now, and not JOB's snapshot.")
@spec_flags
@interactive_flag
@detach_flag
@dry_run_flag
def rerun(
    job: str, args: tuple[str, ...], latest_code: bool, interactive: bool, detach: bool, dry_run: bool, **flags: Any
) -> None:
    """Run a new job with JOB's code, settings and versions of packages. The flags are those of `run`, and override.

    It starts from no checkpoint; `trainshed resume` goes on from those. A tuning stands for its best trial.

    \b
    Example: trainshed rerun last --hp epochs=5
    """
    settings = settings_of(flags, args)
    earlier = find_job(job, reporter=terminal.reporter).record
    spec, origin = plan_rerun(earlier, paths.home(), settings, terminal.reporter, latest_code=latest_code)
    start(spec, origin, interactive=interactive, detach=detach, dry_run=dry_run)
