"""Giving a job that has ended another attempt."""

import os
import time
from pathlib import Path

from trainshed.client.checkpoint_checks import check_checkpoints
from trainshed.client.data_checks import check_channels
from trainshed.client.submission import start_supervisor, write_reserve
from trainshed.core.errors import InputError
from trainshed.engines.registry import engine_of
from trainshed.store.database import open_store
from trainshed.store.records import JobRecord
from trainshed.system.locks import try_lock
from trainshed.system.paths import SERVER_VARIABLE, JobPaths

_LOCK_PATIENCE_S = 2  # readers hold the lock for moments, and so does a supervisor after its verdict


def resume(record: JobRecord, home: Path) -> None:
    paths = JobPaths.of(home, record.name)
    running = InputError(f"{record.name} is still running. `trainshed interrupt` restarts a running job.")
    if not record.phase.status.ended:
        raise running
    record.require("name", "spec", "resolution", "facts")
    _check_code(record, paths)
    if paths.request.exists() and record.spec.encoded_hyperparameters and not os.environ.get(SERVER_VARIABLE):
        raise InputError(
            f"{record.name} came through the SageMaker API, and needs its S3."
            f" Run: trainshed exec -- trainshed resume {record.name}"
        )
    check_channels(record.spec, lambda _: None)
    check_checkpoints(record.spec, home, record.name)
    engine_of(record.spec).check(record.spec, lambda _: None)
    lock = _lock(record.name, home)
    if lock is None:
        raise running
    try:
        _check_code(record, paths)  # a removal may have been cut off meanwhile
        write_reserve(paths)
        with open_store(home) as store:
            store.reopen(store.get(record.name))
        start_supervisor(home, record.name, lock)
    finally:
        os.close(lock)


def _check_code(record: JobRecord, paths: JobPaths) -> None:
    if not paths.code.is_dir():
        raise InputError(f"{record.name} cannot be resumed: its code, {paths.code}, is gone.")


def _lock(name: str, home: Path) -> int | None:
    """Take the job's lock, unless somebody keeps it. Raises `JobNotFoundError` if `rm` has come first."""
    deadline = time.monotonic() + _LOCK_PATIENCE_S
    with open_store(home) as store:
        while True:
            with store.transaction():  # `rm` deletes the lock's file and the row in one
                store.get(name)
                lock = try_lock(JobPaths.of(home, name).lock)
            if lock is not None or time.monotonic() > deadline:
                return lock
            time.sleep(0.01)
