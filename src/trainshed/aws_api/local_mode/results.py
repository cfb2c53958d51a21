"""Putting a job's results into a local folder, in the shape that the SDKs' local mode gives them."""

import os
import shutil
import tempfile
from pathlib import Path

from trainshed.aws_api.local_mode.orders import TrainingOrder
from trainshed.client.job import Job
from trainshed.client.log_view import ON_STDERR
from trainshed.client.results import unpack_own
from trainshed.contracts import training
from trainshed.storage.archives import write_archive
from trainshed.storage.members import list_folder
from trainshed.system.files import atomic_file, copy_content, remove_tree

MODEL = "model.tar.gz"
OUTPUT = "output.tar.gz"


def deliver(job: Job, order: TrainingOrder) -> None:
    """Write both archives straight into the output folder, and for ModelTrainer their files too.

    They are copies, since the SDK rewrites a model's archive when it adds the handlers. A job that has failed with no
    model leaves an earlier job's in place.
    """
    folder = Path(order.output)
    model = job.record.facts.archives.get(training.MODEL.archive)
    if model:
        with open(model.path, "rb") as source, atomic_file(folder / MODEL) as target:
            copy_content(source.fileno(), target.fileno(), os.path.getsize(model.path))
    scratch = Path(tempfile.mkdtemp(prefix=".trainshed-", dir=folder))
    try:
        _gather_output(job, scratch / "output")
        write_archive(list_folder(scratch / "output"), folder / OUTPUT)
        if not order.unpacked_in:
            return
        merge(scratch / "output", Path(order.unpacked_in, "artifacts/output"))
        if model:
            unpack_own(model, scratch / "model", ON_STDERR)
            merge(scratch / "model", Path(order.unpacked_in, "artifacts/model"))
            merge(scratch / "model", Path(order.unpacked_in, "model"))
    finally:
        remove_tree(scratch)


def _gather_output(job: Job, folder: Path) -> None:
    """Fill a folder with all of /opt/ml/output, which local mode packs whole, where SageMaker packs only `data`."""
    facts = job.record.facts
    (folder / "data").mkdir(parents=True)
    data = facts.latest_archive(training.OUTPUT_DATA.archive)
    if data:
        unpack_own(data, folder / "data", ON_STDERR)
    others = job.paths.attempt(facts.attempt) / training.OTHER_OUTPUT.path
    if others.is_dir():
        merge(others, folder)


def merge(source: Path, target: Path) -> None:
    """Copy a folder's entries into another, in place of the files and links of the same names."""
    target.mkdir(parents=True, exist_ok=True)
    for member in list_folder(source):
        path = target / member.name
        if path.is_symlink() or path.is_file():  # an earlier job's link must not lead this one's files elsewhere
            path.unlink()
        if member.is_folder:
            path.mkdir(exist_ok=True)
        else:
            shutil.copy2(member.path, path, follow_symlinks=False)
