"""Submitting a job: load, resolve, check, record, start. Until it is recorded, a refusal leaves nothing behind."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trainshed.client import job_code
from trainshed.client.data_checks import check_channels
from trainshed.client.job_checks import check_environment, check_job, check_name_is_free
from trainshed.client.names import default_name
from trainshed.client.resolver import resolve, with_stand_in
from trainshed.contracts.api import JobDefinition
from trainshed.core import launchers
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.events import Notice
from trainshed.core.plan import EntryKind, EnvironmentRequest, HostPlan, Resolution
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec
from trainshed.core.status import StopRequest
from trainshed.engines.api import Needs
from trainshed.engines.registry import engine_of
from trainshed.planning.host_plans import plan_hosts
from trainshed.store import log
from trainshed.store.database import Store, open_store
from trainshed.store.records import Facts
from trainshed.store.reservations import Request
from trainshed.store.runs import NewRun
from trainshed.supervisor.queue.demand import is_queued, request_of
from trainshed.supervisor.queue.tickets import new_ticket
from trainshed.supervisor.runs import start
from trainshed.system import paths
from trainshed.system.paths import JobPaths


class Origin(NamedTuple):
    """What the SageMaker API, a tuner or `rerun` knows of a job that it submits."""

    kind: Kind = Kind.TRAINING
    code: Path | None = None  # a snapshot that `prepare` has taken, or an earlier job's
    parent: int | None = None  # the run that submits the job
    request: dict[str, Any] | None = None
    warnings: Sequence[str] = ()  # for the job's log
    version_lines: str = ""  # an earlier job's versions, to which this one is bound
    image: str | None = None  # an earlier job's image with its digest, to which this one is bound
    parallel_jobs: int = 1  # how many its parent runs at once
    launcher: str | None = None  # the job whose script has asked the API for this one
    is_rerun: bool = False


_FROM_THE_USER = Origin()


def submit(spec: JobSpec, reporter: Reporter, origin: Origin = _FROM_THE_USER) -> str:
    """Start the job and return its name. `reporter` is told of anything slow; warnings go into the job's log."""
    home = paths.home()
    warnings: list[Notice] = []
    reporter = _holding_warnings(reporter, warnings)
    for text in origin.warnings:
        reporter.warn(text)
    try:
        with job_code.loaded(spec, reporter, origin.code) as code:
            spec, resolution = resolve(spec, code, reporter)
            resolution = with_stand_in(resolution, origin.warnings)
            resolution = _with_origin(resolution, spec, origin)
            check_job(origin.kind, spec, resolution, home, origin.request)
            request = _request_for_room(origin.kind, spec, resolution)
            with start.staging(home) as staged:
                notes = job_code.snapshot(spec, code, staged.paths.code, reporter)
                if origin.code and not spec.in_place:
                    facts = job_code.kept_facts(origin.code)
                else:
                    facts = job_code.facts_of(spec, notes, reporter)
                job_code.keep_facts(facts, staged.paths.code)
                facts.version_lines = origin.version_lines
                facts.image = origin.image
                check_environment(resolution.environment, staged.paths.code, reporter)
                log.append(JobPaths(staged.paths.folder).log, warnings)
                return _record_and_launch(spec, resolution, facts, origin, request, staged)
    except OSError as error:
        raise TrainshedError(f"Cannot submit the job: {explain(error)}") from None


def submit_without_script(spec: JobSpec, reporter: Reporter, origin: Origin) -> str:
    """As `submit`, for a job that has no code and no environment of its own, as a transform job has none."""
    check_channels(spec, reporter)
    resolution = Resolution(EntryKind.COMMAND, EnvironmentRequest("", inherit=False), spec.gpus or 0, ports_per_host=0)
    resolution = _with_origin(resolution, spec, origin)
    request = _request_for_room(origin.kind, spec, resolution)
    try:
        with start.staging(paths.home()) as staged:
            warnings = [Notice(time.time(), text, warning=True) for text in origin.warnings]
            log.append(JobPaths(staged.paths.folder).log, warnings)
            return _record_and_launch(spec, resolution, Facts(), origin, request, staged)
    except OSError as error:
        raise TrainshedError(f"Cannot submit the job: {explain(error)}") from None


def prepare(spec: JobSpec, target: Path, reporter: Reporter) -> JobSpec:
    """Check a job and take its snapshot, for many jobs like it. Returns the spec that they are to start from."""
    without_warnings = _holding_warnings(reporter, [])  # each of those jobs will log them
    with job_code.loaded(spec, reporter) as code:
        spec, resolution = resolve(spec, code, without_warnings)
        check_job(Kind.TRAINING, spec, resolution, paths.home())
        notes = job_code.snapshot(spec, code, target, reporter)
    job_code.keep_facts(job_code.facts_of(spec, notes, reporter), target)
    check_environment(resolution.environment, target, without_warnings)
    return spec


def preview(spec: JobSpec, reporter: Reporter, origin: Origin = _FROM_THE_USER) -> list[HostPlan]:
    """The plans that the job would run. Records nothing and installs nothing."""
    for text in origin.warnings:
        reporter.warn(text)
    with job_code.loaded(spec, reporter, origin.code) as code:
        spec, resolution = resolve(spec, code, reporter)
    if not origin.code:
        job_code.preview(spec, reporter)
    name = spec.name or default_name(spec)
    job = JobPaths.of(paths.home(), name, Kind.TRAINING)
    engine = engine_of(spec)(spec, job)
    hosts, warnings = engine.preview(Needs.of(spec, resolution))
    for warning in warnings:
        reporter.warn(warning)
    return plan_hosts(JobDefinition(Kind.TRAINING, name, spec, None), resolution, hosts, str(job.code))


def _with_origin(resolution: Resolution, spec: JobSpec, origin: Origin) -> Resolution:
    """The resolution, with all that follows from where the job comes from."""
    if spec.gpus is None and resolution.gpus_per_host > 1:
        resolution = replace(resolution, gpus_per_host=max(1, resolution.gpus_per_host // origin.parallel_jobs))
    is_from_api = origin.request is not None
    return replace(
        resolution,
        queues_by_default=is_from_api or origin.parent is not None,
        keeps_by_default=origin.is_rerun or origin.parent is not None,
        parallel_jobs=origin.parallel_jobs,
        launcher=origin.launcher or launchers.named_in(os.environ.get(launchers.VARIABLE, "")),
        needs_server=is_from_api and paths.SERVER_VARIABLE in os.environ,
    )


def _request_for_room(kind: Kind, spec: JobSpec, resolution: Resolution) -> Request | None:
    """What the job will wait for on this machine, if anything. Its name is still to be filled in."""
    if not engine_of(spec).hosts_are_here or not (resolution.gpus_per_host or is_queued(spec, resolution)):
        return None
    return request_of(kind, "", spec, resolution, spec.hosts)


def _record_and_launch(
    spec: JobSpec, resolution: Resolution, facts: Facts, origin: Origin, request: Request | None, staged: start.Staged
) -> str:
    """Record a staged job with its place in the queue, start its process, and return its name."""
    home = paths.home()
    with open_store(home) as store, store.transaction():
        name = _free_name(origin.kind, spec, store, home)
        job = NewRun(origin.kind, name, spec, resolution, facts, origin.parent, origin.request)
        run = start.record(job, staged, store, home)
        if request:  # now, so that no later job's supervisor can get there first
            store.reservations.put(new_ticket(run, replace(request, name=name), spec.priority, store, home))
        store.jobs_of(origin.kind).get(name)  # decoding is slow the first time, and a forked supervisor gains by it too
    _launch(origin.kind, name, staged.lock, home)
    return name


def _launch(kind: Kind, name: str, lock: int, home: Path) -> None:
    """Start the job's supervisor. A Ctrl-C meanwhile stops the job, whose name its submitter will never learn."""
    try:
        start.launch(kind, name, lock, home)
    except KeyboardInterrupt:
        with open_store(home) as store:
            store.runs.request_stop(store.jobs_of(kind).get(name).id, StopRequest.NOW)
        raise


def _holding_warnings(reporter: Reporter, held: list[Notice]) -> Reporter:
    """A reporter that adds warnings to `held`, and passes all else on."""

    def report(notice: Notice) -> None:
        if notice.warning:
            held.append(notice)
        else:
            reporter.report(notice)

    return Reporter(report)


def _free_name(kind: Kind, spec: JobSpec, store: Store, home: Path) -> str:
    """The job's name, checked again now that no other submitter can take it."""
    name = spec.name or default_name(spec)
    while not spec.name and store.jobs_of(kind).find(name):
        name = default_name(spec)
    check_name_is_free(kind, name, spec, store, home)
    return name
