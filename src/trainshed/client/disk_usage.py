"""What takes room in the cache and the home, and giving back what has lain unused."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from trainshed.client.environment_names import environment_name
from trainshed.core.errors import InputError
from trainshed.core.provenance import Versions
from trainshed.core.sagemaker import JOB_KINDS, Kind
from trainshed.images.usage import cached_images
from trainshed.runtimes import usage, uv
from trainshed.runtimes.recipe import versions_in
from trainshed.store.database import open_store
from trainshed.store.records import JobRecord, RunRecord
from trainshed.supervisor.runs import removal
from trainshed.supervisor.runs.liveness import settled
from trainshed.system import paths
from trainshed.system.files import size_of
from trainshed.system.paths import RunPaths

_PARENTS_TITLES = {Kind.TUNING: "Tunings", Kind.EXECUTION: "Executions"}


class DiskItem(NamedTuple):
    """One thing that takes room on the disk."""

    kind: str
    size: int
    used_at: float | None  # None while it is in use, and for what is never reclaimed
    remove: Callable[[], bool]  # False if it has come into use since
    name: str = ""  # what a user knows it by


def disk_items() -> Iterator[DiskItem]:
    """The environments, packages, images, downloads and runs. The jobs of a tuning or an execution count as jobs."""
    home = paths.home()
    with open_store(home) as store:
        records = [settled(job, store, home) for kind in JOB_KINDS for job in store.jobs_of(kind).newest_first()]
        parents = [settled(run, store, home) for kind in _PARENTS_TITLES for run in store.runs.of_kind(kind)]
    yield from _environments(records)
    yield from _images(records)
    yield from _downloads()
    for run in [*records, *parents]:
        size = size_of(RunPaths.of(home, run.name, run.kind).folder)
        yield DiskItem(_PARENTS_TITLES.get(run.kind, "Jobs"), size, run.ended_at, partial(_remove_run, run), run.name)


def _environments(records: list[JobRecord]) -> Iterator[DiskItem]:
    """The cached environments, and uv's packages."""
    # Between two attempts no agent holds a job's environment.
    of_running_jobs = {record.facts.environment for record in records if not record.phase.status.ended}
    prefixes = [path for path in sorted(paths.environments().glob("*")) if path.is_dir()]
    for prefix in prefixes:
        is_in_use = str(prefix) in of_running_jobs or usage.is_in_use(prefix)
        used_at = None if is_in_use else usage.last_used(prefix)
        size = size_of(prefix) + size_of(usage.copies_of(prefix))
        remove = partial(_remove_environment, prefix, records)
        yield DiskItem("Environments", size, used_at, remove, environment_name(prefix))
    wheels = paths.packages()
    if wheels.exists():
        is_building = any(usage.is_in_use(prefix) and not (prefix / paths.READY_MARK).exists() for prefix in prefixes)
        built_at = max(path.stat().st_mtime for path in (wheels, *prefixes))
        used_at = None if is_building else built_at
        yield DiskItem("Packages", size_of(wheels), used_at, partial(_clean, wheels), "uv's cache of packages")


def _remove_environment(prefix: Path, records: list[JobRecord]) -> bool:
    """Remove an environment. For a job from before versions were recorded, it is their only record."""
    for record in records:
        request = record.resolution.environment
        is_unrecorded = record.facts.environment == str(prefix) and not record.facts.versions
        if is_unrecorded and not (request.is_open or record.damaged) and (prefix / paths.READY_MARK).exists():
            with suppress(InputError):  # its Python may be gone
                _record_versions(record, versions_in(prefix, request))
    return usage.remove(prefix)


def _record_versions(job: JobRecord, versions: Versions) -> None:
    with open_store(paths.home()) as store, store.transaction():
        latest = store.runs.with_id(job.id)
        if latest and latest.phase.status.ended:  # or its supervisor records them
            latest.facts.version_lines = "\n".join(versions.lines())
            store.runs.set_facts(job.id, latest.facts)


def _clean(wheels: Path) -> bool:
    """Empty uv's cache, once no other uv is using it."""
    uv.run(["cache", "clean", "--cache-dir", str(wheels)])
    return True


def _images(records: list[JobRecord]) -> Iterator[DiskItem]:
    """The cached images, with their layers."""
    of_running_jobs = {record.facts.environment for record in records if not record.phase.status.ended}
    for image in cached_images(of_running_jobs):
        yield DiskItem("Images", image.size, image.used_at, image.remove, image.name)


def _downloads() -> Iterator[DiskItem]:
    """The cached objects from S3. A job that uses one has its own link to it, or a copy."""
    for path in paths.downloads().glob("objects/*"):
        with suppress(OSError):
            status = path.stat()
            used_at = None if status.st_nlink > 1 else status.st_atime
            yield DiskItem("Downloads", status.st_blocks * 512, used_at, partial(_unlink, path), _download_name(path))


def _download_name(path: Path) -> str:
    """The URI, or the start of a long one, that follows the digest in the name of a cached file."""
    uri = unquote(path.name.partition("-")[2])
    return uri or f"an object whose URI is not recorded ({path.name})"


def _unlink(path: Path) -> bool:
    path.unlink(missing_ok=True)
    return True


def _remove_run(seen: RunRecord) -> bool:
    """Remove a job or a tuning that has ended. False if it has been resumed or removed since it was seen."""
    with suppress(InputError):
        removal.remove(seen, paths.home())
        return True
    return False
