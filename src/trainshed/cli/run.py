"""`trainshed run`."""

import gc
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import dropwhile
from typing import Any

import click

from trainshed.cli import terminal
from trainshed.cli.spec_flags import as_settings, spec_flags
from trainshed.client import api, submission
from trainshed.client.job import Job
from trainshed.client.redacted import redacted_plan
from trainshed.client.submission import Origin
from trainshed.core.events import LogEntry
from trainshed.core.plan import HostPlan, Process
from trainshed.core.spec import JobSpec
from trainshed.core.status import Status
from trainshed.system import paths

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # with Python's 700, the imports of a job's processes set off dozens

interactive_flag = click.option(
    "--interactive", "-i", is_flag=True, help="Give the script this terminal, so that breakpoint() works."
)
detach_flag = click.option("--detach", "-d", is_flag=True, help="Print the job's name and return once it is recorded.")
dry_run_flag = click.option(
    "--dry-run", is_flag=True, help="Print each host's commands and variables, and run nothing."
)


@click.command(short_help="Run a script or a job file, and stream its log.")
@click.argument("target", type=click.Path(), required=False)
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@spec_flags
@interactive_flag
@detach_flag
@dry_run_flag
def run(
    target: str | None, args: tuple[str, ...], interactive: bool, detach: bool, dry_run: bool, **flags: Any
) -> None:
    """Run TARGET: a script, a job file (.toml or .json), or a folder that holds job.toml.

    With --image and no TARGET, the image's own program runs, and any ARGS take the place of `train`.

    Flags override the job file, and ARGS go to the script after the hyperparameters. Ctrl-C stops the job and
    keeps what it saved; a second Ctrl-C ends it at once. Closing the terminal leaves it running.

    \b
    Exit codes: 0 Completed, 1 Failed, 2 input refused, 130 Stopped.
    Example: trainshed run train.py --channel train=data --hp epochs=2 --framework pytorch
    """
    if flags["image"] and target is not None and sys.argv[-len(args) - 2] == "--":
        args = (target, *args)  # the word after "--" is no target
        target = None
    if target is None and not flags["image"]:
        raise click.UsageError("Missing argument 'TARGET'.")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    spec = api.load_spec(target, **settings_of(flags, args))
    start(spec, Origin(), interactive=interactive, detach=detach, dry_run=dry_run)


def settings_of(flags: dict[str, Any], args: tuple[str, ...]) -> dict[str, Any]:
    """The flags and the script's arguments, as values of a job file."""
    if args and "--" not in sys.argv:
        raise click.UsageError(f'Got an extra argument "{args[0]}". Arguments for the script go after "--".')
    return as_settings({**flags, "args": args})


def start(spec: JobSpec, origin: Origin, *, interactive: bool, detach: bool, dry_run: bool) -> None:
    """Submit a job, and do with it what the flags say."""

    def submit() -> Job:
        return Job(submission.submit(spec, terminal.reporter, origin), paths.home())

    if interactive and detach:
        raise click.UsageError("--interactive and --detach exclude each other.")
    if dry_run:
        for plan in submission.preview(spec, terminal.reporter, origin):
            _print_plan(redacted_plan(plan))
    elif detach:
        click.echo(submit().name)
    elif interactive:
        from trainshed.client.console import console_for  # a plain job does not pay for it

        with console_for(spec, terminal.log_view()) as console:
            with console.offered():
                job = submit()
            attend(job, print_log=console.attend)
    else:
        attend(submit())


def attend(job: Job, attempt: int = 1, print_log: Callable[[Iterable[LogEntry]], None] | None = None) -> None:
    """Stream a job's log from the start of an attempt, and exit with its verdict."""
    entries = job.log_entries(follow=True)
    if attempt > 1:
        entries = dropwhile(lambda entry: getattr(entry, "attempt", None) != attempt, entries)
    _stop_on_interrupt(job)
    terminal.reporter.say(f"Started {job.name}")
    try:
        if print_log:
            print_log(entries)
        else:
            terminal.log_view().print(entries, sys.stdout, sys.stderr)
        sys.exit(terminal.print_verdict(job))
    except BrokenPipeError:  # `head` has had enough, or Ctrl-C has ended `tee`; the exit code is still the job's
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(terminal.EXIT_CODES[job.wait()])


def _stop_on_interrupt(job: Job) -> None:
    """Have the first Ctrl-C stop the job, the second end it at once, and the third leave the command.

    The log goes on while the job stops, so that the script can be seen to save.
    """
    count = 0

    def on_interrupt(*_: object) -> None:
        nonlocal count
        count += 1
        if count > 2:
            sys.exit(terminal.EXIT_CODES[Status.STOPPED])  # only the archives are left, and they go on
        job.stop(now=count == 2)
        text = "Ending the script now" if count == 2 else "Stopping the job. Press Ctrl-C again to end it at once"
        with suppress(BrokenPipeError):
            os.write(2, f"\n{terminal.notice(text)}".encode())  # the interrupted code may be inside a print

    signal.signal(signal.SIGINT, on_interrupt)


def _print_plan(plan: HostPlan) -> None:
    """Print what one host would run, for `--dry-run`."""
    environment = plan.environment
    python = environment.python or "chosen on the node"
    if environment.inherit:
        python += ", with its packages"
    installs = [each for each in (environment.framework, *environment.requirements) if each]
    defaults = {name: value for name, value in plan.env_defaults.items() if name not in os.environ}
    variables = sorted((defaults | plan.env).items())

    runtime = ("Image", environment.image) if environment.image else ("Python", python)
    rows = [("Folder", plan.working_folder), runtime, ("Installs", ", ".join(installs))]
    for name, channel in plan.channels.items():
        rows.append(("Channel", f"{name}: {channel.source} ({channel.mode})"))
    for process in plan.processes:
        rows.append((process.role or f"Rank {process.rank}", _as_shell_line(process)))
    for name, text in plan.files.items():
        rows.append(("File", f"{name}: {text}"))
    rows.append(("Variables", "\n".join(f"{name}={shlex.quote(value)}" for name, value in variables)))

    click.secho(plan.host.name, bold=True)
    terminal.print_rows([(label, text) for label, text in rows if text], width=9)


def _as_shell_line(process: Process) -> str:
    assignments = [f"{name}={shlex.quote(value)}" for name, value in process.env.items()]
    return " ".join([*assignments, shlex.join(process.argv)])
