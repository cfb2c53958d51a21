"""The commands that look at jobs, end them and start them again."""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from trainshed.cli import terminal
from trainshed.cli.run import attend
from trainshed.client import api
from trainshed.client.description import summarise, version_rows
from trainshed.client.job import Job
from trainshed.client.redacted import redacted_description, redacted_record
from trainshed.client.summary import Rows, duration, result_rows
from trainshed.core.errors import InputError
from trainshed.core.sagemaker import host_names
from trainshed.core.status import Status
from trainshed.core.text import one_line, some_of, spreadsheet_text
from trainshed.store.records import JobRecord
from trainshed.supervisor.runs.removal import remove
from trainshed.system import paths

F = TypeVar("F", bound=Callable[..., Any])

_LISTED_BY_DEFAULT = 50
_COMPLETED_FROM_NEWEST = 500  # jobs among which the shell's completion looks
_LABEL_WIDTH = 15
_QUIET_STOP_S = 2  # a stop that takes longer is explained
_POLL_S = 0.05


def job_argument(**options: Any) -> Callable[[F], F]:
    """The argument JOB, which a shell can complete."""

    def complete(_: click.Context, __: click.Parameter, start: str) -> list[str]:
        return [job.name for job in api.list_jobs(limit=_COMPLETED_FROM_NEWEST) if job.name.startswith(start)]

    return click.argument("job", shell_complete=complete, **options)


def warn_of_damage(records: Iterable[JobRecord]) -> None:
    """Warn of each record that the store could not read whole."""
    for record in records:
        if record.damage:
            terminal.reporter.warn(record.damage)


@click.command("list")
@click.option("--status", type=click.Choice([each.value for each in Status], case_sensitive=False), help="Only these.")
@click.option("--all", "-a", "everything", is_flag=True, help=f"More than the newest {_LISTED_BY_DEFAULT}.")
@click.option("--json", "as_json", is_flag=True, help="All of them, as SageMaker's TrainingJobSummaries.")
def list_(status: str | None, everything: bool, as_json: bool) -> None:
    """List the jobs, newest first."""
    limit = None if everything or as_json else _LISTED_BY_DEFAULT + 1  # one more tells of older ones
    records = list(api.list_records(status=status, limit=limit))
    warn_of_damage(records)
    if as_json:
        click.echo(json.dumps([summarise(record) for record in records], indent=2))
        return
    if not records:
        click.echo("No such jobs." if status else "No jobs yet. Start one with `trainshed run`.", err=True)
        return
    width = max(len(record.name) for record in records)
    click.secho(f"{'NAME':{width}}  {'STATUS':18}  {'CREATED':19}  DURATION", bold=True)
    has_older = len(records) == limit
    for record in records[:-1] if has_older else records:
        phase = click.style(f"{record.phase:18}", fg=terminal.STATUS_COLOURS[record.phase.status])
        click.echo(f"{record.name:{width}}  {phase}  {terminal.local_time(record.created_at)}  {duration(record)}")
    if has_older:
        click.echo("There are older jobs; --all lists them too.", err=True)


@click.command()
@job_argument()
@click.option("--json", "as_json", is_flag=True, help="In the shape of SageMaker's DescribeTrainingJob.")
@click.option("--metrics", "as_metrics", is_flag=True, help="Every value of the job's metrics, as CSV.")
def show(job: str, as_json: bool, as_metrics: bool) -> None:
    """Show a job's status, settings and results."""
    handle = api.get_job(job)
    damage = handle.damage
    if damage:
        terminal.reporter.warn(damage)
    if as_metrics:
        _print_metrics(handle)
    elif as_json:
        click.echo(json.dumps(redacted_description(handle.describe()), indent=2))
    else:
        _print_overview(handle)


def _print_metrics(handle: Job) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["metric", "value", "time", "host", "rank", "attempt"])
    for name, points in handle.metrics().items():
        cell = spreadsheet_text(one_line(name))
        writer.writerows(point._replace(name=cell) for point in points)


def _print_overview(handle: Job) -> None:
    description = redacted_description(handle.describe())
    record = redacted_record(handle.record)
    status = record.phase.status
    transitions = description["SecondaryStatusTransitions"]
    doing = f": {transitions[-1]['StatusMessage']}" if transitions and not status.ended else ""
    rows = [
        ("Created", terminal.local_time(record.created_at)),
        ("Duration", duration(record)),
        *_setting_rows(record),
        *result_rows(record, handle.final_metrics),
        ("Checkpoints", description["Trainshed"]["Checkpoints"] or ""),
        ("Folder", description["Trainshed"]["Folder"]),
        *version_rows(record.facts),
    ]
    click.secho(record.name, bold=True)
    phase = click.style(record.phase, fg=terminal.STATUS_COLOURS[status])
    terminal.print_styled_row("Status", phase + one_line(doing), width=_LABEL_WIDTH)
    terminal.print_rows([(label, text) for label, text in rows if text], width=_LABEL_WIDTH)


def _setting_rows(record: JobRecord) -> Rows:
    if "spec" in record.damaged:
        return []
    spec = record.spec
    return [
        ("Script", one_line(f"{spec.entry_point} in {spec.source_dir}")),
        ("Framework", spec.framework or ""),
        ("Hosts", str(spec.hosts)),
        ("Channels", "\n".join(one_line(f"{name}: {channel.source}") for name, channel in spec.channels.items())),
        ("Hyperparameters", "\n".join(f"{one_line(name)} = {value!r}" for name, value in spec.hyperparameters.items())),
    ]


@click.command()
@job_argument()
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends. Ctrl-C leaves the job running.")
@click.option("--host", metavar="NAME", help="Only what this host printed.")
@click.option("--rank", metavar="N", type=click.IntRange(0), help="Only what this rank printed.")
@click.option("--attempt", metavar="N", type=click.IntRange(1), help="Only this attempt's part.")
@click.option("--timestamps", "-t", is_flag=True, help="Start each line with its time.")
@click.option("--raw", is_flag=True, help="Leave out the tags of host and rank.")
def logs(
    job: str, follow: bool, host: str | None, rank: int | None, attempt: int | None, timestamps: bool, raw: bool
) -> None:
    """Print a job's log."""
    handle = api.get_job(job)
    if host is not None:
        hosts = host_names(handle.spec.hosts)
        if host not in hosts:
            raise InputError(f'{handle.name} has no host "{host}". It has {some_of(hosts)}.')
    if attempt and not follow:
        latest = handle.record.facts.attempt
        if attempt > latest:
            raise InputError(f"{handle.name} has no attempt {attempt}. Its latest is {latest}.")
    entries = handle.log_entries(follow=follow, host=host, rank=rank, attempt=attempt)
    notices_stream = sys.stderr if raw else sys.stdout
    terminal.log_view(tags=not raw, timestamps=timestamps).print(entries, sys.stdout, notices_stream)


@click.command(short_help="Wait for a job to end, and exit as `run` does.")
@job_argument()
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0), help="Give up with exit code 124.")
def wait(job: str, timeout: float | None) -> None:
    """Wait for a job to end. Exit codes: 0 Completed, 1 Failed, 130 Stopped."""
    handle = api.get_job(job)
    try:
        handle.wait(timeout)
    except TimeoutError as error:
        click.echo(str(error), err=True)
        sys.exit(terminal.TIMED_OUT)
    sys.exit(terminal.print_verdict(handle))


@click.command(short_help="Stop a job, and keep what it saved.")
@job_argument()
@click.option("--now", is_flag=True, help="Give the script no time to save.")
@click.option("--no-wait", is_flag=True, help="Return as soon as the job has been asked.")
def stop(job: str, now: bool, no_wait: bool) -> None:
    """Send the script SIGTERM, give it the job's stop_grace to save, and keep what it saved."""
    handle = api.get_job(job)
    handle.stop(now=now)
    if no_wait:
        return
    try:
        handle.wait(timeout=_QUIET_STOP_S)
    except TimeoutError:
        text = f"The script has {handle.record.spec.stop_grace:g} s to end; `trainshed stop --now` ends it at once"
        terminal.reporter.say("Waiting for the job to end" if now else text)
        handle.wait()
    terminal.print_verdict(handle)


@click.command(short_help="Rehearse a spot interruption.")
@job_argument()
@click.option("--grace", metavar="SECONDS", type=float, help="Until SIGKILL. Default: the job's stop_grace.")
@click.option("--no-wait", is_flag=True, help="Return as soon as the job has been asked.")
def interrupt(job: str, grace: float | None, no_wait: bool) -> None:
    """Send the script SIGTERM, give it time to save, and start it again from its checkpoints."""
    handle = api.get_job(job)
    before = handle.record.facts.attempt
    handle.interrupt(grace=grace)
    if no_wait:
        return
    while True:
        record = handle.record
        if record.phase.status.ended:
            terminal.print_verdict(handle)
            return
        if record.facts.attempt > before and record.facts.attempt_started_at:
            click.echo(f"{handle.name} is running again, as attempt {record.facts.attempt}")
            return
        time.sleep(_POLL_S)


@click.command(short_help="Continue a job that has ended, from its checkpoints.")
@job_argument()
@click.option("--detach", "-d", is_flag=True, help="Print the job's name and return.")
def resume(job: str, detach: bool) -> None:
    """Start another attempt of a job that has ended, stream its log, and exit as `run` does."""
    handle = api.get_job(job)
    attempt = handle.record.facts.attempt + 1
    handle.resume()
    if detach:
        click.echo(handle.name)
    else:
        attend(handle, attempt)


@click.command(short_help="Remove jobs, with their logs and artifacts.")
@job_argument(nargs=-1, required=True)
@click.option("--force", "-f", is_flag=True, help="End a running job first.")
def rm(job: tuple[str, ...], force: bool) -> None:
    """Remove jobs, with their logs and artifacts. Archives that `output` put elsewhere stay."""
    records = {handle.name: handle.record for handle in map(api.get_job, job)}
    running = [name for name, record in records.items() if not record.phase.status.ended]
    if running and not force:
        raise InputError(f"Still running: {some_of(running)}. Nothing was removed; stop first, or add --force.")
    for name, record in records.items():
        remove(record, paths.home(), force=force)
        click.echo(f"Removed {name}")
