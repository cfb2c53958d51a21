"""What a script leaves outlives its job: over attempts, links, hosts and odd names."""

import os
import signal
import tarfile
from pathlib import Path

import pytest

from trainshed.storage.unpacker import unpack

from support.shed import archived, long, repeated_in, train, until

ATTEMPT = "attempt = int(env['TRAINSHED_ATTEMPT'])\n"


def kept(shed, kind, attempt=1):
    """The files that `show` names for an attempt, with their text."""
    entries = shed.show()["Trainshed"]["Kept"]
    (path,) = (Path(entry["Path"]) for entry in entries if (entry["Attempt"], entry["Kind"]) == (attempt, kind))
    assert str(path) in shed.cli("show", "job").stdout
    if path.is_file():
        return archived(path)
    return {str(file.relative_to(path)): file.read_text() for file in path.rglob("*") if file.is_file()}


def archives_in(bucket, shed):
    keys = [entry["Key"] for entry in bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]]
    return {key: archived(shed.write("fetched", bucket.get(key))) for key in keys}


@repeated_in("full", "preload")
def test_a_restart_that_saves_nothing_leaves_the_model_and_has_no_output(any_shed):
    script = "if attempt == 1: (model / 'm').write_text('1'); (output / 'o').write_text('1')\nsys.exit(1)"
    result = any_shed.run(ATTEMPT + script, "--max-restarts", "1", expect=1)
    assert any_shed.model() == {"m": "1"}
    assert "(from attempt 1)" in result.stdout
    assert any_shed.show()["Trainshed"]["OutputArtifacts"] is None
    assert os.listdir(any_shed.home / "jobs/job/output") == ["model.tar.gz"]
    assert kept(any_shed, "output.tar.gz") == {"o": "1"}


def test_only_a_real_model_replaces_one_and_rm_spares_all_in_the_output_place(shed):
    script = """
if attempt in (1, 5): (model / 'm').write_text(str(attempt))
if attempt == 1: (output / 'o').write_text('1'); (output.parent / 'report').write_text('1')
if attempt == 2: (model / 'empty').mkdir()
if attempt == 3: (model / 'm').touch()
if attempt == 4: (model / 'config').write_text('half'); sys.exit(1)
"""
    shed.run(ATTEMPT + script, "--output", "out")
    for code in (0, 0, 1):
        assert "stays that of attempt 1" in shed.cli("resume", "job", expect=code).stderr
        assert shed.model() == {"m": "1"}
    assert kept(shed, "model.tar.gz", 4) == {"config": "half"}
    shed.cli("resume", "job")
    shed.cli("rm", "job")
    place = shed.work / "out/job"
    assert {str(path.relative_to(place)): archived(path) for path in place.rglob("*.gz")} == {
        "output/model.tar.gz": {"m": "5"},
        "attempts/1/model.tar.gz": {"m": "1"},
        "attempts/1/output.tar.gz": {"o": "1"},
        "attempts/1/other-output.tar.gz": {"report": "1"},
    }


def test_in_s3_too_the_model_stays_and_the_output_goes_with_its_attempt(shed, bucket):
    script = """
if attempt == 1: (model / 'm').write_text('1'); (output / 'o').write_text('1')
if attempt == 2: (output.parent / 'report').write_text('2')
if attempt == 3: (model / 'm').write_text('3')
"""
    shed.run(ATTEMPT + script, "--output", f"{bucket.uri}/out")
    (shed.home / "jobs/job/output/model.tar.gz").unlink()  # to save room: S3 has it
    shed.cli("resume", "job")
    assert archives_in(bucket, shed) == {
        "out/job/output/model.tar.gz": {"m": "1"},
        "out/job/output/other-output.tar.gz": {"report": "2"},
        "out/job/attempts/1/output.tar.gz": {"o": "1"},
    }
    assert shed.show()["ModelArtifacts"]["S3ModelArtifacts"] == f"{bucket.uri}/out/job/output/model.tar.gz"
    shed.cli("resume", "job")
    assert archives_in(bucket, shed) == {
        "out/job/output/model.tar.gz": {"m": "3"},
        "out/job/attempts/1/model.tar.gz": {"m": "1"},
        "out/job/attempts/1/output.tar.gz": {"o": "1"},
        "out/job/attempts/2/other-output.tar.gz": {"report": "2"},
    }


def test_the_model_that_a_killed_supervisor_left_is_archived_on_resume(shed):
    shed.start(ATTEMPT + "if attempt == 1: (model / 'm').write_text('1'); print('up'); time.sleep(600)")
    os.kill(shed.show()["Trainshed"]["SupervisorPid"], signal.SIGKILL)
    until(lambda: shed.show()["TrainingJobStatus"] == "Failed", "the job reads as failed")
    shed.cli("resume", "job")
    assert shed.model() == {"m": "1"}


def test_all_output_the_working_folder_and_the_other_hosts_versions_are_kept(any_shed):
    any_shed.write("code/untouched.py")
    any_shed.write("code/changed.txt", "old")
    script = """
    import untouched
    (output / "same").write_text("same")
    (output / "who").write_text(host)
    (output.parent / "tensorboard").mkdir()
    (output.parent / "tensorboard" / host).write_text("events")
    (output.parent / "intermediate/eval").write_text("eval")
    if host == "algo-1":
        (output / "kind").write_text("file")
        Path("changed.txt").write_text("new")
    else:
        (output / "kind").mkdir(); (output / "kind/inner").write_text("inner")
        Path("runs").mkdir(); Path("runs/model.pt").write_text("weights")
    """
    any_shed.run(script, "--hosts", "2")
    assert archived(any_shed.home / "jobs/job/output/output.tar.gz") == {
        "same": "same",
        "who": "algo-1",
        "kind": "file",
    }
    assert kept(any_shed, "clashes") == {"algo-2/output/data/who": "algo-2", "algo-2/output/data/kind/inner": "inner"}
    events = {"tensorboard/algo-1": "events", "tensorboard/algo-2": "events"}
    assert kept(any_shed, "output") == events | {"intermediate/eval": "eval"}
    assert kept(any_shed, "working-folder") == {"changed.txt": "new", "runs/model.pt": "weights"}


def test_a_model_stands_on_its_own_wherever_its_links_led(any_shed):
    any_shed.write("data/base/w", "base")
    script = """
    import tempfile
    Path("run").mkdir(); Path("run/w").write_text("run"); os.symlink(model, "run/back"); os.symlink(".", "run/self")
    (model.parent / "checkpoints/c").write_text("checkpoint")
    (model / "epoch").write_text("epoch")
    scratch = Path(tempfile.mkdtemp()); (scratch / "t").write_text("scratch")
    links = {
        "absolute": model / "epoch", "roundabout": "../model/epoch", "folder": Path("run").resolve(),
        "checkpoint": "../checkpoints/c", "base": env["SM_CHANNEL_TRAIN"] + "/base", "scratch": scratch / "t",
        "older": os.__file__, "root": "/", "loop": "loop", "dangling": "../nothing",
    }
    for name, target in links.items():
        os.symlink(target, model / name)
    """
    result = any_shed.run(script, *train("data"))
    contents = {"epoch": "epoch", "folder/w": "run", "checkpoint": "checkpoint", "base/w": "base", "scratch": "scratch"}
    assert any_shed.model() == contents
    (warning,) = (line for line in result.stderr.splitlines() if "left out" in line)
    assert all(f"{name} -> " in warning for name in ("older", "root", "loop", "dangling"))
    unpack(any_shed.home / "jobs/job/output/model.tar.gz", any_shed.root / "served", 1 << 20)
    for name in ("absolute", "roundabout", "folder/self/back/epoch"):
        assert (any_shed.root / "served" / name).read_text() == "epoch"


@pytest.mark.parametrize("any_shed", ["full", "unprivileged", long("preload"), "ray"], indirect=True)
def test_deep_folders_and_names_that_are_not_utf_8_lose_nothing_else(any_shed):
    script = """
    for top in (model, output.parent):
        os.chdir(top)
        Path(os.fsdecode(b"caf\\xe9")).write_text(host)
        for _ in range(2500):
            os.mkdir("d"); os.chdir("d")
    """
    result = any_shed.run(script, "--hosts", "2")
    assert "over 100 folders deep" in result.stderr
    name = os.fsdecode(b"caf\xe9")
    assert any_shed.model() == {name: "algo-1"}
    assert kept(any_shed, "output") == {name: "algo-1"}
    assert kept(any_shed, "clashes") == {f"algo-2/model/{name}": "algo-2", f"algo-2/output/{name}": "algo-2"}
    with tarfile.open(any_shed.home / "jobs/job/output/model.tar.gz") as archive:
        assert max(member.name.count("/") for member in archive) == 99
    if not any_shed.cluster:
        assert (any_shed.home / "jobs/job/attempts/1/too-deep/algo-2/model/1/d/d").is_dir()
    any_shed.cli("rm", "job")
