"""Getting a job's code: from its source folder, from S3, or from a snapshot that many jobs share."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.core import wire
from trainshed.core.locations import is_s3
from trainshed.core.reporter import Reporter
from trainshed.core.snapshot_notes import SnapshotNotes
from trainshed.core.spec import JobSpec
from trainshed.core.text import some_of
from trainshed.storage import git_state
from trainshed.storage.snapshot import MAX_BYTES, copy_packages, preview_snapshot, take_snapshot
from trainshed.store.records import Facts
from trainshed.system import paths
from trainshed.system.files import copy_file, remove_tree

_FACTS_FILE = "code.json"  # beside a snapshot


@contextmanager
def loaded(spec: JobSpec, reporter: Reporter, shared: Path | None = None) -> Iterator[Path | None]:
    """A folder with all that the job's snapshot will hold. None if that is still to be chosen from `source_dir`."""
    if shared or not is_s3(spec.source_dir):
        yield None if spec.in_place else shared
        return
    # A job with local code does not pay for these.
    import tempfile

    from trainshed.storage.transfers.downloads import fetch_one
    from trainshed.storage.transfers.meter import Meter
    from trainshed.storage.unpacker import unpack
    from trainshed.system.trees import check_depth

    scratch = Path(tempfile.mkdtemp(prefix="trainshed-"))
    archive = scratch / "code.tar.gz"
    code = scratch / "code"
    try:
        fetch_one(spec.source_dir, archive, reporter)
        with Meter("Unpacking the code", 0, reporter):
            unpack(archive, code, MAX_BYTES, title=spec.source_dir)
        check_depth(code, title=spec.source_dir)
        copy_packages(spec, code, ())
        yield code
    finally:
        remove_tree(scratch)


def own_folders() -> tuple[Path, Path]:
    """Trainshed's own folders, which are no part of any job's code."""
    return paths.home(), paths.cache()


def snapshot(spec: JobSpec, code: Path | None, target: Path, reporter: Reporter) -> SnapshotNotes | None:
    """Copy the job's code to `target`, and say what is left out or large. `code` is what `loaded` gave."""
    if code:
        shutil.copytree(code, target, symlinks=True, copy_function=copy_file)
        return None
    if not spec.source_dir:
        target.mkdir()
        copy_packages(spec, target, own_folders())
        return None
    notes = take_snapshot(spec, target, own_folders(), reporter)
    _tell(notes, reporter)
    return notes or None


def preview(spec: JobSpec, reporter: Reporter) -> None:
    """Say what `snapshot` would say of `source_dir`, and copy nothing."""
    if spec.source_dir and not is_s3(spec.source_dir):
        _tell(preview_snapshot(spec, own_folders()), reporter)


def _tell(notes: SnapshotNotes, reporter: Reporter) -> None:
    if notes.left_out:
        reporter.say(f"Left out of the snapshot: {some_of(list(map(str, notes.left_out)), separator='; ')}")
    if notes.large:
        reporter.say(
            f"Large in the snapshot: {', '.join(map(str, notes.large))}."
            " Pass data as a channel, or name it in .trainshedignore"
        )


def facts_of(spec: JobSpec, notes: SnapshotNotes | None, reporter: Reporter) -> Facts:
    """What is known of the code that has just been taken from `source_dir`."""
    is_users_folder = not is_s3(spec.source_dir) and spec.source_dir not in ("", str(paths.BUILTIN_XGBOOST))
    git = git_state.read(spec.source_dir, spec.entry_point, reporter) if is_users_folder else None
    return Facts(git=git, snapshot=notes)


def keep_facts(facts: Facts, shared: Path) -> None:
    """Keep the facts of a snapshot beside it, for the later jobs that start from it."""
    if facts.git or facts.snapshot:
        shared.with_name(_FACTS_FILE).write_bytes(wire.encode(facts))


def kept_facts(shared: Path) -> Facts:
    """What `keep_facts` has kept beside a snapshot."""
    kept = shared.with_name(_FACTS_FILE)
    return wire.decode(kept.read_bytes(), Facts) if kept.exists() else Facts()
