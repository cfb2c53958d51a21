"""The commands that work with what a job has left: `get`, `shell`, `metric` and `tensorboard`.

What each needs is imported when it is run, since `trainshed --help` loads this module.
"""

import signal
import sys
from pathlib import Path

import click

from trainshed.cli import terminal
from trainshed.cli.jobs import job_argument
from trainshed.cli.spec_flags import split_pair
from trainshed.core.errors import TrainshedError
from trainshed.core.text import counted, one_line
from trainshed.system import paths
from trainshed.tuning.lookup import find_job


@click.command(short_help="Unpack a job's model, output and TensorBoard logs.")
@job_argument()
@click.argument("folder", type=click.Path(path_type=Path), required=False)
def get(job: str, folder: Path | None) -> None:
    """Unpack JOB's results into FOLDER/model, FOLDER/output and FOLDER/tensorboard. Nothing is overwritten.

    The default FOLDER has the job's name. A tuning stands for its best trial.
    """
    from trainshed.client.results import get_results

    handle = find_job(job, reporter=terminal.reporter)
    for filled in get_results(handle.record, handle.paths, folder or Path(handle.name), terminal.reporter):
        click.echo(one_line(str(filled)))


@click.command(short_help="Open a shell in a copy of a job's /opt/ml.")
@job_argument()
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def shell(job: str, command: tuple[str, ...]) -> None:
    """Open a shell, or run COMMAND, with JOB's code, environment, variables, channels and results.

    It works on a copy, so the job stays as it is. Files that you write there are kept in the job's folder.
    """
    from trainshed.client.shell import open_shell

    handle = find_job(job, reporter=terminal.reporter)
    signal.signal(signal.SIGHUP, lambda number, _: sys.exit(128 + number))  # so that the copy is cleared up
    sys.exit(open_shell(handle.record, paths.home(), command, terminal.log_view(), terminal.reporter))


@click.command(short_help="Collect a metric from the log of a job that has ended.")
@job_argument()
@click.argument("metrics", nargs=-1, required=True, metavar="NAME=REGEX...")
def metric(job: str, metrics: tuple[str, ...]) -> None:
    """Collect metrics from JOB's log, as if it had been run with them. A pattern replaces one of the same name.

    \b
    Example: trainshed metric last 'loss=loss: (\\S+)'
    """
    from trainshed.client.late_metrics import add_metrics

    patterns = dict(split_pair("metric JOB", text) for text in metrics)
    handle = find_job(job, reporter=terminal.reporter)
    add_metrics(handle.record, paths.home(), patterns, terminal.reporter)
    rows = [
        (one_line(name), f"{counted(len(points), 'value')}, the last {points[-1].value:.6g}")
        for name, points in handle.metrics().items()
        if name in patterns
    ]
    terminal.print_rows(rows, max(len(name) for name, _ in rows))


@click.command(short_help="Run TensorBoard on jobs' logs.")
@job_argument(nargs=-1, required=True)
@click.option("--port", type=click.IntRange(0, 65535), help="Default: the first free one from 6006 on.")
def tensorboard(job: tuple[str, ...], port: int | None) -> None:
    """Run TensorBoard on the logs of these jobs, live, until Ctrl-C. A tuning stands for its trials.

    The printed address holds a token, without which TensorBoard answers nothing.
    """
    from trainshed.client.tensorboard import TensorBoard
    from trainshed.tuning.groups import jobs_of

    jobs = jobs_of(job, terminal.reporter)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with TensorBoard(jobs, port, terminal.reporter) as board:
        try:
            click.echo(board.url)
            raise TrainshedError(f"TensorBoard has ended with the code {board.wait()}.")
        except KeyboardInterrupt:
            pass  # that is how it is meant to end
