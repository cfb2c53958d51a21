"""The settings of a training request that say where, and in what form, its results go."""

import pytest
from botocore.exceptions import ClientError

from support import api
from support.shed import until

SCRIPT = """
logs = Path("/opt/ml/logs".replace("/opt/ml", env["SAGEMAKER_BASE_DIR"]))
(logs / "train").mkdir(exist_ok=True)
(logs / "train/events.out.tfevents.1").write_text("early")
while not Path(env["GO"]).exists():
    time.sleep(0.05)
(logs / "train/events.out.tfevents.1").write_text("early and late")
(model / "1").mkdir()
(model / "1/weights").write_text("7")
(model / "latest").symlink_to("1")
(model / f"attempt-{env['TRAINSHED_ATTEMPT']}").write_text("")
(output / "report").write_text("fine")
sys.exit(env["TRAINSHED_ATTEMPT"] == "1")
"""


def keys(server, prefix):
    listed = server.s3.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    return [each["Key"].removeprefix(prefix) for each in listed]


def test_logs_reach_s3_while_the_job_runs_and_the_model_arrives_uncompressed(server):
    shed = server.shed
    go = shed.work / "go"
    request = server.request(
        SCRIPT,
        Environment={"GO": str(go)},
        TensorBoardOutputConfig={"S3OutputPath": "s3://bucket/board/", "LocalPath": "/opt/ml/logs"},
        OutputDataConfig={"S3OutputPath": "s3://bucket/out", "CompressionType": "NONE"},
    )
    server.sagemaker.create_training_job(**request)
    until(lambda: keys(server, "board/"), "the logs are in S3")
    events = "s3://bucket/board/job/tensorboard-output/train/events.out.tfevents.1"
    until(lambda: server.get(events) == b"early", "what was written so far is in S3")
    go.touch()
    job = server.wait(status="Failed")
    assert server.get(events) == b"early and late"
    assert job["ModelArtifacts"]["S3ModelArtifacts"] == "s3://bucket/out/job/output/model"
    assert server.get("s3://bucket/out/job/output/model/latest/weights") == b"7"

    # A later attempt's model replaces the whole of the earlier one, even if only S3 still has that.
    archive = shed.home / "jobs/job/output/model.tar.gz"
    archive.unlink()
    shed.cli("exec", "--", "trainshed", "resume", "job")
    assert keys(server, "out/job/output/model/") == ["1/weights", "attempt-2", "latest/weights"]
    assert keys(server, "out/job/output/output/") == ["report"]
    assert "model.tar.gz" in keys(server, "out/job/attempts/1/")

    archive.unlink()
    shed.cli("exec", "--", "trainshed", "get", "job", "got")
    assert (shed.work / "got/model/1/weights").read_text() == "7"
    assert (shed.work / "got/tensorboard/train/events.out.tfevents.1").read_text() == "early and late"


def test_places_that_cannot_take_the_results_are_refused_at_once(server):
    server.put("out/job/output/model/weights", b"another job's")
    cases = {
        "already holds files": {"OutputDataConfig": {"S3OutputPath": "s3://bucket/out", "CompressionType": "NONE"}},
        "tensorboard_output cannot be written": {"TensorBoardOutputConfig": {"S3OutputPath": "s3://absent"}},
    }
    for words, fields in cases.items():
        with pytest.raises(ClientError, match=words):
            server.sagemaker.create_training_job(**server.request(**fields))


def test_a_local_path_outside_opt_ml_needs_no_namespaces(preload_shed):
    config = {"S3Uri": "s3://bucket/kept", "LocalPath": "/state/of-training"}
    with api.Server(preload_shed) as server:
        server.train("Path('/state/of-training/step').write_text('7')", CheckpointConfig=config)
        assert server.get("s3://bucket/kept/step") == b"7"
