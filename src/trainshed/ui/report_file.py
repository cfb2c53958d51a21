"""A job's report as one HTML file that needs nothing else."""

from pathlib import Path

from trainshed.client.job import Job
from trainshed.store.database import open_store
from trainshed.system import paths
from trainshed.system.files import named_output
from trainshed.ui import charts
from trainshed.ui.renderer import STATIC, chart_library, render


def write_report(job: Job, path: Path) -> None:
    """Write the job's findings and charts, with the styles and scripts that show them."""
    record = job.record
    report = job.report()
    with open_store(paths.home()) as store:
        drawn = {
            "resources": charts.resource_charts(report.profile, record),
            "metrics": charts.metric_charts(store, [record]),
        }
    script_files = [STATIC / "theme.js"]
    if any(drawn.values()):  # Plotly takes megabytes
        script_files += [chart_library(), STATIC / "charts.js"]
    scripts = [script.read_text("utf-8") for script in script_files]
    style = (STATIC / "style.css").read_text("utf-8")
    with named_output(path, durable=False) as file:
        file.write(render("report.html", job=record, report=report, charts=drawn, style=style, scripts=scripts))
