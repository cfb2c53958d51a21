"""Checkpoints and logs for TensorBoard at paths that the job names."""

import os
from pathlib import Path

import pytest

from trainshed.client.event_files import EventFiles
from trainshed.client.job import Job

from support.shed import long, repeated_in

# The first attempt fails in the middle of its second save.
SAVES_TWICE = """
saved, logs = (Path(text.replace("/opt/ml", env["SAGEMAKER_BASE_DIR"])) for text in sys.argv[1:])
(logs / f"events.out.tfevents.{env['TRAINSHED_ATTEMPT']}").write_text("events")
if env["TRAINSHED_ATTEMPT"] == "1":
    (saved / "step-1").write_text("whole")
    with open(saved / "step-2", "w") as file:
        file.write("half")
        raise RuntimeError("cut short")
print("restored", sorted(path.name for path in saved.iterdir() if path.is_file() and "events" not in path.name))
(model / "best").symlink_to(saved / "step-1")
subprocess.run([sys.executable, "-c", "import ssl"], check=True)
"""
EVENTS = ["events.out.tfevents.1", "events.out.tfevents.2"]


def check_paths(shed, saved, logs):
    """Run a job with these paths, and check what its second attempt finds and what is kept."""
    flags = ["--checkpoints-path", saved, "--tensorboard-path", logs, "--max-restarts", "1"]
    said = shed.run(SAVES_TWICE, *flags, "--", saved, logs).stdout
    assert "restored ['step-1']" in said
    if saved != "/opt/ml/model":  # there it is a link to its neighbour, and stays one
        assert shed.model()["best"] == "whole"
    shed.cli("get", "job", "got")
    assert sorted(path.name for path in (shed.work / "got/tensorboard").rglob("events*")) == EVENTS


@repeated_in("full", "unprivileged", "preload")
def test_folders_outside_opt_ml_keep_their_promises_and_leave_the_machine_alone(any_shed):
    if not any_shed.has_opt_ml:
        said = any_shed.run("", "--checkpoints-path", "/state", expect=1).stdout
        assert "/state with plain paths" in said
        return
    name = f"trainshed-test-{os.urandom(4).hex()}"
    saved, logs = f"/{name}/state", f"/usr/share/{name}"
    check_paths(any_shed, saved, logs)
    assert not Path("/", name).exists()
    assert not Path(logs).exists()


@pytest.mark.parametrize(
    ("saved", "logs"),
    [
        ("/opt/ml/model/saved", "/opt/ml/output/data/logs"),
        long("/tmp/state", "/tmp/state/logs"),
        long("/opt/ml/checkpoints/run", "/opt/ml/output/tensorboard/run"),
        long("/opt/ml/output/saved", "/opt/ml/code/runs"),
        long("/opt/ml/model", "/opt/ml/output/logs"),
        long("/opt/saved", "/opt/ml/model/logs"),
    ],
)
def test_the_folders_may_lie_among_the_jobs_other_ones(shed, saved, logs):
    check_paths(shed, saved, logs)
    if saved == "/opt/ml/model/saved":
        assert shed.model()["saved/step-1"] == "whole"
    job = Job("job", shed.home)
    EventFiles(job.paths, shed.work / "board").update(job.record)
    assert sorted(path.name for path in (shed.work / "board").rglob("events*")) == EVENTS


def test_paths_that_cannot_be_given_are_refused(shed):
    cases = {
        "must be an absolute path": ["--checkpoints-path", "saved"],
        "cannot be /opt/ml,": ["--tensorboard-path", "/opt/ml/model/.."],
        "must be an s3:// URI": ["--tensorboard-output", "logs"],
        "is for an output in S3": ["--no-compress-output"],
    }
    for words, flags in cases.items():
        assert words in shed.refused("run", shed.script(""), *flags)
    assert "which the job needs" in shed.run("", "--checkpoints-path", shed.home, expect=1).stdout
