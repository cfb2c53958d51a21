"""`rerun` of a job that came through the SageMaker API."""

import json

from support.shed import reports


def test_the_new_job_writes_under_its_own_name(server):
    shed = server.shed
    given = {"rate": "0.5", "sagemaker_job_name": '"job"', "model_dir": '"s3://bucket/job/model"'}
    body = "report([sys.argv[1:], json.loads(env['SM_TRAINING_ENV'])['job_name']]); (model / 'weights').touch()"
    server.train(body, HyperParameters=given)
    assert "trainshed exec -- trainshed rerun job" in shed.refused("rerun", "job")

    printed = shed.cli("exec", "--", "trainshed", "rerun", "job", "--name", "again", "--hp", "rate=0.25").stdout
    assert reports(printed)["algo-1"] == [["--model_dir", "s3://bucket/again/model", "--rate", "0.25"], "again"]
    assert server.get("s3://bucket/out/again/output/model.tar.gz")
    assert json.loads(shed.show("job")["HyperParameters"]["rate"]) == 0.5
