"""A job's report as one HTML file that needs nothing else."""

from pathlib import Path

from trainshed.client.job import Job
from trainshed.store.database import open_store
from trainshed.system import paths
from trainshed.system.files import named_output
from trainshed.ui import charts
from trainshed.ui.rendering import STATIC, chart_library, render


def write_report(job: Job, path: Path) -> None:
    record, report = job.record, job.report()
    with open_store(paths.home()) as store:
        drawn = {
            "resources": charts.resource_charts(report.profile, record),
            "metrics": charts.metric_charts(store, [record]),
        }
    scripts = [STATIC / "theme.js", *([chart_library(), STATIC / "charts.js"] if any(drawn.values()) else [])]
    style, *scripts_text = (file.read_text("utf-8") for file in (STATIC / "style.css", *scripts))
    with named_output(path, durable=False) as file:
        file.write(render("report.html", job=record, report=report, charts=drawn, style=style, scripts=scripts_text))
