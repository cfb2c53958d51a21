"""The lease of the one job that writes to an S3 prefix: an object that names the job, and is renewed while it lives."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import msgspec

from trainshed.core import wire
from trainshed.storage.checkpoints.places.layout import OWN_FOLDER, parents_of
from trainshed.storage.checkpoints.places.place import PlaceTakenError
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.transfers.s3_client import S3Error
from trainshed.system.locks import is_locked
from trainshed.system.paths import JobPaths

_LEASE_KEY = f"{OWN_FOLDER}/writer.json"
_RENEW_S = 15
_LAPSE_S = 60  # until then, a writer on another machine is taken to be alive
_EXISTS = (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)


class _Writer(msgspec.Struct, frozen=True):
    """The content of the lease's object."""

    job: str
    machine: str
    lock: str  # the path of the lock that its supervisor holds
    renewed_at: float


class Lease:
    """One job's lease on a prefix."""

    def __init__(self, connect: Callable[[], S3], prefix: str, job: JobPaths) -> None:
        self._connect = connect
        self._prefix = prefix
        self._uri = prefix + _LEASE_KEY
        self._job = job
        self._renewed_at: float | None = None
        self._mutex = threading.Lock()
        self._is_released = threading.Event()
        self._thread: threading.Thread | None = None

    def check_free(self) -> None:
        """Raise if another job writes to this prefix, to one that holds it, or to one inside it."""
        for blob in self._connect().listing(self._prefix):
            if blob.location.endswith(f"/{_LEASE_KEY}"):
                self._check(blob.location)
        for outer in parents_of(self._prefix.removeprefix("s3://").rstrip("/")):
            with suppress(S3Error):  # the credentials may reach no further than the prefix
                self._check(f"s3://{outer}/{_LEASE_KEY}")

    def _check(self, uri: str) -> bool:
        """Raise if another job holds this lease. Returns whether there is an object, ours or one that has lapsed."""
        content = self._connect().read_if_present(uri)
        prefix = uri.removesuffix(_LEASE_KEY)
        with suppress(ValueError, msgspec.ValidationError):
            writer = wire.decode(content or b"", _Writer)
            if writer.machine != socket.gethostname():
                if time.time() - writer.renewed_at < _LAPSE_S:
                    raise PlaceTakenError(prefix, f"{writer.job} on {writer.machine}")
            elif writer.lock != str(self._job.lock) and _is_held(Path(writer.lock)):
                raise PlaceTakenError(prefix, writer.job)
        return content is not None

    def take(self) -> None:
        """Take or renew the lease, unless that was done a short while ago. Raises if another job has it."""
        with self._mutex:
            if self._renewed_at is not None and time.time() - self._renewed_at < _RENEW_S:
                return
            is_present = self._check(self._uri)
            writer = _Writer(self._job.folder.name, socket.gethostname(), str(self._job.lock), time.time())
            try:
                self._connect().write(self._uri, wire.encode(writer), only_if_absent=not is_present)
            except S3Error as error:
                if error.status not in (*_EXISTS, HTTPStatus.NOT_IMPLEMENTED):
                    raise
                # Another job has written the object just now, or the server has no conditional writes.
                self._check(self._uri)
                self._connect().write(self._uri, wire.encode(writer))
            self._renewed_at = writer.renewed_at

    def keep_renewing(self) -> None:
        """Renew from a thread, so that a long upload does not let the lease lapse."""
        self._thread = threading.Thread(target=self._renew, daemon=True)
        self._thread.start()

    def release(self) -> None:
        """Give the lease up. If S3 cannot be reached, it lapses."""
        self._is_released.set()
        if self._thread:
            self._thread.join()
        if self._renewed_at is not None:
            self._renewed_at = None
            with suppress(S3Error, PlaceTakenError):
                self._check(self._uri)
                self._connect().delete(self._uri)

    def _renew(self) -> None:
        while not self._is_released.wait(_RENEW_S / 3):
            with suppress(S3Error, PlaceTakenError):  # the next commit meets the same, and reports it
                self.take()


def _is_held(lock: Path) -> bool:
    """Whether a supervisor on this machine still holds its job's lock."""
    try:
        return is_locked(lock)
    except OSError:  # it is another user's
        return True
