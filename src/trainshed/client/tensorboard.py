"""The real TensorBoard on some jobs' logs."""

import os
import secrets
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from trainshed.client.event_files import EventFiles
from trainshed.client.job import Job
from trainshed.core.errors import InputError, JobNotFoundError, TrainshedError, explain
from trainshed.core.plan import EnvironmentRequest
from trainshed.core.reporter import Reporter
from trainshed.core.text import some_of
from trainshed.engines.registry import engine_of
from trainshed.runtimes.api import RunningProcess, Workspace
from trainshed.runtimes.registry import prepare_runtime
from trainshed.sandbox import plain_paths
from trainshed.system import paths
from trainshed.system.files import remove_tree
from trainshed.system.scratch import claim

_REQUIREMENTS = ["tensorboard", "setuptools<81"]  # it imports pkg_resources, which later ones lack
_UPDATE_EVERY_S = 1
_ABANDONED_AFTER_S = 60
_WHERE_TO_WRITE = "A script should write them to /opt/ml/output/tensorboard"


class TensorBoard:
    """A TensorBoard that runs until `stop`, the end of a `with` block, or the end of this process."""

    def __init__(self, jobs: Sequence[Job], port: int | None, reporter: Reporter) -> None:
        """Install TensorBoard if need be, and start it. Raises `InputError` if the jobs have ended and have no logs."""
        self._reporter = reporter
        self._stopped = threading.Event()
        with ExitStack() as resources:
            scratch, lock = claim(paths.cache() / "tensorboard", "logs", kept_s=_ABANDONED_AFTER_S)
            resources.callback(remove_tree, scratch)
            resources.callback(os.close, lock)
            self._copies = {job: EventFiles(job.paths, scratch / "logs" / job.name) for job in jobs}
            self._settled: dict[Job, float] = {}  # when the jobs ended whose files have all been copied
            self._update()
            self._check_for_logs()
            self._process, self.url = _start(scratch, port, reporter, resources)
            updater = threading.Thread(target=self._keep_updating, daemon=True)
            updater.start()
            resources.callback(updater.join)
            resources.callback(self._stopped.set)
            self._resources = resources.pop_all()

    def __repr__(self) -> str:
        return f"<TensorBoard at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self) -> int:
        """Wait until TensorBoard ends by itself, which only a fault makes it do. Returns its exit code."""
        return self._process.wait()

    def stop(self) -> None:
        """End TensorBoard, and remove the copies of the logs. Safe to repeat."""
        self._resources.close()

    def _check_for_logs(self) -> None:
        lacking = [job.name for job, copies in self._copies.items() if copies.is_empty and job in self._settled]
        if len(lacking) == len(self._copies):
            raise InputError(f"No logs for TensorBoard were kept of {some_of(lacking)}. {_WHERE_TO_WRITE}.")
        if lacking:
            self._reporter.warn(f"No logs for TensorBoard were kept of {some_of(lacking)}. {_WHERE_TO_WRITE}")
        for job in self._copies.keys() - self._settled.keys():
            if not engine_of(job.spec).hosts_are_here:
                self._reporter.warn(f"{job.name} runs on a cluster, so its logs arrive only when an attempt ends")

    def _keep_updating(self) -> None:
        has_warned = False
        while not self._stopped.wait(_UPDATE_EVERY_S):
            try:
                self._update()
            except (OSError, TrainshedError) as error:
                if not has_warned:
                    self._reporter.warn(f"Cannot copy new logs for TensorBoard, and will try again: {explain(error)}")
                has_warned = True

    def _update(self) -> None:
        for job, copies in self._copies.items():
            with suppress(JobNotFoundError):  # what has been copied of it stays in view
                record = job.record
                if record.ended_at is None or self._settled.get(job) != record.ended_at:
                    copies.update(record)
                if record.ended_at:
                    self._settled[job] = record.ended_at


def _start(scratch: Path, port: int | None, reporter: Reporter, resources: ExitStack) -> tuple[RunningProcess, str]:
    """Start TensorBoard in an environment of its own, and return its process and its address."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    request = EnvironmentRequest(python, inherit=False, requirements=_REQUIREMENTS, is_open=True)
    workspace = Workspace(scratch, scratch / "environment", str(scratch), plain_paths.FEATURES, is_inside=True)
    runtime = prepare_runtime(request, workspace, reporter)
    variables = runtime.variables(runtime.inherited_variables(), [])
    variables["TRAINSHED_BOARD_TOKEN"] = secrets.token_urlsafe(16)
    output = scratch / "output"
    reader, writer = os.pipe()
    argv = ["python", str(paths.BOARD_SCRIPT), str(scratch / "logs"), "" if port is None else str(port), str(writer)]
    with open(reader) as answer:
        with open(writer, "wb"), output.open("wb") as file:
            process = runtime.start(argv, variables, file.fileno(), [writer])
        resources.callback(process.wait)
        resources.callback(process.kill)
        address = answer.read()
    if not address:
        process.wait()
        last_line = output.read_text(errors="replace").rstrip().rpartition("\n")[2]
        raise TrainshedError(f"TensorBoard did not start: {last_line}")
    return process, address
