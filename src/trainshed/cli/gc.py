"""`trainshed gc`."""

from collections import defaultdict

import click

from trainshed.aws_api.reclaim import api as reclaim
from trainshed.aws_api.reclaim.api import DOWNLOADS, JOB_KINDS, Usage
from trainshed.cli import terminal
from trainshed.cli.jobs import warn_of_damage
from trainshed.client import api
from trainshed.core.text import counted, one_line, size_text

_MOST_DOWNLOADS_NAMED = 10  # in one folder; more of them share a line


@click.command(short_help="Show what takes room, and reclaim it.")
@click.option("--older-than", "days", type=click.FloatRange(0), default=30, metavar="DAYS", help="Default: 30.")
@click.option("--jobs", is_flag=True, help="Also jobs and tunings that old, and what removed ones left in S3.")
@click.option("--delete", is_flag=True, help="Reclaim it. Without this, nothing is changed.")
def gc(days: float, jobs: bool, delete: bool) -> None:
    """List the environments, images, downloads and jobs that have lain unused for DAYS, and show what takes room.

    Whatever a running job or a served model uses is left alone, from any home that shares the cache.
    """
    warn_of_damage(api.list_records())
    report = reclaim.gc(older_than=days, jobs=jobs, delete=delete)
    reclaimed = report.reclaimed
    if reclaimed:
        _print_list(reclaimed, "REMOVED" if delete else "WOULD REMOVE")
    _print_totals(report.items, "RECLAIMED" if delete else "UNUSED")
    for item in report.items:
        if item.reason_to_keep:
            click.echo(one_line(f"{item.name} is kept, since {item.reason_to_keep}."), err=True)
    if delete:
        return
    if reclaimed:
        advice = f"--delete reclaims {size_text(sum(item.size for item in reclaimed))}."
    else:
        advice = f"Nothing has lain unused for {days:g} days."
    if not jobs and any(item.kind in JOB_KINDS for item in report.items):
        advice += " Jobs, and what removed ones left in S3, count only with --jobs."
    click.echo(advice, err=True)


def _print_list(items: list[Usage], title: str) -> None:
    """Print a line for each item, the largest of each kind first."""
    click.secho(f"{title:12}  {'SIZE':>9}  {'LAST USED':10}  NAME", bold=True)
    for kind, of_kind in _by_kind(items).items():
        shown = _folded(of_kind) if kind == DOWNLOADS else of_kind
        for item in sorted(shown, key=lambda item: -item.size):
            day = terminal.local_time(item.used_at).split()[0] if item.used_at else "-"
            click.echo(f"{kind:12}  {size_text(item.size):>9}  {day:10}  {one_line(item.name)}")
    click.echo()


def _folded(downloads: list[Usage]) -> list[Usage]:
    """The downloads, with one item in place of all those of a folder that has many."""
    by_folder = defaultdict(list)
    for item in downloads:
        by_folder[item.name.rpartition("/")[0]].append(item)
    shown = []
    for folder, items in by_folder.items():
        if len(items) <= _MOST_DOWNLOADS_NAMED:
            shown += items
            continue
        where = f"in {folder}/" if folder else "whose URIs are not recorded"
        latest = max(items, key=lambda item: item.used_at or 0)
        size = sum(item.size for item in items)
        shown.append(latest._replace(name=f"{counted(len(items), 'object')} {where}", size=size))
    return shown


def _print_totals(items: list[Usage], last_title: str) -> None:
    """Print how much each kind takes, and how much of that is reclaimed."""
    click.secho(f"{'':12}  {'COUNT':>9}  {'SIZE':>9}  {last_title:>9}", bold=True)
    for kind, of_kind in _by_kind(items).items():
        size = sum(item.size for item in of_kind)
        reclaimed = sum(item.size for item in of_kind if item.is_reclaimed)
        click.echo(f"{kind:12}  {len(of_kind):9,}  {size_text(size):>9}  {size_text(reclaimed):>9}")


def _by_kind(items: list[Usage]) -> dict[str, list[Usage]]:
    by_kind = defaultdict(list)
    for item in items:
        by_kind[item.kind].append(item)
    return by_kind
