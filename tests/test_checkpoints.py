"""Mirroring /opt/ml/checkpoints: what is published, what is held back, and what the next job finds."""

import os
import sys
import time

import pytest

from trainshed.parts.checkpoints.mirror import Mirror
from trainshed.parts.checkpoints.sources import Folders, Moment
from trainshed.parts.checkpoints.stores import open_checkpoints

from support.shed import reports, until

FOLDER = 'folder = model.parent / "checkpoints"\n'
LISTING = FOLDER + "report({str(p.relative_to(folder)): p.read_text() for p in folder.rglob('*') if p.is_file()})"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify and leases")


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".trainshed-partial" not in str(path))
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def keys(bucket):
    return {entry["Key"] for entry in bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents", ())}


class Rig:
    """Two hosts and a store, one pass at a time."""

    def __init__(self, root, **restored):
        self.store, self.hosts = root / "store", [root / "one", root / "two"]
        for folder in (self.store, *self.hosts):
            folder.mkdir()
            for name, text in restored.items():
                (folder / name).write_text(text)
        self.sources = Folders(self.hosts)
        self.mirror = Mirror(open_checkpoints(str(self.store), root, print), self.sources, is_restored=True)

    def after_a_pass(self, *, is_last=False):
        self.mirror.run_pass(Moment.ENDED if is_last else Moment.RUNNING)
        return held(self.store)

    def lose_the_second_host(self):
        scan = self.sources.scan
        self.sources.scan = lambda: [scan()[0], None]


def test_a_lost_host_deletes_nothing_and_the_other_still_saves(tmp_path):
    rig = Rig(tmp_path, old="1")
    rig.lose_the_second_host()
    (rig.hosts[0] / "old").rename(rig.hosts[0] / "new")
    assert rig.after_a_pass(is_last=True) == {"old": "1", "new": "1"}


def test_nothing_is_published_after_the_loss_of_a_host_that_wrote_its_own_part(tmp_path):
    rig = Rig(tmp_path)
    (rig.hosts[1] / "part-1").write_text("")
    (rig.hosts[0] / "latest").write_text("part-1")
    rig.after_a_pass(is_last=True)
    rig.lose_the_second_host()
    (rig.hosts[0] / "latest").unlink()  # a last pass links, since no script is left to write
    (rig.hosts[0] / "latest").write_text("part-22")
    assert rig.after_a_pass(is_last=True) == {"part-1": "", "latest": "part-1"}


@on_linux
def test_an_old_file_stays_until_the_one_that_replaces_it_is_finished(tmp_path):
    rig = Rig(tmp_path, old="1")
    (rig.hosts[0] / "old").unlink()
    with (rig.hosts[1] / "new").open("w") as file:
        file.write("2")
        file.flush()
        assert [rig.after_a_pass() for _ in range(3)] == [{"old": "1"}] * 3
    assert rig.after_a_pass() == {"new": "2"}


@on_linux
def test_a_log_that_is_always_open_does_not_hold_deletions_up(tmp_path):
    rig = Rig(tmp_path, old="1")
    with (rig.hosts[0] / "log").open("w"):
        rig.after_a_pass()
        (rig.hosts[0] / "old").unlink()
        assert [rig.after_a_pass() for _ in range(2)] == [{"old": "1"}, {}]


def test_a_listing_that_misses_both_the_old_file_and_the_new_deletes_nothing(tmp_path, monkeypatch):
    rig, listdir = Rig(tmp_path, step_1="1"), os.listdir
    (rig.hosts[0] / "step_1").rename(rig.hosts[0] / "step_2")

    def overtaken(folder):
        names = listdir(folder)
        if folder == str(rig.hosts[0]):
            (rig.hosts[0] / names[0]).rename(rig.hosts[0] / f"{names[0]}0")
        return names

    monkeypatch.setattr(os, "listdir", overtaken)
    assert [rig.after_a_pass() for _ in range(3)] == [{"step_1": "1"}] * 3


def test_a_host_does_not_delete_what_another_has_written_anew(tmp_path):
    rig = Rig(tmp_path, state="1")
    (rig.hosts[0] / "state").write_text("22")
    (rig.hosts[1] / "state").unlink()
    assert rig.after_a_pass(is_last=True) == {"state": "22"}


def test_files_folders_and_links_take_each_others_places(tmp_path):
    rig, outside = Rig(tmp_path), tmp_path / "outside"
    outside.mkdir()
    (outside / "inner").write_text("not ours")
    path = rig.hosts[0] / "latest"
    path.symlink_to(outside)
    rig.after_a_pass(is_last=True)
    assert (rig.store / "latest").readlink() == outside
    path.unlink()
    path.mkdir()
    (path / "inner").write_text("1")
    assert rig.after_a_pass(is_last=True) == {"latest/inner": "1"}
    (path / "inner").unlink()
    path.rmdir()
    path.symlink_to(outside)
    rig.after_a_pass(is_last=True)
    path.unlink()
    path.write_text("2")
    assert rig.after_a_pass(is_last=True) == {"latest": "2"}
    assert held(outside) == {"inner": "not ours"}


def test_a_copy_that_is_cut_off_replaces_nothing_and_is_made_again(tmp_path, monkeypatch):
    def half(_, target):
        target.write_text("2")
        raise OSError(28, "No space left on device")

    rig = Rig(tmp_path, state="1")
    (rig.hosts[0] / "state").write_text("22")
    os.utime(rig.hosts[0] / "state", (1, 1))
    with monkeypatch.context() as patch:
        patch.setattr("trainshed.parts.checkpoints.sources.copy_file", half)
        with pytest.raises(OSError, match="No space"):
            rig.after_a_pass()
    assert held(rig.store) == {"state": "1"}
    assert rig.after_a_pass() == {"state": "22"}


def test_they_are_mirrored_while_the_job_runs_and_restored_on_every_host(any_shed):
    script = """
(folder / "a b/é").mkdir(parents=True)
(folder / "a b/é" / host).write_text(host)
(folder / "stale").unlink()
print("up")
time.sleep(600)
"""
    store = any_shed.write("code/kept/stale", "old").parent
    any_shed.start(FOLDER + script, "--hosts", "2", "--checkpoints", "code/kept")
    expected = {"a b/é/algo-1": "algo-1", "a b/é/algo-2": "algo-2"}
    until(lambda: held(store) == expected, "both hosts' files, and the deletion, are mirrored")
    assert not (any_shed.home / "jobs/job/code/kept").exists()
    any_shed.cli("rm", "job", "--force")
    seen = reports(any_shed.run(LISTING, "--hosts", "3", "--checkpoints", "code/kept").stdout)
    assert list(seen.values()) == [expected] * 3
    assert os.listdir(store) == ["a b"]


@on_linux
@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "os.kill(os.getpid(), 15)", "os._exit(1)"])
def test_what_a_dying_script_had_closed_is_kept_and_what_it_had_open_is_not(any_shed, death):
    script = f"""
first = (folder / "first").open("w")  # at the lowest descriptor that a script can get
reader, writer = os.pipe()
if os.fork() == 0:  # as a data loader's worker, which outlives its parent
    first.close()
    os.write(writer, b"!")
    time.sleep(600)
os.read(reader, 1)
(folder / "closed").write_text("new")
file = (folder / "deep/open").open("w")
print("ne", end="", file=file, flush=True)
{death}
"""
    store = any_shed.write("kept/deep/open", "good").parents[1]
    result = any_shed.run(FOLDER + script, "--checkpoints", "kept", expect=1)
    assert held(store) == {"closed": "new", "deep/open": "good"}
    assert "their writer was cut off: deep/open, first" in result.stderr


def test_s3_holds_them_and_an_outage_loses_nothing(shed, bucket, proxy):
    bucket.put({"run/stale": b"old", "run-2/other": b""})
    script = """
(folder / "a b").mkdir()
(folder / "a b/state").write_text((folder / "stale").read_text() + "er")
(folder / "stale").unlink()
print("up")
time.sleep(600)
"""
    proxy.meddle = lambda request, status, body: (503, b"") if request[0] == "PUT" else (status, body)
    shed.start(FOLDER + script, "--checkpoints", f"{bucket.uri}/run", env={"AWS_MAX_ATTEMPTS": "1"})
    until(lambda: "Cannot mirror the checkpoints" in shed.cli("logs", "job").stdout, "the outage is reported")
    assert "run/stale" in keys(bucket)
    proxy.meddle = lambda _, status, body: (status, body)
    until(lambda: keys(bucket) == {"run/a b/state", "run-2/other"}, "the mirror has caught up")
    shed.cli("stop", "job")
    assert shed.show()["CheckpointConfig"]["S3Uri"] == f"{bucket.uri}/run"
    assert shed.report(LISTING, "--checkpoints", f"{bucket.uri}/run/", name="next") == {"a b/state": "older"}


def test_files_from_s3_have_the_times_at_which_they_were_published(shed, bucket):
    bucket.put({"weights": b"1"})
    published = bucket.client.head_object(Bucket=bucket.name, Key="weights")["LastModified"].timestamp()
    time.sleep(1)
    seen = shed.report(FOLDER + "report((folder / 'weights').stat().st_mtime)", "--checkpoints", bucket.uri)
    assert int(seen) == published


def test_checkpoints_that_cannot_be_published_fail_the_job_and_stay(shed, bucket, proxy):
    proxy.meddle = lambda request, status, body: (403, b"") if request[0] == "PUT" else (status, body)
    shed.run(FOLDER + "(folder / 'state').write_text('1')", "--checkpoints", bucket.uri, expect=1)
    assert "Cannot publish the checkpoints (they are still in" in shed.show()["FailureReason"]
    assert held(shed.home / "jobs/job/hosts/algo-1/ml/checkpoints") == {"state": "1"}


def test_a_place_that_cannot_hold_them_is_refused(shed, bucket):
    script = shed.script("")
    assert "a folder of its own" in shed.refused("run", script, "--checkpoints", ".")
    assert "not a writable folder" in shed.refused("run", script, "--checkpoints", script)
    assert 'no bucket "absent"' in shed.refused("run", script, "--checkpoints", "s3://absent/run")
