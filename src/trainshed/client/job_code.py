"""Getting a job's code: from its source folder, from S3, or from a snapshot that many jobs share."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.core import wire
from trainshed.core.locations import is_s3
from trainshed.core.provenance import GitState
from trainshed.core.reporter import Reporter
from trainshed.core.spec import JobSpec
from trainshed.storage import git_state
from trainshed.storage.snapshot import MAX_BYTES, copy_packages, take_snapshot
from trainshed.system import paths
from trainshed.system.files import copy_file, remove_tree

_GIT_FILE = "git.json"  # beside a snapshot that many jobs share


@contextmanager
def loaded(spec: JobSpec, shared: Path | None = None) -> Iterator[Path | None]:
    """A folder with all that the job's snapshot will hold. None if that is still to be chosen from `source_dir`."""
    if shared or not is_s3(spec.source_dir):
        yield None if spec.in_place else shared
        return
    # A job with local code does not pay for these.
    import tempfile

    from trainshed.storage.transfers.downloads import fetch_one
    from trainshed.storage.unpacker import unpack
    from trainshed.system.trees import check_depth

    scratch = Path(tempfile.mkdtemp(prefix="trainshed-"))
    archive = scratch / "code.tar.gz"
    code = scratch / "code"
    try:
        fetch_one(spec.source_dir, archive)
        unpack(archive, code, MAX_BYTES, title=spec.source_dir)
        check_depth(code, title=spec.source_dir)
        copy_packages(spec, code, ())
        yield code
    finally:
        remove_tree(scratch)


def snapshot(spec: JobSpec, code: Path | None, target: Path) -> None:
    """Copy the job's code to `target`. `code` is what `loaded` gave."""
    if code:
        shutil.copytree(code, target, symlinks=True, copy_function=copy_file)
    else:
        take_snapshot(spec, target, own_folders=(paths.home(), paths.cache()))


def git_state_of(spec: JobSpec, shared: Path | None, reporter: Reporter) -> GitState | None:
    """The commit of `source_dir`: now, or when the shared snapshot was taken."""
    if shared and not spec.in_place:
        noted = shared.with_name(_GIT_FILE)
        return wire.decode(noted.read_bytes(), GitState) if noted.exists() else None
    if is_s3(spec.source_dir):
        return None
    return git_state.read(spec.source_dir, spec.entry_point, reporter)


def note_git_state(spec: JobSpec, shared: Path, reporter: Reporter) -> None:
    """Keep the commit of `source_dir` beside a snapshot that has just been taken for many jobs."""
    git = git_state_of(spec, None, reporter)
    if git:
        shared.with_name(_GIT_FILE).write_bytes(wire.encode(git))
