"""An S3 prefix as a place.

S3 changes one object at a time. So a commit first records itself in the index, and then uploads: new names to their
own keys, and replacements to a waiting area. It counts once the last upload is there. Only then are objects replaced
and deleted. Whoever finds a commit unfinished completes it if it counts, and otherwise deletes its uploads,
but for numbered checkpoints that have arrived whole.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trainshed.core import wire
from trainshed.core.reporter import Reporter
from trainshed.storage.checkpoints.names import Checkpoint, checkpoint_of
from trainshed.storage.checkpoints.places import layout, s3_restore
from trainshed.storage.checkpoints.places.place import Recovery
from trainshed.storage.checkpoints.places.s3_index import FORMAT, INCOMING, INDEX_KEY, Commit, Index, Leaf, key_of
from trainshed.storage.checkpoints.places.s3_lease import Lease
from trainshed.storage.transfers.blobs import PART_BYTES, StorageError
from trainshed.storage.transfers.parallel import THREADS
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.transfers.s3_client import S3Error
from trainshed.system.files import remove_tree
from trainshed.system.paths import JobPaths


class S3Place:
    """A `Place` under an S3 prefix. The protocol describes its methods."""

    def __init__(self, location: str, job: JobPaths, reporter: Reporter) -> None:
        self._prefix = f"{location.rstrip('/')}/"
        self._reporter = reporter
        self._connection: S3 | None = None
        self._lease = Lease(self._connect, self._prefix, job)
        self._leaves: dict[str, Leaf] = {}
        self._pending: Commit | None = None
        self._has_committed = False
        self.stage = job.folder / f"{layout.WORK_PREFIX}s3"

    def check_free(self) -> None:
        self._lease.check_free()

    def claim(self) -> None:
        with suppress(S3Error):  # a job may start while S3 takes no writes; each commit asks again
            self._lease.take()
        index = self._read_index()
        self._leaves, self._pending = index.leaves, index.pending
        if self._pending:
            self._settle(self._pending)

    def restore(self, folder: Path) -> list[str]:
        self._leaves = s3_restore.list_leaves(self._connect(), self._prefix, self._leaves, self._key, self._reporter)
        s3_restore.download(self._connect(), self._leaves, self._uri, folder, self._reporter)
        return list(self._leaves)

    def pause(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def hold(self) -> None:
        self._connect()
        self._lease.keep_renewing()

    def commit(self, staged: Mapping[str, Path], removed: Collection[str]) -> None:
        self._has_committed = False
        self._lease.take()
        leaves = {name: Leaf.of(path) for name, path in staged.items()}
        files = [name for name, leaf in leaves.items() if leaf.is_file]
        is_one_replacement = len(staged) == len(files) == 1 and not removed and self._has_object(files[0])
        waiting_area = f"{INCOMING}{os.urandom(8).hex()}-"
        uploads = {}
        for number, name in enumerate(files):
            must_wait = self._has_object(name) and not is_one_replacement
            uploads[name] = f"{waiting_area}{number}" if must_wait else self._key(name)
        to_remove = [name for name in removed if name in self._leaves and name not in staged]
        commit = Commit(leaves, uploads, to_remove)
        if not is_one_replacement:  # S3 itself replaces a single object in one step
            self._pending = commit
            self._write_index()
        # The newest goes last, so that a person who sees the file that a framework writes last has the others too.
        self._upload({uploads[name]: staged[name] for name in files[:-1]})
        self._upload({uploads[name]: staged[name] for name in files[-1:]})
        self._pending = commit
        self._has_committed = True
        self._complete(commit)

    def recover(self) -> Recovery:
        if not self._pending:
            return Recovery(self._has_committed)
        self._lease.take()
        return self._settle(self._pending)

    def fetch(self, name: str, target: Path) -> None:
        leaves = {target.name: self._leaves[name]}
        s3_restore.download(self._connect(), leaves, lambda _: self._uri(name), target.parent, self._reporter)

    def lost_names(self) -> set[str]:
        sizes = {blob.location: blob.size for blob in self._connect().listing(self._prefix)}
        lost = {name for name, leaf in self._leaves.items() if leaf.is_file and sizes.get(self._uri(name)) != leaf.size}
        if self._leaves and self._prefix + INDEX_KEY not in sizes and self._has_committed:
            self._write_index()
        return lost

    def close(self) -> None:
        self._lease.release()
        self.pause()
        remove_tree(self.stage)

    def _settle(self, commit: Commit) -> Recovery:
        """Complete a commit that was cut off if all its uploads are there, and undo it otherwise. Safe to repeat."""
        found = self._connect().find_all([self._prefix + key for key in commit.uploads.values()])
        absent = {name for name, key in commit.uploads.items() if self._prefix + key not in found}
        if self._has_committed or not absent:
            self._has_committed = True
            self._complete(commit, [name for name in commit.uploads if name not in absent])
            return Recovery(has_committed=True)
        # A numbered checkpoint that has arrived whole may have been seen, and is not taken back.
        incomplete = {_checkpoint(name) for name in commit.leaves if name in absent or self._replaces(commit, name)}
        kept = {
            name: leaf
            for name, leaf in commit.leaves.items()
            if _checkpoint(name).is_step and _checkpoint(name) not in incomplete
        }
        self._delete(key for name, key in commit.uploads.items() if name not in kept)
        self._complete(Commit(kept, {name: key for name, key in commit.uploads.items() if name in kept}, []))
        return Recovery(has_committed=False, kept=set(kept))

    def _replaces(self, commit: Commit, name: str) -> bool:
        """Whether the commit puts something in the place of a file that was published before it."""
        upload = commit.uploads.get(name)
        return upload.startswith(INCOMING) if upload else self._has_object(name)

    def _complete(self, commit: Commit, uploaded: Collection[str] | None = None) -> None:
        """Carry out the replacements and deletions of a commit that counts, and update the index. Safe to repeat."""
        s3 = self._connect()
        uploaded = commit.uploads if uploaded is None else uploaded
        waiting = {name: commit.uploads[name] for name in uploaded if commit.uploads[name].startswith(INCOMING)}
        _in_parallel(lambda name: s3.copy(self._prefix + waiting[name], self._uri(name)), waiting)
        displaced = [name for name, leaf in commit.leaves.items() if not leaf.is_file]
        self._delete(self._key(name) for name in (*commit.removed, *displaced) if self._has_object(name))
        found = s3.find_all([self._uri(name) for name in commit.uploads])
        for name in commit.removed:
            self._leaves.pop(name, None)
        for name, leaf in commit.leaves.items():
            blob = found.get(self._uri(name))
            self._leaves[name] = replace(leaf, etag=blob.etag if blob else "")
        self._write_index(is_settled=True)
        self._pending = None
        with suppress(S3Error):  # nothing needs the waiting copies any more, so it does no harm if they stay
            self._delete(waiting.values())

    def _upload(self, files: Mapping[str, Path]) -> None:
        """Upload files to these keys: the small ones many at once, and then each large one in parallel parts."""
        s3 = self._connect()
        small = {key for key, path in files.items() if path.stat().st_size < PART_BYTES}
        _in_parallel(lambda key: s3.write(self._prefix + key, files[key].read_bytes()), small)
        for key, path in files.items():
            if key not in small:
                s3.upload(path, self._prefix + key, lambda _: None)

    def _delete(self, keys: Iterable[str]) -> None:
        """Delete objects. If the credentials do not allow that, warn and go on."""
        s3 = self._connect()
        try:
            _in_parallel(lambda key: s3.delete(self._prefix + key), keys)
        except S3Error as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            self._reporter.warn(f"checkpoints: these credentials may not delete, so old files stay in {self._prefix}")

    def _read_index(self) -> Index:
        content = self._connect().read_if_present(self._prefix + INDEX_KEY)
        try:
            index = Index() if content is None else wire.decode(content, Index)
        except (ValueError, msgspec.ValidationError) as error:
            advice = "Delete it to go on with the plain files, without links and empty folders"
            raise StorageError(f"{self._prefix}{INDEX_KEY} is damaged ({error}). {advice}") from None
        if index.format > FORMAT:
            raise StorageError(f"{self._prefix}{INDEX_KEY} was written by a newer Trainshed")
        return index

    def _write_index(self, *, is_settled: bool = False) -> None:
        """Write the index. It records the pending commit, unless `is_settled`."""
        index = Index(FORMAT, self._leaves, None if is_settled else self._pending)
        self._connect().write(self._prefix + INDEX_KEY, wire.encode(index))

    def _has_object(self, name: str) -> bool:
        """Whether a file is published under this name. Links and empty folders are only in the index."""
        return name in self._leaves and self._leaves[name].is_file

    def _key(self, name: str) -> str:
        return key_of(name, len(self._prefix.encode()))

    def _uri(self, name: str) -> str:
        return self._prefix + self._key(name)

    def _connect(self) -> S3:
        self._connection = self._connection or S3()
        return self._connection


def _checkpoint(stored_name: str) -> Checkpoint:
    """The checkpoint that a name in the place is part of."""
    own_version = layout.split_own_version(stored_name)
    return checkpoint_of(own_version[1] if own_version else stored_name)


def _in_parallel(action: Callable[[str], None], names: Iterable[str]) -> None:
    """Run many requests at once. After a failure no more begin, and none is still under way when this raises."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        for _ in pool.map(action, names):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
