"""Recording a job and handing it to its supervisor. Until the last step, a refusal leaves nothing behind."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.client.data_checks import check_checkpoints, check_not_taken, check_output
from trainshed.client.resolving import resolve
from trainshed.engines.api import Needs
from trainshed.engines.local import LocalEngine
from trainshed.parts import paths, processes
from trainshed.parts.environments.recipe import Recipe
from trainshed.parts.environments.requirements import Requirements
from trainshed.parts.files import remove_tree
from trainshed.parts.locks import is_locked, locked
from trainshed.parts.paths import JobPaths
from trainshed.parts.planning import plan_hosts
from trainshed.parts.snapshot import take_snapshot
from trainshed.parts.store import log
from trainshed.parts.store.database import Store, open_store
from trainshed.vocabulary.errors import InputError, TrainshedError, explain
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.plan import EnvironmentRequest, Host, HostPlan, Resolution
from trainshed.vocabulary.spec import JobSpec
from trainshed.vocabulary.spec_rules import MAX_NAME_LENGTH

Say = Callable[[str], None]

_RESERVE_BYTES = 256 * 1024  # enough for SQLite to record a verdict
_ABANDONED_AFTER_S = 60


def submit(spec: JobSpec, say: Say) -> str:
    """Start the job and return its name. `say` is told of anything slow that comes before that."""
    home = paths.home()
    warnings: list[str] = []
    spec, resolution = resolve(spec, say, warnings.append)
    _check_plannable(spec, resolution, home)
    with open_store(home) as store:
        if spec.name:
            _check_name_is_free(spec.name, spec, store, home)
    check_checkpoints(spec, home)
    if spec.output:
        check_output(spec.output, spec.name or _default_name(spec))
    try:
        with _staging(home) as (staged, lock):
            take_snapshot(spec, staged.code, own_folders=(home, paths.cache()))
            _check_environment(resolution.environment, staged.code, say, warnings.append)
            log.append(staged.log, [Notice(time.time(), text, warning=True) for text in warnings])
            write_reserve(staged)
            name = _record(spec, resolution, staged, home)
            start_supervisor(home, name, lock)
    except OSError as error:
        raise TrainshedError(f"Cannot submit the job: {explain(error)}") from None
    return name


def preview(spec: JobSpec, say: Say) -> list[HostPlan]:
    """The plans that the job would run. Records nothing and installs nothing."""
    spec, resolution = resolve(spec, say, say)
    name = spec.name or _default_name(spec)
    job = JobPaths.of(paths.home(), name)
    hosts, warnings, _ = LocalEngine(job.hosts).preview(Needs.of(spec, resolution))
    if spec.engine == "ray":
        hosts = [replace(host, gpus=list(map(str, range(resolution.gpus_per_host)))) for host in hosts]
        warnings = [
            "The addresses, ports, folders and CPUs are this machine's. On the cluster they will be the nodes'."
        ]
    for warning in warnings:
        say(warning)
    return plan_hosts(name, spec, resolution, hosts, str(job.code))


def _check_plannable(spec: JobSpec, resolution: Resolution, home: Path) -> None:
    """Planning finds unknown placeholders and oversized values, and can be tried on any host."""
    name = spec.name or _default_name(spec)
    ports = [0] * resolution.ports_per_host * spec.hosts
    stand_in = Host("algo-1", "127.0.0.1", "lo", 1, [], ports, str(JobPaths.of(home, name).hosts), private=False)
    plan_hosts(name, spec, resolution, [stand_in], "")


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
        from trainshed.parts.environments import building

        say("Resolving the job's requirements")
        building.check(recipe)


@contextmanager
def _staging(home: Path) -> Iterator[tuple[JobPaths, int]]:
    """A job's folder under a provisional name, with the lock that its supervisor will inherit."""
    area = home / "staging"
    for left in area.glob("*"):  # by a submitter that was killed
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_AFTER_S and not is_locked(JobPaths(left).lock):
                remove_tree(left)
    staged = JobPaths(area / os.urandom(8).hex())
    try:
        with locked(staged.lock) as lock:
            yield staged, lock
    finally:
        remove_tree(staged.folder)


def _record(spec: JobSpec, resolution: Resolution, staged: JobPaths, home: Path) -> str:
    with open_store(home) as store, store.transaction():
        name = spec.name or _default_name(spec)
        while not spec.name and store.find(name):
            name = _default_name(spec)
        _check_name_is_free(name, spec, store, home)
        store.add(name, spec, resolution)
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


def _default_name(spec: JobSpec) -> str:
    """The script's name and the time in UTC, in the SDK's form."""
    import unicodedata

    now = time.time()
    suffix = f"{time.strftime('-%Y-%m-%d-%H-%M-%S', time.gmtime(now))}-{int(now % 1 * 1000):03}"
    stem = unicodedata.normalize("NFKD", Path(spec.entry_point).stem).encode("ascii", "ignore").decode()
    return (re.sub(r"[^A-Za-z0-9]+", "-", stem)[: MAX_NAME_LENGTH - len(suffix)].strip("-") or "job") + suffix
