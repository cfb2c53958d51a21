"""The SageMaker API, through boto3: who is let in, training jobs, their logs and their metrics."""

import datetime
import json
import stat
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import botocore
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from trainshed.core.errors import UnavailableError
from trainshed.operations import images

from support.api import ROLE, archive, channel
from support.shed import reports, until

LOGS = "/aws/sagemaker/TrainingJobs"


def refusal(call, **request):
    with pytest.raises(ClientError) as caught:
        call(**request)
    return "{Code}: {Message}".format(**caught.value.response["Error"])


def send(url, body=None, headers=None, method=None):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, headers or {}, method=method)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def signed(server, service, body, **headers):
    request = AWSRequest("POST", f"{server.url}/", {name.replace("_", "-"): v for name, v in headers.items()}, body)
    SigV4Auth(Credentials(server.access["key"], server.access["secret"]), service, "eu-west-1").add_auth(request)
    return dict(request.headers)


def test_only_a_request_signed_with_the_key_is_answered(server, monkeypatch):
    calls = {"sagemaker": "list_training_jobs", "s3": "list_buckets", "sts": "get_caller_identity"}
    strangers = {
        "MissingAuthenticationToken": {"config": Config(signature_version=botocore.UNSIGNED)},
        "InvalidAccessKeyId": {"aws_access_key_id": "AKIASOMEBODYELSE0000"},
        "SignatureDoesNotMatch": {"aws_secret_access_key": "guess"},
    }
    for service, name in calls.items():
        assert getattr(server.client(service), name)()
        for code, changes in strangers.items():
            assert refusal(getattr(server.client(service, **changes), name)).startswith(code)

    kind = {"Content_Type": "application/x-amz-json-1.1"}
    headers = signed(server, "sagemaker", b"{}", X_Amz_Target="SageMaker.ListModels", **kind)
    assert send(server.url, b"{}", headers) == (200, '{"Models": []}')
    assert send(server.url, b"{ }", headers)[0] == 403
    assert send(server.url, b"{}", headers | {"X-Amz-Target": "SageMaker.ListEndpoints"})[0] == 403
    assert "not signed: x-amz-other" in send(server.url, b"{}", headers | {"X-Amz-Other": "1"})[1]
    assert send(server.url, b"{}", headers | {"Content-Length": "3000000"})[0] == 413
    for body in (b"[1]", b"{", b'{"MaxResults": "1"}', b'{"NextToken": "x"}', b'{"MaxResults": NaN}'):
        assert send(server.url, body, signed(server, "sagemaker", body, X_Amz_Target="S.ListModels", **kind))[0] == 400
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.datetime(2020, 1, 1))
    assert refusal(server.sagemaker.list_models).startswith("RequestTimeTooSkewed")

    assert [send(f"{server.url}{path}")[0] for path in ("/", "/bucket/key")] == [401, 401]
    assert send(server.url, headers={"Authorization": f"Bearer {server.access['token']}"})[0] == 200
    for path, mode in {"server": 0o700, "server/access.json": 0o600, "server/aws-config": 0o600, "s3": 0o700}.items():
        assert stat.S_IMODE((server.shed.home / path).stat().st_mode) == mode


def test_a_job_gets_what_the_request_says_and_shows_it_back(server):
    for name in "abc":
        server.put(f"data/{name}", name.encode())
    server.put("saved/old", b"1")
    script = """
    config = json.loads(Path(env["SM_INPUT_CONFIG_DIR"], "hyperparameters.json").read_text())
    import boto3
    own = boto3.client("s3").get_object(Bucket="bucket", Key="data/a")["Body"].read().decode()
    checkpoints = Path(env["SAGEMAKER_BASE_DIR"], "checkpoints")
    shards, piped = os.listdir(env["SM_CHANNEL_SHARDS"]), open(env["SM_CHANNEL_PIPE"] + "_0").read()
    report([sys.argv[1:], config["rate"], len(shards), piped,
        env["GREETING"], env["SM_CURRENT_INSTANCE_TYPE"], env["WORLD_SIZE"], own, (checkpoints / "old").read_text(),
        os.path.exists("kept.log")])
    (checkpoints / "new").write_text("2")
    (model / host).write_text("weights")
    """
    kept = {
        "DebugHookConfig": {"S3OutputPath": "s3://bucket/debug", "CollectionConfigurations": []},
        "EnableInterContainerTrafficEncryption": True,
        "EnableManagedSpotTraining": True,
        "RetryStrategy": {"MaximumRetryAttempts": 2},
        "CheckpointConfig": {"S3Uri": "s3://bucket/saved"},
        "Environment": {"GREETING": "$HOME 'é'"},
        "ResourceConfig": {"InstanceType": "ml.z9.48xlarge", "InstanceCount": 2, "VolumeSizeInGB": 5},
        "ProfilerConfig": {"ProfilingParameters": {"DetailedProfilingConfig": '{"StartStep": 5, "NumSteps": 2, }'}},
        "InputDataConfig": [
            channel("shards", "s3://bucket/data", source={"S3DataDistributionType": "ShardedByS3Key"}),
            channel("pipe", "s3://bucket/data", InputMode="Pipe"),
        ],
    }
    given = {"rate": "1e-3", "word": "adam", "sagemaker_torch_distributed_enabled": "true"}
    files = {".gitignore": "*.log", "kept.log": ""}
    job = server.train(script, HyperParameters=given, files=files, Tags=[{"Key": "team", "Value": "é"}], **kept)

    seen = reports(server.shed.cli("logs", "job").stdout)
    argv = ["--rate", "0.001", "--word", "adam"]
    assert seen["algo-1"] == [argv, "1e-3", 2, "abc", "$HOME 'é'", "ml.z9.48xlarge", "2", "a", "1", True]
    assert seen["algo-2"][2] == 1
    assert {field: job[field] for field in kept} == kept
    assert given.items() <= job["HyperParameters"].items()
    assert job["RoleArn"] == ROLE
    assert job["ModelArtifacts"]["S3ModelArtifacts"] == "s3://bucket/out/job/output/model.tar.gz"
    assert (
        server.get(job["ModelArtifacts"]["S3ModelArtifacts"])
        == (server.shed.home / "jobs/job/output/model.tar.gz").read_bytes()
    )
    assert server.get("saved/new") == b"2"
    assert server.shed.show()["Trainshed"]["Spec"]["profile_steps"] == [5, 6]

    arn = job["TrainingJobArn"]
    server.sagemaker.add_tags(ResourceArn=arn, Tags=[{"Key": "a", "Value": "1"}, {"Key": "b", "Value": "2"}])
    server.sagemaker.delete_tags(ResourceArn=arn, TagKeys=["a"])
    assert [tag["Value"] for tag in server.sagemaker.list_tags(ResourceArn=arn)["Tags"]] == ["é", "2"]
    assert "trainshed exec -- trainshed resume job" in server.shed.cli("resume", "job", expect=2).stderr
    server.shed.cli("exec", "--", "trainshed", "resume", "job")


def test_what_cannot_be_done_is_refused_by_name_and_leaves_nothing(server):
    request, create = server.request(), server.sagemaker.create_training_job
    algorithm, reserved = request["AlgorithmSpecification"], request["HyperParameters"]
    escaping = json.dumps(server.put("bad.tar.gz", archive({"../train.py": ""})))
    deep = json.dumps(server.put("deep.tar.gz", archive({"train.py": "", "d/" * 1500 + "file": ""})))
    groups = [{"InstanceType": "ml.m5.large", "InstanceCount": 1, "InstanceGroupName": name} for name in "ab"]
    group = "arn:aws:sagemaker:us-east-1:000000000000:model-package-group/models"
    cases = {
        "'TrainingJobName' failed to satisfy constraint: Member must satisfy regular": {"TrainingJobName": "../x"},
        "length less than or equal to 2500": {"HyperParameters": {"long": "x" * 2501}},
        "enum value set": {"AlgorithmSpecification": algorithm | {"TrainingInputMode": "Tape"}},
        "ModelPackageConfig is not supported": {"ModelPackageConfig": {"ModelPackageGroupArn": group}},
        "InstanceGroups is not": {"ResourceConfig": {"InstanceGroups": groups}},
        "LocalPath cannot be /usr": {"CheckpointConfig": {"S3Uri": "s3://bucket/c", "LocalPath": "/usr/"}},
        "model parallelism": {"HyperParameters": reserved | {"mp_parameters": '{"partitions": 2}'}},
        "An image's own algorithm": {"HyperParameters": {}},
        "not a reference to an image": {"AlgorithmSpecification": algorithm | {"TrainingImage": "Mine:3"}},
        'Channel "train" cannot be read': {"InputDataConfig": [channel("train", "s3://bucket/nothing")]},
        'no bucket "elsewhere"': {"OutputDataConfig": {"S3OutputPath": "s3://elsewhere"}},
        "deep.tar.gz/d is nested deeper": {"HyperParameters": reserved | {"sagemaker_submit_directory": deep}},
        "leads outside it": {"HyperParameters": reserved | {"sagemaker_submit_directory": escaping}},
        "MaxWaitTimeInSeconds": {"StoppingCondition": {"MaxRuntimeInSeconds": 9, "MaxWaitTimeInSeconds": 8}},
    }
    for words, change in cases.items():
        assert words in (said := refusal(create, **request | change))
        assert said.startswith("ValidationException")
    assert "sagemaker:ListDomains is not supported" in refusal(server.sagemaker.list_domains)
    assert "iam:ListRoles is not supported" in refusal(server.client("iam").list_roles)
    assert "not found" in refusal(server.sagemaker.describe_training_job, TrainingJobName="job")
    assert server.sagemaker.list_training_jobs()["TrainingJobSummaries"] == []
    assert not list(server.shed.home.glob("staging/*"))


def test_jobs_at_once_are_listed_in_pages_and_stopped(server):
    with (server.shed.home / "settings.toml").open("a") as settings:
        settings.write("[queue]\ncpus = 128\n")  # so that none waits for the one that sleeps
    names = [f"job-{number}" for number in range(10)]  # more than are submitted at a time
    requests = [server.request("time.sleep(60)" * (name == "job-0"), name) for name in names]
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda request: server.sagemaker.create_training_job(**request), requests))
    assert refusal(server.sagemaker.create_training_job, **requests[1]).startswith("ResourceInUse")
    for name in names[1:]:
        server.wait(name)
    server.sagemaker.stop_training_job(TrainingJobName="job-0")
    server.wait("job-0", "Stopped")
    assert "in status Stopped" in refusal(server.sagemaker.stop_training_job, TrainingJobName="job-0")

    def listed(**query):
        pages = server.sagemaker.get_paginator("list_training_jobs").paginate(PaginationConfig={"PageSize": 3}, **query)
        return list(pages.search("TrainingJobSummaries[].TrainingJobName"))

    assert listed(SortBy="Name") == listed(SortBy="Name", SortOrder="Descending")[::-1] == names
    assert listed() == [job["TrainingJobName"] for job in json.loads(server.shed.cli("list", "--json").stdout)]
    assert (listed(StatusEquals="Stopped"), listed(NameContains="b-7")) == (["job-0"], ["job-7"])
    assert listed(CreationTimeBefore=datetime.datetime(2020, 1, 1)) == []


def test_logs_and_metrics_are_read_as_from_cloudwatch(server):
    script = """
    for step in range(1, 6):
        print(f"{host} loss=", end="", flush=True)
        print(step)
    print("10%\\r100%\\nno end", end="")
    """
    fields = {"MetricDefinitions": [{"Name": "a loss", "Regex": "algo-1 loss=(.*)"}]}
    job = server.train(script, AlgorithmSpecification=fields, ResourceConfig={"InstanceCount": 2})
    assert [(point["MetricName"], point["Value"]) for point in job["FinalMetricDataList"]] == [("a loss", 5)]
    logs = server.client("logs")
    streams = logs.describe_log_streams(logGroupName=LOGS, logStreamNamePrefix="job/")["logStreams"]
    _, second = (stream["logStreamName"] for stream in streams)

    def read(direction, **query):
        texts = []
        while (page := logs.get_log_events(logGroupName=LOGS, logStreamName=second, limit=3, **query))["events"]:
            texts.append([event["message"] for event in page["events"]])
            query["nextToken"] = page[direction]
        assert page[direction] == query["nextToken"]
        return texts

    lines = [*(f"algo-2 loss={step}" for step in range(1, 6)), "100%", "no end"]
    assert read("nextForwardToken", startFromHead=True) == [lines[:3], lines[3:6], lines[6:]]
    assert read("nextBackwardToken") == [lines[4:], lines[1:4], lines[:1]]
    pages = logs.get_paginator("filter_log_events").paginate(
        logGroupName=LOGS, logStreamNamePrefix="job/", filterPattern="loss=3"
    )
    assert sorted(pages.search("events[].message")) == ["algo-1 loss=3", "algo-2 loss=3"]
    assert refusal(logs.get_log_events, logGroupName=LOGS, logStreamName="other/algo-1").startswith("ResourceNotFound")

    query = {"Namespace": LOGS, "MetricName": "a loss", "StartTime": job["TrainingStartTime"], "Period": 3600}
    query |= {"EndTime": job["TrainingEndTime"] + datetime.timedelta(minutes=1), "Statistics": ["Average", "Maximum"]}
    query |= {"Dimensions": [{"Name": "TrainingJobName", "Value": "job"}]}
    (point,) = server.client("cloudwatch").get_metric_statistics(**query)["Datapoints"]
    assert (point["Average"], point["Maximum"]) == (3, 5)


def test_a_killed_server_loses_no_job_and_no_object(server):
    gate = server.shed.work / "gate"
    script = f"print('up')\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)\n(model / 'weights').touch()"
    server.sagemaker.create_training_job(**server.request(script))
    server.put("kept", b"bytes")
    until(lambda: "] up" in server.shed.cli("logs", "job").stdout, "the script is up")
    server.kill()
    (torn := server.shed.home / "s3/files/cut-off").touch()
    gate.touch()
    until(lambda: server.shed.show()["SecondaryStatus"] == "Uploading", "the job needs the server")
    server.start()
    assert server.get(server.wait()["ModelArtifacts"]["S3ModelArtifacts"])
    assert server.get("kept") == b"bytes"
    assert not torn.exists()


def test_exec_and_connect_keep_boto3_from_aws_and_from_the_users_keys(server):
    body = """
    session = boto3.Session(profile_name="production", aws_access_key_id="real", aws_secret_access_key="real")
    sts = session.client("sts", "eu-west-1", endpoint_url="https://sts.eu-west-1.amazonaws.com")
    assert sts.meta.endpoint_url.startswith("http://127.0.0.1:")
    buckets = boto3.client("s3").list_buckets()["Buckets"]
    print(sts.get_caller_identity()["Account"], "AWS_PROFILE" in os.environ, buckets)
    sys.exit(7)
    """.replace("\n    ", "\n")
    shed, python = server.shed, sys.executable
    shed.write("site/sitecustomize.py", "print('hidden', end=' ')")
    env = {"AWS_PROFILE": "production", "PYTHONPATH": str(shed.work / "site")}
    result = shed.cli("exec", "--", python, "-c", f"import boto3, os, sys{body}", env=env, expect=7)
    assert result.stdout.endswith("hidden hidden 000000000000 False []\n")
    notebook = f"import boto3, os, sys, trainshed\ntrainshed.connect(){body}"
    assert shed.cli("-c", notebook, program=python, env=env, expect=7).stdout == "hidden 000000000000 False []\n"
    assert "python launch.py" in shed.cli("exec", "launch.py", expect=2).stderr
    assert "runs already" in shed.cli("server", expect=2).stderr
    assert "unset AWS_PROFILE" in shed.cli("server", "--env", env=env).stdout


@pytest.mark.parametrize(
    ("image", "missing", "keys", "words"),
    [
        ("sagemaker-scikit-learn:1.2-1-cpu-py3", [], {"framework": "sklearn==1.2.1"}, None),
        ("sagemaker-xgboost:1.7-1", [], {"framework": "xgboost==1.7"}, None),
        ("tensorflow-inference:2.16-gpu", [], {"framework": "tensorflow==2.16"}, None),
        ("tensorflow-training:2.3.1-gpu-py37", [], {"framework": "tensorflow==2.3.1"}, None),
        ("sagemaker-tensorflow-scriptmode:1.12-cpu", [], {"framework": "tensorflow==1.13"}, "is older"),
        ("pytorch-training:2.0.1-cpu-py310", ["2.0.1", "2.0"], {"framework": "pytorch==2.1"}, "cannot be installed"),
    ],
)
def test_an_image_becomes_the_nearest_environment(image, missing, keys, words, monkeypatch):
    def attempt(chosen, warnings):
        if chosen["framework"].partition("==")[2] in missing:
            raise UnavailableError("no wheels")
        return chosen, warnings

    monkeypatch.setattr(images, "_can_be_had", lambda *_: False)
    chosen, warnings = images.with_environment(f"1.dkr.ecr.us-east-1.amazonaws.com/{image}", attempt)
    assert chosen == keys
    assert [words in warning for warning in warnings] == [True] * bool(words)


def test_a_warm_pool_keeps_the_framework_for_the_next_job(server):
    if not server.shed.private:
        pytest.skip("needs namespaces")
    resources = {"InstanceType": "ml.m5.large", "InstanceCount": 1, "KeepAlivePeriodInSeconds": 600}
    first = server.train("import numpy", "first", ResourceConfig=resources)
    assert first["WarmPoolStatus"] == {"Status": "Available"}
    assert "WarmPoolStatus" not in server.train("import numpy", "second")
    assert server.shed.show("second")["Trainshed"]["Start"] == "warm"

    def update(seconds):
        config = {"KeepAlivePeriodInSeconds": seconds}
        server.sagemaker.update_training_job(TrainingJobName="first", ResourceConfig=config)

    (standby,) = server.shed.standbys()
    (before,) = standby.claims()
    update(900)
    assert standby.claims()[0].until == pytest.approx(before.until + 300, abs=2)
    update(0)
    assert server.wait("first")["WarmPoolStatus"] == {"Status": "Terminated"}
    assert not standby.is_alive
    assert "keeps no framework loaded" in refusal(update, seconds=60)
