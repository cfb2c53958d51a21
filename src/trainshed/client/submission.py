"""Recording a job and handing it to its supervisor. Until the last step, a refusal leaves nothing behind."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trainshed.client.checkpoint_checks import check_checkpoints
from trainshed.client.data_checks import check_not_taken, check_output
from trainshed.client.resolver import resolve
from trainshed.core import wire
from trainshed.core.contract import Kind
from trainshed.core.errors import InputError, TrainshedError, explain
from trainshed.core.events import Notice
from trainshed.core.locations import is_s3
from trainshed.core.plan import EnvironmentRequest, Host, HostPlan, Resolution
from trainshed.core.provenance import GitState
from trainshed.core.spec import JobSpec
from trainshed.core.spec_rules import MAX_NAME_LENGTH
from trainshed.engines.api import Needs
from trainshed.engines.registry import engine_of
from trainshed.planning.host_plans import plan_hosts
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import Requirements
from trainshed.storage import git_state
from trainshed.storage.snapshot import MAX_BYTES, copy_packages, take_snapshot
from trainshed.store import log
from trainshed.store.database import Store, open_store
from trainshed.system import paths, processes
from trainshed.system.files import copy_file, remove_tree
from trainshed.system.locks import locked
from trainshed.system.paths import JobPaths
from trainshed.system.scratch import sweep

Say = Callable[[str], None]

_RESERVE_BYTES = 256 * 1024  # enough for SQLite to record a verdict
_ABANDONED_AFTER_S = 60
_GIT_FILE = "git.json"  # beside a snapshot that many jobs share


class Origin(NamedTuple):
    """For a job that the SageMaker API or a tuner submits."""

    code: Path | None = None  # a snapshot that has been taken already
    request: dict[str, Any] | None = None
    warnings: Sequence[str] = ()


def submit(spec: JobSpec, say: Say, origin: Origin = Origin()) -> str:  # noqa: B008
    """Start the job and return its name. `say` is told of anything slow that comes before that."""
    home = paths.home()
    warnings = list(origin.warnings)
    try:
        with _code_at_hand(spec, origin.code) as code:
            spec, resolution = _checked(spec, code, say, warnings.append)
            with _staging(home) as (staged, lock):
                _snapshot(spec, code, staged.code)
                git = _git_state(spec, origin.code, warnings.append)
                _check_environment(resolution.environment, staged.code, say, warnings.append)
                log.append(staged.log, [Notice(time.time(), text, warning=True) for text in warnings])
                if origin.request:
                    staged.request.write_bytes(wire.encode(origin.request))
                write_reserve(staged)
                name = _record(spec, resolution, git, staged, home)
                start_supervisor(home, name, lock)
    except OSError as error:
        raise TrainshedError(f"Cannot submit the job: {explain(error)}") from None
    return name


def prepare(spec: JobSpec, target: Path, say: Say) -> JobSpec:
    """Check a job and take its snapshot, for many jobs like it."""
    with _code_at_hand(spec) as code:
        spec, resolution = _checked(spec, code, say, lambda _: None)
        _snapshot(spec, code, target)
    if git := _git_state(spec, None, say):
        target.with_name(_GIT_FILE).write_bytes(wire.encode(git))
    _check_environment(resolution.environment, target, say, lambda _: None)
    return spec


@contextmanager
def _code_at_hand(spec: JobSpec, taken: Path | None = None) -> Iterator[Path | None]:
    """A folder with all that the snapshot will hold, unless that is still to be chosen from `source_dir`."""
    if taken or not is_s3(spec.source_dir):
        yield None if spec.in_place else taken
        return
    import tempfile

    from trainshed.storage.transfers.downloads import fetch_one
    from trainshed.storage.unpacker import unpack
    from trainshed.system.trees import check_depth

    scratch = Path(tempfile.mkdtemp(prefix="trainshed-"))
    archive, code = scratch / "code.tar.gz", scratch / "code"
    try:
        fetch_one(spec.source_dir, archive)
        unpack(archive, code, MAX_BYTES, title=spec.source_dir)
        check_depth(code, title=spec.source_dir)
        copy_packages(spec, code, ())
        yield code
    finally:
        remove_tree(scratch)


def _resolved(spec: JobSpec, code: Path | None, say: Say, warn: Say) -> tuple[JobSpec, Resolution]:
    local, resolution = resolve(replace(spec, source_dir=str(code or spec.source_dir)), say, warn)
    return replace(local, source_dir=spec.source_dir), resolution


def _checked(spec: JobSpec, code: Path | None, say: Say, warn: Say) -> tuple[JobSpec, Resolution]:
    home = paths.home()
    spec, resolution = _resolved(spec, code, say, warn)
    _check_plannable(spec, resolution, home)
    with open_store(home) as store:
        if spec.name:
            _check_name_is_free(spec.name, spec, store, home)
    check_checkpoints(spec, home, spec.name or default_name(spec))
    if spec.output:
        check_output(spec.output, spec.name or default_name(spec))
    return spec, resolution


def _snapshot(spec: JobSpec, code: Path | None, target: Path) -> None:
    if code:
        shutil.copytree(code, target, symlinks=True, copy_function=copy_file)
    else:
        take_snapshot(spec, target, own_folders=(paths.home(), paths.cache()))


def _git_state(spec: JobSpec, taken: Path | None, warn: Say) -> GitState | None:
    """The state of `source_dir`: now, or when `prepare` took the snapshot."""
    if taken and not spec.in_place:
        noted = taken.with_name(_GIT_FILE)
        return wire.decode(noted.read_bytes(), GitState) if noted.exists() else None
    return None if is_s3(spec.source_dir) else git_state.read(spec.source_dir, spec.entry_point, warn)


def preview(spec: JobSpec, say: Say) -> list[HostPlan]:
    """The plans that the job would run. Records nothing and installs nothing."""
    with _code_at_hand(spec) as code:
        spec, resolution = _resolved(spec, code, say, say)
    name = spec.name or default_name(spec)
    job = JobPaths.of(paths.home(), name)
    hosts, warnings = engine_of(spec)(spec, job).preview(Needs.of(spec, resolution))
    for warning in warnings:
        say(warning)
    return plan_hosts(Kind.TRAINING, name, spec, resolution, hosts, str(job.code))


def _check_plannable(spec: JobSpec, resolution: Resolution, home: Path) -> None:
    """Planning finds unknown placeholders and oversized values, and can be tried on any host."""
    name = spec.name or default_name(spec)
    ports = [0] * resolution.ports_per_host * spec.hosts
    stand_in = Host("algo-1", "127.0.0.1", "lo", 1, [], ports, str(JobPaths.of(home, name).hosts), private=False)
    plan_hosts(Kind.TRAINING, name, spec, resolution, [stand_in], "")


def _check_name_is_free(name: str, spec: JobSpec, store: Store, home: Path) -> None:
    if taken := store.find(name):
        raise InputError(
            f'A job named "{taken.name}" already exists ({taken.phase}).'
            f" Choose another --name, or remove it with `trainshed rm {taken.name}`."
        )
    check_not_taken(JobPaths.of(home, name), spec.output)


def _check_environment(request: EnvironmentRequest, code: Path, say: Say, warn: Say) -> None:
    """Whether the requirements resolve on another machine, only that machine can tell."""
    recipe = None if request.is_open else Recipe(request, code)
    for name in (recipe.requirements if recipe else Requirements(request.requirements, code, request.provided)).skipped:
        warn(f"{name} is not installed, since Trainshed brings its own; drop_ins = false installs the real one")
    if recipe and recipe.installs and not recipe.ready_mark.exists():
        from trainshed.runtimes import builder

        say("Resolving the job's requirements")
        builder.check(recipe)


@contextmanager
def _staging(home: Path) -> Iterator[tuple[JobPaths, int]]:
    """A job's folder under a provisional name, with the lock that its supervisor will inherit."""
    area = home / "staging"
    sweep(area, lambda left: JobPaths(left).lock, _ABANDONED_AFTER_S)  # after submitters that were killed
    staged = JobPaths(area / os.urandom(8).hex())
    try:
        with locked(staged.lock) as lock:
            yield staged, lock
    finally:
        remove_tree(staged.folder)


def _record(spec: JobSpec, resolution: Resolution, git: GitState | None, staged: JobPaths, home: Path) -> str:
    with open_store(home) as store, store.transaction():
        name = spec.name or default_name(spec)
        while not spec.name and store.find(name):
            name = default_name(spec)
        _check_name_is_free(name, spec, store, home)
        job = store.add(name, spec, resolution)
        if git:
            store.learn(job, git=git)
        folder = JobPaths.of(home, name).folder
        folder.parent.mkdir(exist_ok=True)
        staged.folder.rename(folder)
    return name


def write_reserve(job: JobPaths) -> None:
    job.reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeros would take no room on some file systems


def start_supervisor(home: Path, name: str, lock: int) -> None:
    with open(os.devnull, "r+b") as nothing, JobPaths.of(home, name).crash_log.open("ab") as errors:
        stdio = nothing.fileno(), nothing.fileno(), errors.fileno()
        processes.launch("trainshed.supervisor.main", [str(home), name], stdio, keep=[lock])()


def default_name(spec: JobSpec, length: int = MAX_NAME_LENGTH) -> str:
    """The script's name and the time in UTC, in the SDK's form."""
    import unicodedata

    now = time.time()
    suffix = f"{time.strftime('-%Y-%m-%d-%H-%M-%S', time.gmtime(now))}-{int(now % 1 * 1000):03}"
    stem = unicodedata.normalize("NFKD", Path(spec.entry_point).stem).encode("ascii", "ignore").decode()
    return (re.sub(r"[^A-Za-z0-9]+", "-", stem)[: length - len(suffix)].strip("-") or "job") + suffix
