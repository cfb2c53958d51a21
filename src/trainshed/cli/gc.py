"""`trainshed gc`."""

import time
from collections import Counter

import click

from trainshed.cli.jobs import warn_of_damage
from trainshed.client import api
from trainshed.client.disk_usage import disk_items
from trainshed.core.text import size_text

_DAY_S = 24 * 3600
_JOB_KINDS = ("Jobs", "Tunings")  # these go only with --jobs


@click.command(short_help="Show what takes room, and reclaim it.")
@click.option("--older-than", "days", type=click.FloatRange(0), default=30, metavar="DAYS", help="Default: 30.")
@click.option("--jobs", is_flag=True, help="Also jobs and tunings that old, with their models and checkpoints.")
@click.option("--delete", is_flag=True, help="Reclaim it. Without this, nothing is changed.")
def gc(days: float, jobs: bool, delete: bool) -> None:
    """Show what environments, downloads and jobs hold, and how much of it has lain unused for DAYS.

    Whatever a running job or a served model uses is left alone, from any home that shares the cache.
    """
    from trainshed.operations import disk_usage as of_endpoints
    from trainshed.tuning import tunings

    warn_of_damage(api.list_records())
    cutoff = time.time() - days * _DAY_S
    counts = Counter[str]()
    sizes = Counter[str]()
    old_sizes = Counter[str]()
    for item in [*disk_items(), *tunings.disk_items(), *of_endpoints.disk_items()]:
        counts[item.kind] += 1
        sizes[item.kind] += item.size
        is_old = item.used_at is not None and item.used_at <= cutoff
        if not is_old or (item.kind in _JOB_KINDS and not jobs):
            continue
        if delete and not item.remove():  # it is in use after all
            continue
        old_sizes[item.kind] += item.size

    click.secho(f"{'':12}  {'COUNT':>9}  {'SIZE':>9}  {'RECLAIMED' if delete else 'UNUSED':>9}", bold=True)
    for kind, count in counts.items():
        click.echo(f"{kind:12}  {count:9,}  {size_text(sizes[kind]):>9}  {size_text(old_sizes[kind]):>9}")
    if delete:
        return
    if old_sizes:
        advice = f"--delete reclaims {size_text(old_sizes.total())}."
    else:
        advice = f"Nothing has lain unused for {days:g} days."
    if "Jobs" in counts and not jobs:
        advice += " Jobs count only with --jobs."
    click.echo(advice, err=True)
