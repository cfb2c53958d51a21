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
        click.echo(
            json.dumps({"hosts": settings["hosts"], "network": settings["network"], "results": results}, indent=2)
        )
        return
    click.secho(f"{'Work':10}{'Size':>8}{'Median':>14}{'Throughput':>14}{'On the link, each':>20}", bold=True)
    for row in results:
        size, time, rate = row["bytes"], f"{row['seconds'] * 1000:.3f} ms", row["bytes"] / row["seconds"]
        label = f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" if size >> 10 else f"{size} B"
        crossed = "" if row["link_bytes"] is None else size_text(row["link_bytes"] // row["repeats"])
        click.echo(f"{row['work']:10}{label:>8}{time:>14}{size_text(int(rate)) + '/s':>14}{crossed:>20}")


def _measure(settings: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    """It is a job like any other, and is kept only if it fails."""
    job = api.submit(
        paths.BANDWIDTH_SCRIPT, distribution="mpi", requirements=["numpy"], gpus=0, args=[str(seconds)], **settings
    )
    try:
        job.wait()
    except KeyboardInterrupt:
        job.remove(force=True)
        raise
    if not (found := re.search(r"MEASURED (.*)", job.logs(rank=0))):
        sys.exit(terminal.print_verdict(job))
    job.remove()
    return list(json.loads(found[1]))
