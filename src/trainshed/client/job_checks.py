"""What must hold before a job is recorded. Each check raises `InputError`, and changes nothing."""

import os
from pathlib import Path
from typing import Any

from trainshed.client.data_checks import check_not_taken, check_output
from trainshed.client.names import default_name
from trainshed.contracts.api import JobDefinition
from trainshed.contracts.registry import CONTRACTS
from trainshed.core.errors import InputError
from trainshed.core.locations import is_s3
from trainshed.core.plan import EnvironmentRequest, Host, Resolution
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec
from trainshed.planning.host_plans import plan_hosts
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import Requirements
from trainshed.sandbox import plain_paths
from trainshed.store.database import Store, open_store
from trainshed.store.records import JobRecord
from trainshed.system.paths import SERVER_VARIABLE, JobPaths, remote_artifacts


def check_job(
    kind: Kind, spec: JobSpec, resolution: Resolution, home: Path, request: dict[str, Any] | None = None
) -> None:
    """Check all that needs no snapshot: the job can be planned, its name is free, and its places can be written."""
    name = spec.name or default_name(spec)
    job = JobDefinition(kind, name, spec, request)
    _check_plannable(job, resolution, home)
    with open_store(home) as store:  # also for a job with no name, so that the home is made or upgraded by now
        if spec.name:
            check_name_is_free(kind, spec.name, spec, store, home)
    if spec.checkpoints:
        from trainshed.client.checkpoint_checks import check_checkpoints  # other jobs do not pay for it

        check_checkpoints(spec, home, name)
    if spec.output:
        check_output(spec.output, name)
    sent_as_files = [output for output in CONTRACTS[kind].outputs(job) if output.uri]
    if spec.tensorboard_output or not spec.compress_output or sent_as_files:
        from trainshed.client.upload_checks import check_uploads  # few jobs have any of them

        check_uploads(spec, name, sent_as_files)


def check_name_is_free(kind: Kind, name: str, spec: JobSpec, store: Store, home: Path) -> None:
    """Refuse a name that a job has, or under which a removed one has left files."""
    taken = store.jobs_of(kind).find(name)
    if taken:
        raise InputError(
            f'A job named "{taken.name}" already exists ({taken.phase}).'
            f" Choose another --name, or remove it with `trainshed rm {taken.reference}`."
        )
    check_not_taken(JobPaths.of(home, name, kind), spec.output)
    if kind is Kind.TRAINING and spec.output and is_s3(spec.output):
        _check_spares_packages(name, spec.output, store, home)


def _check_spares_packages(name: str, output: str, store: Store, home: Path) -> None:
    """Refuse the name of a removed job whose model is registered, since the new job would write over that model."""
    from trainshed.store import trainers  # a job with local output does not pay for it

    folder = remote_artifacts(output, name)
    for archive in (f"{folder}/model.tar.gz", f"{folder}/model"):
        packages = store.resources.mentioning(Kind.MODEL_PACKAGE, archive)
        if packages and trainers.find_kept(archive, home):
            raise InputError(
                f'A job named "{name}" would replace {archive}, which a removed job of that name made for the model'
                f" package {packages[0].name}. Choose another name, or delete that package."
            )


def check_environment(request: EnvironmentRequest, code: Path, reporter: Reporter) -> None:
    """Refuse requirements that cannot be read or resolved. Whether they resolve on a node, only that node can tell."""
    if request.image:
        return  # only the image's own pip can tell
    recipe = None if request.is_open else Recipe(request, code)
    requirements = recipe.requirements if recipe else Requirements(request.requirements, code, request.provided)
    for name in requirements.skipped:
        reporter.warn(
            f"{name} is not installed, since Trainshed brings its own; drop_ins = false installs the real one"
        )
    if recipe and recipe.installs and not recipe.ready_mark.exists():
        from trainshed.runtimes import builder  # a usual job does not pay for it

        reporter.say("Resolving the job's requirements")
        builder.check(recipe, reporter)


def check_has_its_s3(record: JobRecord, home: Path, command: str) -> None:
    """Refuse to use a job of the SageMaker API where its URIs would lead to AWS itself."""
    with open_store(home) as store:
        came_through_api = store.runs.request(record.id) is not None
    if came_through_api and not os.environ.get(SERVER_VARIABLE):
        raise InputError(
            f"{record.name} came through the SageMaker API, and needs its S3."
            f" Run: trainshed exec -- trainshed {command} {record.reference}"
        )


def _check_plannable(job: JobDefinition, resolution: Resolution, home: Path) -> None:
    """Plan the job for a made-up host, which finds unknown placeholders and oversized values."""
    ports = [0] * resolution.ports_per_host * job.spec.hosts
    folder = str(JobPaths.of(home, job.name, job.kind).hosts)
    stand_in = Host("algo-1", "127.0.0.1", "lo", 1, [], ports, folder, plain_paths.FEATURES)
    plan_hosts(job, resolution, [stand_in], "")
