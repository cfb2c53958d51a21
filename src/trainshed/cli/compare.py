"""`trainshed compare`."""

import json
import shutil
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import click

from trainshed.cli import terminal
from trainshed.cli.jobs import job_argument
from trainshed.client.code_diff import CodeDiff
from trainshed.client.comparison import Comparison, Row
from trainshed.core import spellings
from trainshed.core.text import counted, one_line, printable

_ABSENT = "-"
_BEST = " *"
_GAP = "  "
_NARROWEST_CELL = 12
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

Table = list[list[str]]  # the first row is the heading


@click.command(short_help="Compare jobs' final metrics, and the settings that differ.")
@job_argument(nargs=-1, required=True)
@click.option("--diff", "shows_diff", is_flag=True, help="Also print the lines in which their code differs.")
@click.option("--json", "as_json", is_flag=True, help="All of it, as JSON.")
def compare(job: tuple[str, ...], shows_diff: bool, as_json: bool) -> None:
    """Show the final metrics of jobs, and the settings, packages and files in which they differ.

    A tuning stands for its trials, and then the best value of its objective has a star.
    """
    from trainshed.tuning import groups

    found = groups.compare(*groups.jobs_of(job, terminal.reporter))
    if as_json:
        click.echo(json.dumps(found.as_dict(), indent=2))
        return
    _print_values(found)
    for diff in found.code:
        _print_code(diff, shows_lines=shows_diff)
    if any(diff.files for diff in found.code) and not shows_diff:
        click.echo("--diff prints the lines that differ.", err=True)


def _print_values(found: Comparison) -> None:
    """Print the metrics and the differences: a column for each job, or a row if there are too many for that."""
    differences = [row for row in (*found.hyperparameters, *found.settings) if row.differs]
    differences += [row._replace(name=f"package {row.name}") for row in found.packages if row.differs]
    metrics = [[one_line(row.name), *_metric_cells(row)] for row in found.metrics]
    settings = [[one_line(row.name), *_setting_cells(row)] for row in differences]
    table = [["", *found.jobs], *metrics, *settings]
    columns = shutil.get_terminal_size().columns
    turned = [list(cells) for cells in zip(*table, strict=True)]
    if _width(table) > columns and _width(turned) < _width(table):
        _print_table(turned, columns)
    else:
        gap = [[""] * len(table[0])] if metrics and settings else []
        _print_table([table[0], *metrics, *gap, *settings], columns)
    if len(found.jobs) > 1 and not differences:
        click.echo("Their settings and packages are the same.")


def _metric_cells(row: Row) -> list[str]:
    cells = [_ABSENT if value is None else f"{value:.6g}" for value in row.values]
    return [cell + _BEST if index in row.best else cell for index, cell in enumerate(cells)]


def _setting_cells(row: Row) -> list[str]:
    """The values as they would be typed. Where two would then look alike, as 1 and "1" do, texts get quotes."""
    cells = [_as_typed(value) for value in row.values]
    if len(set(cells)) < len({repr(value) for value in row.values}):
        return [_ABSENT if value is None else one_line(spellings.as_json(value)) for value in row.values]
    return cells


def _as_typed(value: Any) -> str:
    if value is None:
        return _ABSENT
    return one_line(value if isinstance(value, str) and value else spellings.as_json(value))


def _width(table: Table) -> int:
    return sum(width + len(_GAP) for width in _column_widths(table)) - len(_GAP)


def _column_widths(table: Table) -> list[int]:
    return [max(map(len, column)) for column in zip(*table, strict=True)]


def _print_table(table: Table, columns: int) -> None:
    """Print aligned cells. If a terminal is too narrow, the widest go on in further lines; nothing is cut off."""
    widths = _column_widths(table)
    if sys.stdout.isatty():
        while sum(widths) + len(_GAP) * (len(widths) - 1) > columns and max(widths) > _NARROWEST_CELL:
            widths[widths.index(max(widths))] -= 1
    for number, cells in enumerate(table):
        pieces = [_in_pieces(cell, width) for cell, width in zip(cells, widths, strict=True)]
        for line in zip_longest(*pieces, fillvalue=""):
            click.secho(_joined(line, widths), bold=number == 0 or None)


def _in_pieces(cell: str, width: int) -> list[str]:
    return [cell[start : start + width] for start in range(0, len(cell), max(width, 1))] or [""]


def _joined(cells: Sequence[str], widths: Sequence[int]) -> str:
    return _GAP.join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip()


def _print_code(diff: CodeDiff, *, shows_lines: bool) -> None:
    if diff.obstacle:
        click.echo(f"\nThe code of {diff.job} is not compared: {diff.obstacle}.")
    if not diff.files:
        return
    click.secho(f"\nFrom {diff.base} to {diff.job}, the code differs in {counted(len(diff.files), 'file')}", bold=True)
    for file in diff.files:
        added = sum(line.startswith("+") for line in file.lines)
        removed = sum(line.startswith("-") for line in file.lines)
        click.echo(f"  {one_line(file.name)}: {file.change}, {file.note or f'+{added} -{removed}'}")
        for line in file.lines if shows_lines else ():
            click.secho(f"    {printable(line)}", fg=_DIFF_COLOURS.get(line[:1]))
