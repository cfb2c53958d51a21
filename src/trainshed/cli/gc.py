"""`trainshed gc`."""

import time
from collections import Counter

import click

from trainshed.core.text import size_text


@click.command(short_help="Show what takes room, and reclaim it.")
@click.option("--older-than", "days", type=click.FloatRange(0), default=30, metavar="DAYS", help="Default: 30.")
@click.option("--jobs", is_flag=True, help="Also jobs and tunings that old, with their models and checkpoints.")
@click.option("--delete", is_flag=True, help="Reclaim it. Without this, nothing is changed.")
def gc(days: float, jobs: bool, delete: bool) -> None:
    """Show what environments, downloads and jobs hold, and how much of it has lain unused for DAYS.

    Whatever a running job or a served model uses is left alone, from any home that shares the cache.
    """
    from trainshed.cli.jobs import warn_of_damage
    from trainshed.client import api
    from trainshed.client.disk_usage import holdings
    from trainshed.operations import disk_usage as of_endpoints
    from trainshed.tuning import tunings

    warn_of_damage(api.list_records())
    before = time.time() - days * 24 * 3600
    counts, sizes, old = Counter[str](), Counter[str](), Counter[str]()
    for holding in [*holdings(), *tunings.holdings(), *of_endpoints.holdings()]:
        counts[holding.kind] += 1
        sizes[holding.kind] += holding.size
        is_old = holding.used_at is not None and holding.used_at <= before
        if is_old and (jobs or holding.kind not in ("Jobs", "Tunings")) and (not delete or holding.remove()):
            old[holding.kind] += holding.size
    click.secho(f"{'':12}  {'COUNT':>9}  {'SIZE':>9}  {'RECLAIMED' if delete else 'UNUSED':>9}", bold=True)
    for kind, count in counts.items():
        click.echo(f"{kind:12}  {count:9,}  {size_text(sizes[kind]):>9}  {size_text(old[kind]):>9}")
    if not delete:
        advice = (
            f"--delete reclaims {size_text(old.total())}." if old else f"Nothing has lain unused for {days:g} days."
        )
        click.echo(advice + " Jobs count only with --jobs." * (not jobs and "Jobs" in counts), err=True)
