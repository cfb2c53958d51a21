"""`trainshed doctor`."""

import json
import sys

import click

from trainshed.client.machine_checks import examine

_COLOURS = {"ok": "green", "limited": "yellow", "broken": "red"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="As a list of findings.")
def doctor(as_json: bool) -> None:
    """Say what works here, and how to mend what does not."""
    findings = examine()
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for subject, state, detail, remedy in findings:
            coloured_state = click.style(f"{state:8}", fg=_COLOURS[state])
            click.echo(f"{coloured_state} {subject:10} {detail}")
            for line in remedy.splitlines():
                click.echo(f"{'':20}{line}")
    is_broken = any(finding.state == "broken" for finding in findings)
    sys.exit(1 if is_broken else 0)
