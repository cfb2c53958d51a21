"""A home on a file system that is not known to be local. bindfs stands in for one, since FUSE may be anything."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from trainshed.aws_api.s3.store import ObjectStore
from trainshed.core.errors import TrainshedError
from trainshed.store import journal
from trainshed.store.database import open_store


def has_write_ahead_log(path):
    return path.read_bytes()[18:20] == b"\2\2"


def test_a_database_leaves_its_write_ahead_log_and_keeps_what_that_holds(tmp_path, monkeypatch):
    local, remote = tmp_path / "local", tmp_path / "remote"
    monkeypatch.setattr(journal, "is_local", lambda folder: folder.is_relative_to(local))
    with open_store(local), closing(sqlite3.connect(local / "jobs.db", isolation_level=None)) as writer:
        writer.execute("INSERT INTO transitions VALUES (1, 0, 'Starting', 'only in the log')")
        ObjectStore(local / "s3").make_bucket("kept")
        shutil.copytree(local, remote)  # as a killed process leaves them
    databases = [remote / "jobs.db", remote / "s3/index.db"]
    assert all(map(has_write_ahead_log, databases))

    with open_store(remote) as store, open_store(remote) as other:
        assert store.runs.latest_message(1) == other.runs.latest_message(1) == "only in the log"
    assert [name for name, _ in ObjectStore(remote / "s3").buckets()] == ["kept"]
    assert not any(map(has_write_ahead_log, databases))

    monkeypatch.setattr(journal, "is_local", lambda _: True)  # as on the machine that exports it
    with open_store(remote):
        assert not list(remote.rglob("*-wal"))


def test_a_write_ahead_log_that_is_in_use_is_not_joined(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "is_local", lambda _: True)
    with open_store(tmp_path):
        monkeypatch.setattr(journal, "is_local", lambda _: False)
        monkeypatch.setattr(journal, "_PATIENCE_S", 0)
        with pytest.raises(TrainshedError, match="another process has it open"), open_store(tmp_path):
            pass


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("bindfs"), reason="needs root and bindfs")
def test_jobs_run_side_by_side_and_are_removed_in_a_home_on_fuse(shed):
    disk = shed.root / "disk"
    disk.mkdir()
    shed.home.mkdir()
    subprocess.run(["bindfs", disk, shed.home], check=True)
    try:
        script = shed.script("print('loss=1'); (model / 'weights').write_text('1')")
        runs = [shed.popen("run", script, "--name", name, "--metric", "loss=loss=(.)") for name in "ab"]
        errors = [run.communicate()[1] for run in runs]
        assert [run.returncode for run in runs] == [0, 0], errors
        assert shed.model("a") == {"weights": "1"}
        assert not has_write_ahead_log(disk / "jobs.db")
        shed.cli("rm", "a", "b")
        assert not list(disk.glob("jobs/*"))
    finally:
        subprocess.run(["umount", "--lazy", shed.home], check=True)
