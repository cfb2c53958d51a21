"""From what the user named, a job or an archive or a folder, to a model's folder on this machine."""

import os
from pathlib import Path
from typing import NamedTuple

from trainshed.client.spec_loader import absolute, missing
from trainshed.contracts import training
from trainshed.core import locations
from trainshed.core.errors import InputError
from trainshed.core.provenance import Versions
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import Kind
from trainshed.runtimes import archive_record
from trainshed.runtimes.archive_record import ArchiveRecord
from trainshed.storage.transfers.meter import Meter
from trainshed.storage.unpacker import unpack
from trainshed.store.database import open_store
from trainshed.store.records import JobRecord
from trainshed.system import paths
from trainshed.system.paths import JobPaths
from trainshed.tuning import lookup

_NEEDED_COLUMNS = ("spec", "resolution", "facts")  # of a job, to serve its model as it was trained


class Source(NamedTuple):
    """A model's folder, with what is known of how it was trained."""

    folder: Path
    job: JobRecord | None  # that trained it, if this home knows one
    job_code: Path | None = None  # that job's snapshot
    record: ArchiveRecord | None = None  # that its archive carries

    @property
    def versions(self) -> Versions | None:
        """The versions that trained it. The job's own are its latest attempt's, which may not have made the model."""
        if self.record:
            return self.record.versions
        return self.job.facts.versions if self.job else None


class PackedModel(NamedTuple):
    """An archive on this machine, with what is known of the job that trained it."""

    archive: Path
    title: str  # for errors
    job: JobRecord | None
    job_code: Path | None

    def unpack(self, scratch: Path, limit_bytes: int) -> Source:
        comment = unpack(self.archive, scratch / "model", limit_bytes, title=self.title)
        return Source(scratch / "model", self.job, self.job_code, archive_record.from_comment(comment, self.title))


def fetch(target: str, scratch: Path, limit_bytes: int, reporter: Reporter) -> Source:
    """The model that `target` names, unpacked into `scratch` unless it is a folder already."""
    problem = locations.fault(target)
    if problem:
        raise InputError(f"The model's place {problem}.")
    if locations.is_s3(target):
        from trainshed.storage.transfers.downloads import fetch_one  # a local model does not pay for S3's client

        reporter.say(f"Downloading {target}")
        archive = scratch / "model.tar.gz"
        fetch_one(target, archive, reporter)
        job = trainer_of(target, reporter)
    elif _is_a_name(target, reporter):
        job = lookup.find_job(target, reporter=reporter).record
        archive = _archive_of(job)
    else:
        archive = Path(absolute("", target))
        if archive.is_dir():
            return Source(archive, None)
        if not archive.exists():
            raise missing("The model", str(archive))
        job = trainer_of(str(archive), reporter)
    job_code = JobPaths.of(paths.home(), job.name, job.kind).code if job else None
    title = target if locations.is_s3(target) else str(archive)
    with Meter("Unpacking the model", 0, reporter):
        return PackedModel(archive, title, job, job_code).unpack(scratch, limit_bytes)


def _is_a_name(target: str, reporter: Reporter) -> bool:
    """Whether the target stands for a job or a tuning, rather than for a path.

    A job's very name wins over a file or folder of that name, which `./NAME` still reaches. A path that exists wins
    over all else: a tuning's name, `last`, and a part of a name.
    """
    with open_store(paths.home()) as store:
        if store.jobs.find(target):
            return True
        tuning = store.runs.find(Kind.TUNING, target)
    if not os.path.exists(target):
        return not ("/" in target or target.endswith((".gz", ".tgz", ".tar")))
    if tuning:
        reporter.warn(f"This is the path ./{target}. For the tuning of that name, write tuning:{tuning.name}")
    elif target == lookup.LAST:
        reporter.warn(f"This is the path ./{target}. For the newest job, write job:{lookup.LAST}")
    return False


def trainer_of(archive: str, reporter: Reporter) -> JobRecord | None:
    """The job of this home whose model is at this path or URI, if there is one and it can be read."""
    with open_store(paths.home()) as store:
        job = store.jobs.find(Path(archive).parent.parent.name)
    if job and set(job.damaged) & set(_NEEDED_COLUMNS):
        reporter.say(f"{job.damage} So this model is served without that job's environment and code")
        return None
    model = job.facts.archives.get(training.MODEL.archive) if job else None
    return job if model and archive in (model.path, model.uri) else None


def _archive_of(job: JobRecord) -> Path:
    """The job's model.tar.gz. Raises `InputError` if it has none to serve."""
    job.require(*_NEEDED_COLUMNS)
    if not job.phase.status.ended:
        raise InputError(f"{job.name} is still running, and has no model yet. See `trainshed wait`.")
    model = job.facts.archives.get(training.MODEL.archive)
    if not (model and model.files):
        raise InputError(f"{job.name} ended as {job.phase}, and saved nothing in its model folder.")
    if not os.path.exists(model.path):
        raise missing(f"The model of {job.name}", model.path)
    return Path(model.path)
