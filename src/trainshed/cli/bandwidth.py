"""`trainshed bandwidth`."""

import json
import re
import sys
from typing import Any

import click

from trainshed.cli import terminal
from trainshed.client import api
from trainshed.core.errors import InputError
from trainshed.core.text import size_text
from trainshed.sandbox import namespaces
from trainshed.system import paths

_PLACEMENT_KEYS = ("hosts", "network", "engine", "address")


@click.command(short_help="Measure latency and throughput between hosts.")
@click.argument("target", type=click.Path(), required=False)
@click.option("--hosts", metavar="N", type=int, help="Default: the target's, or 2.")
@click.option("--network", metavar="KIND", help="shared or private. Default: the target's, or private if it can be.")
@click.option(
    "--seconds", type=click.FloatRange(0, 600, min_open=True), default=0.3, help="For each row. Default: 0.3."
)
@click.option("--json", "as_json", is_flag=True, help="As an object.")
def bandwidth(target: str | None, seconds: float, as_json: bool, **flags: Any) -> None:
    """Time allreduce, and push and pull to a server, between hosts placed as the job file TARGET places them."""
    settings: dict[str, Any] = {"hosts": 2, "network": "shared" if namespaces.obstacle() else "private"}
    if target:
        spec = api.load_spec(target)
        settings = {key: getattr(spec, key) for key in _PLACEMENT_KEYS}
    settings |= {key: value for key, value in flags.items() if value is not None}
    if settings["hosts"] < 2:
        raise InputError("It takes two hosts to measure a link. Add --hosts 2.")
    results = _measure(settings, seconds)
    if as_json:
        document = {"hosts": settings["hosts"], "network": settings["network"], "results": results}
        click.echo(json.dumps(document, indent=2))
    else:
        _print_table(results)


def _print_table(results: list[dict[str, Any]]) -> None:
    click.secho(f"{'Work':10}{'Size':>8}{'Median':>14}{'Throughput':>14}{'On the link, each':>20}", bold=True)
    for row in results:
        size = _binary_size(row["bytes"])
        median = f"{row['seconds'] * 1000:.3f} ms"
        throughput = size_text(int(row["bytes"] / row["seconds"])) + "/s"
        on_the_link = "" if row["link_bytes"] is None else size_text(row["link_bytes"] // row["repeats"])
        click.echo(f"{row['work']:10}{size:>8}{median:>14}{throughput:>14}{on_the_link:>20}")


def _binary_size(size: int) -> str:
    """The size of a message, which is a power of two."""
    if size >= 1 << 20:
        return f"{size >> 20} MiB"
    if size >= 1 << 10:
        return f"{size >> 10} KiB"
    return f"{size} B"


def _measure(settings: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    """Run the measurement as an ordinary job, which is kept only if it fails. Returns a row for each work and size."""
    job = api.submit(
        paths.BANDWIDTH_SCRIPT, distribution="mpi", requirements=["numpy"], gpus=0, args=[str(seconds)], **settings
    )
    try:
        job.wait()
    except KeyboardInterrupt:
        job.remove(force=True)
        raise
    found = re.search(r"MEASURED (.*)", job.logs(rank=0))
    if not found:
        sys.exit(terminal.print_verdict(job))
    job.remove()
    return list(json.loads(found[1]))
