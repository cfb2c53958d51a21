"""A commit that is cut off at any step leaves the state before it or the state after it."""

import itertools
import os
import threading
from contextlib import closing, suppress

import pytest

from trainshed.core.reporter import SILENT
from trainshed.storage.checkpoints.places.place import PlaceTakenError, open_place
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.transfers.s3_client import S3Error
from trainshed.system.paths import JobPaths

from support.mirrors import held, write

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
            allowed = [AFTER if place.recover() else BEFORE]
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
