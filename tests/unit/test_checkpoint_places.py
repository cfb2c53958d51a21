"""A commit that is cut off at any step leaves the state before it or the state after it."""

import itertools
import os
import threading
import time
from contextlib import closing, suppress

import pytest

from trainshed.core.reporter import SILENT
from trainshed.storage.checkpoints.places.place import PlaceTakenError, open_place
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.transfers.s3_client import S3Error
from trainshed.system.paths import JobPaths

from support.mirrors import Rig, held, write
from support.shed import until

BEFORE = {"step-1/a": "1", "step-1/b": "1", "model": "1", "optimizer": "1", "kind": "file", "stays": "1"}
CHANGED = {"step-2/a": "2", "step-2/b": "2", "model": "2", "optimizer": "2", "kind/inner": "folder"}
REMOVED = {"step-1/a", "step-1/b", "kind"}
AFTER = {"stays": "1"} | CHANGED
WITH_NEW_CHECKPOINT = BEFORE | {"step-2/a": "2", "step-2/b": "2"}

# For each kind of place, the calls by which it changes anything.
WRITES = {"folder": (os, ["rename", "replace", "unlink", "mkdir", "fsync"]), "s3": (S3, ["write", "copy", "delete"])}


@pytest.fixture(params=["folder", "s3"])
def kind(request):
    return request.param


@pytest.fixture
def top(kind, request, tmp_path, monkeypatch):
    """A location below which a test may have its places."""
    if kind == "folder":
        return str(tmp_path / "places")
    for name, value in request.getfixturevalue("proxy").settings.items():
        monkeypatch.setenv(name, value)
    return request.getfixturevalue("bucket").uri


def claim_and_restore(location, job):
    """Claim a place for a job. Returns the place, and the files that it restores."""
    place = open_place(location, JobPaths(job), SILENT)
    place.claim()
    folder = job / os.urandom(4).hex()
    folder.mkdir(parents=True)
    place.restore(folder)
    return place, held(folder)


def staged(place, files):
    """Write files into the place's stage, and return them as `commit` takes them."""
    write(place.stage, {str(number): text for number, text in enumerate(files.values())})
    return {name: place.stage / str(number) for number, name in enumerate(files)}


def cut_off_after(patch, kind, steps):
    """Let `steps` writes through, and fail all later ones. Returns a function that says whether any failed."""
    owner, names = WRITES[kind]
    counter = itertools.count()
    turn = threading.Lock()

    def guarded(original):
        def call(*args, **options):
            with turn:
                if next(counter) >= steps:
                    raise S3Error("cut off") if kind == "s3" else OSError("cut off")
            return original(*args, **options)

        return call

    for name in names:
        patch.setattr(owner, name, guarded(getattr(owner, name)))
    return lambda: next(counter) > steps


@pytest.mark.parametrize("survives", [False, True], ids=["the writer dies", "the writer goes on"])
def test_a_commit_is_all_or_nothing(kind, top, tmp_path, monkeypatch, survives):
    outcomes = []
    for steps in itertools.count():
        location = f"{top}/{steps}"
        job = tmp_path / f"job-{steps}"
        place, _ = claim_and_restore(location, job)
        place.commit(staged(place, BEFORE), ())
        files = staged(place, CHANGED)
        with monkeypatch.context() as patch:
            was_cut = cut_off_after(patch, kind, steps)
            with suppress(OSError, S3Error):
                place.commit(files, REMOVED)
            if not was_cut():
                place.close()
                break
        allowed = [BEFORE, WITH_NEW_CHECKPOINT, AFTER]
        if survives:
            recovery = place.recover()
            allowed = [AFTER if recovery.has_committed else BEFORE | {name: CHANGED[name] for name in recovery.kept}]
            assert allowed[0] in (BEFORE, WITH_NEW_CHECKPOINT, AFTER)
            assert not place.lost_names()
            place.close()
        elif kind == "folder":
            place._lock.drop()
        place, restored = claim_and_restore(location, job)
        place.close()
        assert restored in allowed
        outcomes.append(restored == AFTER)
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}


@pytest.mark.parametrize("kind", ["s3"])
def test_a_checkpoint_that_arrived_before_an_outage_stays_until_a_later_one_replaces_it(
    top, tmp_path, bucket, monkeypatch
):
    def published():
        listed = bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]
        return {entry["Key"] for entry in listed if not entry["Key"].startswith(".trainshed")}

    def save(step):
        write(rig.folder, {f"step-{step}.pt": str(step)})
        (rig.folder / f"step-{step - 1}.pt").unlink(missing_ok=True)
        time.sleep(0.02)  # files are uploaded in the order of their times, which go in steps
        write(rig.folder, {"notes.md": str(step)})

    def after_a_pass(refused=None):
        """Run a pass in which uploads whose names hold this text fail, and return what is published."""

        def write_unless_refused(s3, uri, content):
            if refused and refused in uri:
                raise S3Error("cut off")
            return write_object(s3, uri, content)

        with monkeypatch.context() as patch, suppress(S3Error):
            patch.setattr(S3, "write", write_unless_refused)
            rig.mirror.run_pass()
        return published()

    write_object = S3.write
    with closing(Rig(tmp_path, location=top)) as rig:
        save(1)
        until(lambda: after_a_pass() == {"step-1.pt", "notes.md"}, "the first checkpoint is published")
        save(2)
        time.sleep(1.5)  # so that both files are ready for the same commit
        until(lambda: "step-2.pt" in after_a_pass(refused="incoming"), "a part of the commit has arrived")
        for refused in ("/", "step-2", "step-2"):  # at first the recovery itself is cut off
            assert "step-2.pt" in after_a_pass(refused)
        save(3)
        until(lambda: after_a_pass() == {"step-3.pt", "notes.md"}, "only the last checkpoint is left")


def test_a_place_that_the_release_wrote_restores(kind, top, tmp_path, request):
    files = {"step-1/a": "1", "state": "2"}
    if kind == "folder":
        write(tmp_path / "places", files | {".trainshed-partial-old-job/entry": "half"})
    else:
        request.getfixturevalue("bucket").put({name: text.encode() for name, text in files.items()} | {"step-1/": b""})
    place, restored = claim_and_restore(top, tmp_path / "job")
    with closing(place):
        assert restored == files
        place.commit(staged(place, {"state": "3"}), {"step-1/a"})
    place, restored = claim_and_restore(top, tmp_path / "job")
    place.close()
    assert restored == {"state": "3"}


@pytest.mark.parametrize("kind", ["s3"])
def test_an_object_that_a_person_replaces_counts_more_than_the_index(top, tmp_path, bucket):
    place, _ = claim_and_restore(top, tmp_path / "job")
    with closing(place):
        files = staged(place, {"sparse": "a"})
        os.truncate(files["sparse"], 1 << 20)
        place.commit(files, ())
    bucket.put({"sparse": b"b" * (1 << 20)})
    place, restored = claim_and_restore(top, tmp_path / "job")
    place.close()
    assert restored == {"sparse": "b" * (1 << 20)}


@pytest.mark.parametrize("kind", ["s3"])
def test_a_lease_from_another_machine_holds_until_it_lapses(top, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "elsewhere")
        first, _ = claim_and_restore(top, tmp_path / "first")
    with pytest.raises(PlaceTakenError, match="the job first on elsewhere"):
        claim_and_restore(top, tmp_path / "second")
    monkeypatch.setattr("trainshed.storage.checkpoints.places.s3_lease._LAPSE_S", 0)
    claim_and_restore(top, tmp_path / "second")[0].close()
    first.pause()


def test_a_persons_file_in_a_rotated_folder_stays(tmp_path):
    place, _ = claim_and_restore(str(tmp_path / "place"), tmp_path / "job")
    with closing(place):
        place.commit(staged(place, {"step-1/a": "1"}), ())
        write(tmp_path / "place", {"step-1/notes": "mine"})
        place.commit({}, {"step-1/a"})
    assert held(tmp_path / "place") == {"step-1/notes": "mine"}
