"""`trainshed report` and `trainshed ui`."""

import json
from pathlib import Path

import click

from trainshed.cli import terminal
from trainshed.cli.jobs import job_argument
from trainshed.client.reports import Report
from trainshed.core.errors import InputError, explain
from trainshed.core.text import duration_text
from trainshed.tuning.lookup import find_job


@click.command(short_help="Say why a job is slow, and write a report.")
@job_argument()
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON, and write no file.")
@click.option("--output", "-o", type=click.Path(), help="The HTML file. Default: report.html in the job's folder.")
def report(job: str, as_json: bool, output: str | None) -> None:
    """Print what holds a job back, ranked by the time lost, and write one HTML file with all that was measured.

    A tuning stands for its best trial.
    """
    handle = find_job(job, reporter=terminal.reporter)
    found = handle.report()
    if as_json:
        click.echo(json.dumps(found.as_dict(), indent=2))
        return
    from trainshed.ui.report_file import write_report

    path = Path(output or handle.paths.folder).expanduser().absolute()
    try:
        if path.is_dir():
            path /= "report.html"
        write_report(handle, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {explain(error)}.") from None
    _print_report(found, path)


def _print_report(found: Report, path: Path) -> None:
    click.echo(f"{click.style(found.job, bold=True)}: {found.summary}")
    rows: list[tuple[str, str]] = []
    for finding in found.findings:
        lost = f"{duration_text(finding.seconds_lost)} lost. " if finding.seconds_lost else ""
        rows.append((finding.kind, f"{lost}{finding.evidence}.\n{finding.advice}"))
    if found.profile.input_cpu_share is not None:
        rows.append(("Input", f"{found.profile.input_cpu_share:.0%} of the CPU time"))
    rows.append(("Report", str(path)))
    terminal.print_rows(rows, max(len(label) for label, _ in rows))


@click.command(short_help="Show the jobs in a web page.")
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 takes any free one.")
@click.option("--open", "opens_browser", is_flag=True, help="Open it in a browser.")
def ui(port: int, opens_browser: bool) -> None:
    """Serve a page of the jobs, with their logs, metrics and profiles, to this machine alone.

    The printed address holds a token, which is new at each start unless TRAINSHED_UI_TOKEN gives one.
    """
    from trainshed.cli.page_server import serve_page

    serve_page(port, opens_browser=opens_browser)
