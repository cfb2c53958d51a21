"""What `trainshed show` prints of a job."""

import csv
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from trainshed.cli import terminal
from trainshed.client.description import version_rows
from trainshed.client.job import Job
from trainshed.client.redacted import redacted_description, redacted_record
from trainshed.client.summary import Rows, duration, result_rows
from trainshed.client.transform_description import main_settings
from trainshed.core.sagemaker import Kind
from trainshed.core.sizes import size_text
from trainshed.core.spec import JobSpec
from trainshed.core.text import duration_text, one_line, spreadsheet_text
from trainshed.system import paths
from trainshed.tuning import lookup

LABEL_WIDTH = 15

_METRIC_FIELDS = ["metric", "value", "time", "host", "rank", "attempt"]


def print_metrics(job: Job) -> None:
    """Print every value of a job's metrics as CSV."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_METRIC_FIELDS)
    writer.writerows(_metric_rows(job))


def print_metrics_of_several(jobs: Sequence[Job], column: str) -> None:
    """As `print_metrics`, with the name of the job in a further column."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*_METRIC_FIELDS, column])
    for job in jobs:
        writer.writerows([*row, job.name] for row in _metric_rows(job))


def _metric_rows(job: Job) -> Iterator[Sequence[object]]:
    for name, points in job.metrics().items():
        cell = spreadsheet_text(one_line(name))
        yield from (point._replace(name=cell) for point in points)


def print_overview(job: Job) -> None:
    description = redacted_description(job.describe())
    record = redacted_record(job.record)
    status = record.phase.status
    transitions = description["SecondaryStatusTransitions"]
    doing = f": {transitions[-1]['StatusMessage']}" if transitions and not status.ended else ""
    parent = lookup.parent_of(record)
    rows = [
        ("Kind", "" if record.kind is Kind.TRAINING else record.kind.replace("-", " ")),
        ("Created", terminal.local_time(record.created_at)),
        ("Duration", duration(record)),
        ("Trial of" if parent and parent.kind is Kind.TUNING else "Step of", parent.name if parent else ""),
        *([] if "spec" in record.damaged else setting_rows(record.spec)),
        ("Transform", _transform_text(description) if record.kind is Kind.TRANSFORM else ""),
        ("Start", one_line(record.facts.start or "")),
        ("Digest", (record.facts.image or "").rpartition("@")[2]),
        ("Note", "" if "resolution" in record.damaged else record.resolution.environment.stand_in or ""),
        *result_rows(record, job.final_metrics),
        ("Checkpoints", description["Trainshed"]["Checkpoints"] or ""),
        ("Folder", description["Trainshed"]["Folder"]),
        *version_rows(record.facts),
    ]
    click.secho(record.name, bold=True)
    phase = click.style(record.phase_word, fg=terminal.STATUS_COLOURS[status])
    terminal.print_styled_row("Status", phase + one_line(doing), width=LABEL_WIDTH)
    terminal.print_rows([(label, text) for label, text in rows if text], width=LABEL_WIDTH)


def _transform_text(description: dict[str, Any]) -> str:
    return "\n".join(one_line(f"{name} = {value}") for name, value in main_settings(description).items())


def setting_rows(spec: JobSpec) -> Rows:
    """The main settings of a spec whose secrets have been hidden."""
    folder = "" if spec.source_dir == str(paths.no_code()) else spec.source_dir
    return [
        ("Script", one_line(" in ".join(filter(None, (spec.entry_point, folder))))),
        ("Arguments", one_line(shlex.join(spec.args))),
        ("Image", one_line(spec.image or "")),
        ("Framework", spec.framework or ""),
        ("Hosts", str(spec.hosts)),
        ("Memory", f"{size_text(spec.memory)} for each host" if spec.memory else ""),
        ("Queue", {True: "yes", False: "no", None: ""}[spec.queue]),
        ("Priority", str(spec.priority or "")),
        ("Keep alive", duration_text(spec.keep_alive) if spec.keep_alive else ""),
        ("Channels", "\n".join(one_line(f"{name}: {channel.source}") for name, channel in spec.channels.items())),
        ("Hyperparameters", "\n".join(f"{one_line(name)} = {value!r}" for name, value in spec.hyperparameters.items())),
    ]
