"""All that a worker needs: the model on disk, its handlers, and an environment to run them in."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from trainshed.client.resolver import REPLACED_BY_DROP_INS
from trainshed.client.spec_loader import absolute, missing
from trainshed.core.errors import InputError
from trainshed.core.plan import EnvironmentRequest, SandboxFeatures
from trainshed.core.spec import split_framework
from trainshed.core.spec_parser import anchor_paths, parse_spec
from trainshed.inference import contents, recorded_needs, sources
from trainshed.inference.launcher import model_dir
from trainshed.inference.sources import PackedModel, Source
from trainshed.planning.host_plans import THREAD_VARIABLES
from trainshed.runtimes import archive_record, versions
from trainshed.runtimes.api import Runtime, Workspace
from trainshed.runtimes.recipe import as_recorded
from trainshed.runtimes.registry import AnyRuntime, prepare_runtime
from trainshed.sandbox.registry import choose_sandbox
from trainshed.system import machine, paths
from trainshed.system.files import copy_file, remove_tree
from trainshed.system.scratch import claim

Say = Callable[[str], None]


class Choices(Struct, frozen=True):
    """What the user has said, rather than left to the job or the model's files."""

    entry_point: str | None = None
    framework: str | None = None
    python: str | None = None
    requirements: Sequence[str] = ()
    environment: dict[str, str] = {}
    workers: int = 1
    max_unpacked_gb: float = 64
    compat: str | None = None


class Deployment(Struct, frozen=True):
    """A model that is ready for workers to load."""

    sandbox: SandboxFeatures
    runtime: AnyRuntime
    variables: dict[str, str]  # without the runtime's own
    import_path: list[str]
    folder: str  # the model's
    tree: str  # an /opt/ml with an empty `model`
    handlers: str | None
    framework: str | None
    saved_models: dict[str, dict[str, str]]


@contextmanager
def deploy(target: str | PackedModel, choices: Choices, say: Say) -> Iterator[Deployment]:
    limit_bytes = int(choices.max_unpacked_gb * 1e9)
    with scratch_folder() as scratch:
        if isinstance(target, PackedModel):
            source = target.unpack(scratch, limit_bytes)
        else:
            source = sources.fetch(target, scratch, limit_bytes, say)
        yield _prepare(source, choices, scratch, say)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for unpacking, which a later start removes if this process is killed."""
    scratch, lock = claim(paths.cache() / "serving", "model", kept_s=60)
    try:
        yield scratch
    finally:
        os.close(lock)  # first, since NFS keeps a deleted file in its folder for as long as it is open
        remove_tree(scratch)


def _prepare(source: Source, choices: Choices, scratch: Path, say: Say) -> Deployment:
    job_code = _copy_of_code(source.job_code, scratch) if source.job_code else None
    saved_models = contents.saved_models(source.folder)
    handlers = _handlers(source, choices.entry_point, job_code, has_saved_model=bool(saved_models))
    if source.record and not source.job:
        recorded_needs.check_variables(source.record, handlers, {*os.environ, *choices.environment}, say)
    code = job_code or (handlers.parent if handlers else source.folder)
    request = _request(source, choices, handlers, code, say)
    sandbox = choose_sandbox().features
    workspace = Workspace(code, scratch / "environment", owner=str(scratch), sandbox=sandbox, is_inside=False)
    runtime = prepare_runtime(request, workspace, say)
    if source.versions:
        recorded_needs.tell_of_differences(source.versions, runtime.versions(), say)
    import_path = _import_path(source, handlers, job_code)
    variables = _variables(source, choices, runtime)
    variables["TRAINSHED_COMPAT"] = request.compat or ""
    variables["SM_MODEL_DIR"] = model_dir(sandbox, str(source.folder))
    if runtime.projects:
        copy = shutil.copytree(code, scratch / "code", symlinks=True)  # building one writes beside it
        runtime.install_projects(runtime.variables(variables, import_path), str(copy), say, say)
    (scratch / "ml/model").mkdir(parents=True)
    named = request.framework and split_framework(request.framework)[0]
    return Deployment(
        sandbox=sandbox,
        runtime=runtime,
        variables=variables,
        import_path=import_path,
        folder=str(source.folder),
        tree=str(scratch / "ml"),
        handlers=str(handlers) if handlers else None,
        framework=named or contents.framework_of(source.folder),
        saved_models=saved_models,
    )


def _copy_of_code(code: Path, scratch: Path) -> Path:
    """The job may be removed while its model is served."""
    copy = scratch / "job-code"
    if code.is_dir():
        shutil.copytree(code, copy, symlinks=True, copy_function=copy_file)
    return copy


def _handlers(source: Source, named: str | None, job_code: Path | None, *, has_saved_model: bool) -> Path | None:
    if named:
        places = (
            Path(absolute(str(base), named)) for base in ("", source.folder / "code", job_code) if base is not None
        )
        if not (found := next((path for path in places if path.is_file()), None)):
            raise missing("The script (--entry-point)", absolute("", named))
        if found.suffix != ".py":
            raise InputError(f"--entry-point must be a Python file, and {found} is not.")
        return found
    if (packed := source.folder / "code/inference.py").is_file():
        return packed
    if has_saved_model:  # an Estimator's model_fn and input_fn are no handlers
        return None
    if not source.job:
        recorded_needs.refuse_without_handlers(source.record)
        return None
    script = Path(
        source.job.spec.source_dir if source.job.spec.in_place else job_code or "", source.job.spec.entry_point
    )
    if archive_record.has_handlers(script):
        return script
    recorded_needs.refuse_without_handlers(source.record)  # the script has changed, or is gone
    return None


def _request(source: Source, choices: Choices, handlers: Path | None, code: Path, say: Say) -> EnvironmentRequest:
    given = {"framework": choices.framework, "python": choices.python, "requirements": list(choices.requirements)}
    given = anchor_paths(given, lambda path: absolute("", path))
    asked = parse_spec({"entry_point": "inference.py", "environment": choices.environment, **given})
    lines = list(asked.requirements)
    is_packed = handlers and handlers.parent == source.folder / "code"
    counts = is_packed or choices.entry_point or not source.job
    if handlers and counts and (listed := handlers.with_name("requirements.txt")).is_file():
        lines.append(f"-r {listed}")
    if source.job and recorded_needs.agrees(asked, source.job.spec.framework, source.job.spec.python, source.versions):
        trained = source.job.resolution.environment
        if source.job_code and "-r requirements.txt" in trained.requirements:
            its_own = source.job_code / "requirements.txt"  # the same file again would cost another environment
            lines = [line for line in lines if not (line.startswith("-r /") and filecmp.cmp(line[3:], its_own, False))]
        exact = recorded_needs.versions_to_keep(source.versions, lines, code)
        trained = replace(trained, requirements=[*trained.requirements, *lines])
        return as_recorded(trained, source.job.spec.python, exact, say)
    if source.record and recorded_needs.agrees(asked, source.record.framework, None, source.versions):
        exact = recorded_needs.versions_to_keep(source.versions, lines, code)
        return versions.with_exact(recorded_needs.request(source.record, lines, choices.compat), exact)
    framework = asked.framework or (
        None if asked.python and "/" in asked.python else contents.framework_of(source.folder)
    )
    has_gpu = bool(machine.visible_gpus())
    return EnvironmentRequest(
        asked.python or "",
        False,
        framework,
        has_gpu,
        compat=choices.compat,
        requirements=lines,
        provided=REPLACED_BY_DROP_INS,
        is_open=True,
    )


def _import_path(source: Source, handlers: Path | None, job_code: Path | None) -> list[str]:
    """The folders from which the handlers import, before the runtime's packages."""
    folders = []
    if handlers:
        folders += [handlers.parent, handlers.parent / "lib"]
    if job_code:
        folders.append(job_code)
    trained = source.job.spec if source.job else source.record
    if trained is None or trained.drop_ins:
        folders.append(paths.DROP_INS)
    return [str(folder) for folder in folders]


def _variables(source: Source, choices: Choices, runtime: Runtime) -> dict[str, str]:
    """The workers' variables: defaults, then the user's own, then the job's, and then those given for the model."""
    cpus = max(1, machine.usable_cpus() // choices.workers)
    variables = dict.fromkeys((*THREAD_VARIABLES, "SM_NUM_CPUS"), str(cpus))
    variables |= {"PYTHONUNBUFFERED": "1", "TF_CPP_MIN_LOG_LEVEL": "1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    variables |= runtime.inherited_variables()
    variables.pop("PYTHONPATH", None)
    if source.job:
        variables |= source.job.spec.environment
    variables |= choices.environment
    variables["PYTHONDONTWRITEBYTECODE"] = "1"  # the handlers may lie in the user's own folder
    variables["SM_NUM_GPUS"] = str(len(machine.visible_gpus()))
    return variables
