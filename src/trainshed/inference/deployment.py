"""All that a worker needs: the model on disk, its GPUs, and its handlers with their environment, or an image."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from trainshed.core.plan import SandboxFeatures
from trainshed.core.reporter import Reporter
from trainshed.inference import contents, environment, held_gpus, recorded_needs, sources, worker_variables
from trainshed.inference.choices import Choices
from trainshed.inference.containers import preparation
from trainshed.inference.gpu_needs import gpu_need
from trainshed.inference.handler_scripts import find_handlers
from trainshed.inference.launch import model_dir
from trainshed.inference.sources import PackedModel, Source
from trainshed.runtimes.api import Workspace
from trainshed.runtimes.containers.runtime import ImageRuntime
from trainshed.runtimes.registry import AnyRuntime, prepare_runtime
from trainshed.sandbox.registry import choose_sandbox
from trainshed.system import paths
from trainshed.system.files import copy_file, remove_tree
from trainshed.system.gpus import visible_gpus
from trainshed.system.nvidia_driver import load_unified_memory
from trainshed.system.scratch import claim

_ABANDONED_AFTER_S = 60
_STDERR = 2


class Deployment(Struct, frozen=True):
    """A model that is ready for workers to load."""

    sandbox: SandboxFeatures
    runtime: AnyRuntime
    variables: dict[str, str]  # without the runtime's own
    import_path: list[str]
    folder: str  # the model's
    tree: str  # an /opt/ml whose `model` is that folder, or is empty
    handlers: str | None = None  # the script that defines them
    framework: str | None = None  # whose default handlers do what that script does not
    saved_models: dict[str, dict[str, str]] = {}  # as `contents.saved_models` gives them
    code_folder: str | None = None  # what a container has in /opt/ml/code
    host_name: str | None = None
    gpus: list[str] = []  # of all its workers, as entries for CUDA_VISIBLE_DEVICES
    output: int = _STDERR  # the descriptor that gets what its workers print

    @property
    def is_container(self) -> bool:
        """Whether an image's own program serves the model."""
        return isinstance(self.runtime, ImageRuntime)

    def for_worker(self, worker: int, workers: int) -> Self:
        """The deployment as the worker with this number gets it, with its share of the GPUs."""
        gpus = held_gpus.share_of(self.gpus, worker, workers)
        return replace(self, gpus=gpus, variables=worker_variables.with_gpus(self.variables, gpus))


@contextmanager
def deploy(target: str | PackedModel, choices: Choices, reporter: Reporter) -> Iterator[Deployment]:
    """Fetch a model, take its GPUs and prepare its runtime. At the end, it is removed and the GPUs are let go."""
    limit_bytes = int(choices.max_unpacked_gb * 1e9)
    with scratch_folder() as scratch:
        if isinstance(target, PackedModel):
            source = target.unpack(scratch, limit_bytes)
        else:
            source = sources.fetch(target, scratch, limit_bytes, reporter)
        prepare = _prepare_container if preparation.has_image(source, choices) else _prepare_handlers
        with _holding_gpus(source, choices, reporter) as gpus:
            yield prepare(source, choices, gpus, scratch, reporter)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for unpacking, which a later start removes if this process is killed."""
    scratch, lock = claim(paths.cache() / "serving", "model", kept_s=_ABANDONED_AFTER_S)
    try:
        yield scratch
    finally:
        os.close(lock)  # first, since NFS keeps a deleted file in its folder for as long as it is open
        remove_tree(scratch)


def _holding_gpus(source: Source, choices: Choices, reporter: Reporter) -> AbstractContextManager[list[str]]:
    """Hold the GPUs that the model needs."""
    present = visible_gpus()
    if present:
        worker_variables.warn_of_own_devices(choices, reporter)
    if choices.reserved_gpus is not None:
        if choices.reserved_gpus:
            load_unified_memory()
        return nullcontext(list(choices.reserved_gpus))
    # An image may do anything with a model's files, and on SageMaker it would have the instance's GPUs.
    is_up_to_image = choices.instance_gpus and preparation.has_image(source, choices)
    framework = environment.framework_name(source, choices) if present and not is_up_to_image else None
    need = gpu_need(source, choices, framework, present, reporter)
    return held_gpus.holding(present, need, choices.holder, reporter)


def _prepare_container(
    source: Source, choices: Choices, gpus: list[str], scratch: Path, reporter: Reporter
) -> Deployment:
    """Get the image whose own program serves the model."""
    has_code = source.job_code and source.job_code.is_dir() and any(source.job_code.iterdir())
    code = _copy_of_code(source.job_code, scratch) if source.job_code and has_code else None
    sandbox = choose_sandbox().features
    container = preparation.prepare(source, choices, code, sandbox, scratch, reporter, gpu=bool(gpus))
    return Deployment(
        sandbox=sandbox,
        runtime=container.runtime,
        variables=container.variables,
        import_path=[],
        folder=str(container.model_folder),
        tree=str(container.tree),
        code_folder=str(code) if code else None,
        gpus=gpus,
    )


def _prepare_handlers(
    source: Source, choices: Choices, gpus: list[str], scratch: Path, reporter: Reporter
) -> Deployment:
    """Find the model's handlers, and prepare the runtime and the variables that they need."""
    job_code = _copy_of_code(source.job_code, scratch) if source.job_code else None
    saved_models = contents.saved_models(source.folder)
    handlers = find_handlers(source, choices, job_code, has_saved_model=bool(saved_models))
    if source.record and not source.job:
        recorded_needs.check_variables(source.record, handlers, {*os.environ, *choices.environment}, reporter)
    code = job_code or (handlers.parent if handlers else source.folder)
    request = environment.request_for(source, choices, handlers, code, reporter, gpu=bool(gpus))

    sandbox = choose_sandbox().features
    workspace = Workspace(code, scratch / "environment", owner=str(scratch), sandbox=sandbox, is_inside=False)
    runtime = prepare_runtime(request, workspace, reporter)
    if source.versions:
        recorded_needs.tell_of_differences(source.versions, runtime.versions(), reporter)
    import_path = worker_variables.import_path(source, handlers, job_code)
    variables = worker_variables.for_handlers(source, choices, runtime)
    variables["TRAINSHED_COMPAT"] = request.compat or ""
    variables["SM_MODEL_DIR"] = model_dir(sandbox, str(source.folder))
    if runtime.projects:
        copy = shutil.copytree(code, scratch / "code", symlinks=True)  # building one writes beside it
        runtime.install_projects(runtime.variables(variables, import_path), str(copy), reporter, reporter.say)

    (scratch / "ml/model").mkdir(parents=True)
    return Deployment(
        sandbox=sandbox,
        runtime=runtime,
        variables=variables,
        import_path=import_path,
        folder=str(source.folder),
        tree=str(scratch / "ml"),
        handlers=str(handlers) if handlers else None,
        framework=environment.framework_of_defaults(request, source, choices, handlers),
        saved_models=saved_models,
        gpus=gpus,
    )


def _copy_of_code(code: Path, scratch: Path) -> Path:
    """Copy the job's snapshot, since the job may be removed while its model is served."""
    copy = scratch / "job-code"
    if code.is_dir():
        shutil.copytree(code, copy, symlinks=True, copy_function=copy_file)
    return copy
