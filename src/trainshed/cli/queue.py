"""`trainshed queue`."""

import json
import time

import click

from trainshed.cli import columns, terminal
from trainshed.cli.columns import Column
from trainshed.client.queue import Entry, Queue, move, present_queue
from trainshed.core.errors import InputError
from trainshed.core.sizes import size_text
from trainshed.core.spec_rules import MAX_PRIORITY
from trainshed.core.text import counted, duration_text, one_line
from trainshed.system import paths
from trainshed.tuning import lookup

_WAITING_SHOWN = 30


@click.command(short_help="Show what runs on this machine, what waits, and why.")
@click.argument("job", required=False, shell_complete=lambda _, __, start: lookup.completions(start))
@click.option("--priority", type=click.IntRange(-MAX_PRIORITY, MAX_PRIORITY), metavar="N", help="Give JOB this one.")
@click.option("--now", is_flag=True, help="Let JOB start without waiting for cores or memory.")
@click.option("--all", "-a", "everything", is_flag=True, help=f"More than the first {_WAITING_SHOWN} that wait.")
@click.option("--json", "as_json", is_flag=True, help="All of it, as an object.")
def queue(job: str | None, priority: int | None, now: bool, everything: bool, as_json: bool) -> None:
    """Show the jobs that hold this machine's cores, memory and GPUs, and those that wait, in their turn.

    With JOB, first change that waiting job's place.
    """
    if bool(job) != (now or priority is not None):
        raise InputError("To move a waiting job, give both its name and --priority or --now.")
    if job:
        move(lookup.find_job(job, reporter=terminal.reporter).record, paths.home(), priority=priority, now=now)
    present = present_queue(paths.home())
    if as_json:
        click.echo(json.dumps(_as_object(present), indent=2))
    else:
        _print(present, None if everything else _WAITING_SHOWN)


def _as_object(present: Queue) -> dict[str, object]:
    return {
        "capacity": present.capacity._asdict() | {"gpus": present.gpus},
        "running": [entry._asdict() for entry in present.running],
        "waiting": [entry._asdict() for entry in present.waiting],
        "other_gpu_users": present.other_gpu_users,
        "loaded": [each._asdict() for each in present.loaded],
    }


def _print(present: Queue, most_waiting: int | None) -> None:
    entries = [*present.running, *present.waiting[:most_waiting]]
    if entries:
        table = _columns(entries)
        click.echo("\n".join([columns.heading(table), *columns.lines(table)]))
    left_out = len(present.running) + len(present.waiting) - len(entries)
    if left_out:
        click.secho(f"and {counted(left_out, 'more job')}, which --all shows", dim=True)
    click.echo(present.summary if entries else f"No job runs or waits. {present.summary}")
    for device, user in present.other_gpu_users.items():
        click.echo(f"GPU {device} is used by {one_line(user)}.")
    for loaded in present.loaded:
        click.echo(loaded.summary)


def _columns(entries: list[Entry]) -> list[Column]:
    """The table, without the columns that would be empty."""
    now = time.time()
    table = [
        Column("NAME", [entry.name for entry in entries]),
        Column("PRIORITY", [str(entry.priority or "") for entry in entries], is_numbers=True),
        Column("CORES", [str(entry.cpus) for entry in entries], is_numbers=True),
        Column("MEMORY", [size_text(entry.memory) if entry.memory else "" for entry in entries], is_numbers=True),
        Column("GPUS", [str(entry.gpus or "") for entry in entries], is_numbers=True),
        Column("AGE", [duration_text(max(0, now - entry.since)) for entry in entries], is_numbers=True),
        Column("STATE", [_state(entry) for entry in entries]),
    ]
    return [column for column in table if any(column.cells)]


def _state(entry: Entry) -> str:
    if entry.reason:
        return entry.reason
    return click.style("Running", fg="cyan") + (f" on GPU {', '.join(entry.devices)}" if entry.devices else "")
