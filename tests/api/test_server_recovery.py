"""The API after kills and damage, and with clients that stall or leave."""

import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ReadTimeoutError

from trainshed.operations import registry
from trainshed.operations.context import Context
from trainshed.store.database import open_store

from support import api
from support.api import ROLE, archive
from support.as_nobody import NOBODY
from support.shed import until

HANDLERS = """
import os, time
def wait_for(name):
    while not os.path.exists(os.environ["WORK"] + "/" + name):
        time.sleep(0.01)
def model_fn(folder):
    word = open(f"{folder}/word").read()
    wait_for(word)
    return word
def transform_fn(model, body, content_type, accept):
    if body == "reread":
        open(os.environ["WORK"] + "/rereading", "w").close()
        wait_for("reread")
        return open(os.environ["SM_MODEL_DIR"] + "/word").read(), "text/plain"
    open(os.environ["WORK"] + "/asked", "a").write(body)
    if body == "wait":
        wait_for("answer")
    return model, "text/plain"
"""
ONE_TRIAL = """
entry_point = "train.py"
metrics = {loss = 'loss=(.*)'}
tuning = {objective = "loss", goal = "minimize", strategy = "grid", ranges = {depth = [1]}}
"""


class Endpoint:
    """Its model loads once the working folder has a file named as the model's word."""

    def __init__(self, server):
        self.server, self.sagemaker = server, server.sagemaker

    def configure(self, name, uri=None, **variables):
        uri = uri or self.server.put(name, archive({"word": name, "code/inference.py": HANDLERS}))
        container = {"Image": "plain", "ModelDataUrl": uri}
        container["Environment"] = {"WORK": str(self.server.shed.work), **variables}
        self.sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
        variant = {"VariantName": "all", "ModelName": name, "InitialInstanceCount": 1}
        self.sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
        return {"EndpointName": "point", "EndpointConfigName": name}

    def describe(self):
        return self.sagemaker.describe_endpoint(EndpointName="point")

    def wait(self, status="InService"):
        until(lambda: self.describe()["EndpointStatus"] == status, f"the endpoint is {status}")

    def ask(self, body="?", **settings):
        runtime = self.server.client("sagemaker-runtime", **settings)
        try:
            return (
                runtime.invoke_endpoint(EndpointName="point", Body=body, ContentType="text/csv")["Body"].read().decode()
            )
        except runtime.exceptions.ServiceUnavailable:
            return None

    def kill(self):
        for process in until(lambda: self.server.shed.named("trainshed-endpt"), "it has a process"):
            process.kill()


def restart(server):
    server.kill()
    server.start()


def test_an_endpoint_comes_back_with_its_model_when_the_objects_and_the_job_have_gone(server):
    endpoint, shed = Endpoint(server), server.shed
    job = server.train("(model / 'word').write_text('trained')", files={"helper.py": HANDLERS})
    model = job["ModelArtifacts"]["S3ModelArtifacts"]
    code = server.put("code.tar.gz", archive({"serve.py": "from helper import model_fn, transform_fn"}))
    request = endpoint.configure("first", model, SAGEMAKER_PROGRAM="serve.py", SAGEMAKER_SUBMIT_DIRECTORY=code)
    server.sagemaker.create_endpoint(**request)
    endpoint.kill()  # while it is being created
    shed.write("trained")
    endpoint.wait()

    server.put(model.removeprefix("s3://bucket/"), archive({"word": "other"}))
    server.s3.delete_object(Bucket="bucket", Key="code.tar.gz")
    shed.cli("rm", "job")
    endpoint.kill()
    assert until(endpoint.ask, "it answers again") == "trained"
    restart(server)
    endpoint.wait()
    assert (endpoint.ask(), "FailureReason" in endpoint.describe()) == ("trained", False)
    server.sagemaker.delete_endpoint(EndpointName="point")
    until(lambda: not list(shed.home.glob("server/model-copies/*")), "the model's copy has gone")


def test_a_creation_and_an_update_go_on_after_a_restart(server):
    endpoint, shed = Endpoint(server), server.shed
    server.sagemaker.create_endpoint(**endpoint.configure("first"))
    restart(server)
    shed.write("first")
    endpoint.wait()
    server.sagemaker.update_endpoint(**endpoint.configure("second"))
    restart(server)
    assert until(endpoint.ask, "the former model answers") == "first"
    assert endpoint.describe()["EndpointStatus"] == "Updating"
    with ThreadPoolExecutor() as client:
        last_answer = client.submit(endpoint.ask, "reread")
        until((shed.work / "rereading").exists, "the former model has a request")
        shed.write("second")
        endpoint.wait()
        assert (endpoint.describe()["EndpointConfigName"], endpoint.ask()) == ("second", "second")
        shed.write("reread")
        assert last_answer.result() == "first"
    until(lambda: len(list(shed.home.glob("server/model-copies/point/*"))) == 1, "the former model's copy has gone")

    impatient = api.ONCE.merge(Config(signature_version="v4", read_timeout=0.5))
    for body in ("wait", "left"):
        with pytest.raises(ReadTimeoutError):
            endpoint.ask(body, config=impatient)
        until(lambda: (shed.work / "asked").read_text().endswith("wait"), "the worker is busy")
    (process,) = shed.named("trainshed-endpt")
    until(lambda: [each.status for each in process.net_connections()] == ["LISTEN"], "the API has hung up too")
    shed.write("answer")
    assert endpoint.ask("last") == "second"
    assert (shed.work / "asked").read_text().endswith("waitlast")


def test_another_process_can_call_operations_with_no_http_and_the_server_follows(server):
    endpoint, shed = Endpoint(server), server.shed
    shed.write("first")
    request = endpoint.configure("first")
    with open_store(shed.home) as store:
        context = Context(shed.home, store)
        registry.find("sagemaker", "CreateEndpoint").carry_out(context, request)
        endpoint.wait()
        assert endpoint.ask() == "first"
        registry.find("sagemaker", "DeleteEndpoint").carry_out(context, {"EndpointName": "point"})
    until(lambda: not shed.named("trainshed-endpt"), "its process has ended")


def test_nobody_else_can_take_the_port_of_a_killed_server_while_its_job_runs(server):
    started, release = server.shed.work / "started", server.shed.work / "release"
    script = f"""
        Path("{started}").touch()
        while not os.path.exists("{release}"): time.sleep(0.01)
    """
    server.sagemaker.create_training_job(**server.request(script))
    until(started.exists, "the script runs")
    port = server.access["port"]
    server.kill()
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port))
    if os.getuid() == 0:  # sharing a port on purpose is refused only to another user
        sharing = (
            f"import os, socket; os.setuid({NOBODY}); socket.create_server(('127.0.0.1', {port}), reuse_port=True)"
        )
        assert (
            "in use"
            in subprocess.run([sys.executable, "-c", sharing], capture_output=True, text=True, check=False).stderr
        )
    server.start()
    assert server.access["port"] == port
    release.touch()
    server.wait()


def test_a_damaged_log_or_row_harms_only_its_own_resource(server):
    sagemaker, logs, home = server.sagemaker, server.client("logs"), server.shed.home
    Endpoint(server).configure("sound")
    for name in ("sound", "torn", "row"):
        server.train(r"os.write(1, b'caf\xe9\n'); print('last')", name)
    server.shed.script("print('loss=1')")
    for name in ("kept", "plan", "step", "asked"):
        server.shed.cli("tune", server.shed.write("code/job.toml", ONE_TRIAL), "--name", name)
    server.kill()
    damage = {"cut": '{"Mod', "empty": "", "list": "[]", "bare": "{}", "latin": b'"\xe9"', "deep": "[" * 99_999}
    with (home / "jobs/torn/log.jsonl").open("a") as log:
        log.write('{"type":"Outp')
    with closing(sqlite3.connect(home / "jobs.db")) as store, store:
        store.execute("UPDATE jobs SET spec = '{cut' WHERE name IN ('row', 'plan')")
        store.execute("UPDATE jobs SET request = '{cut' WHERE name IN ('torn', 'asked')")
        store.execute("UPDATE steps SET record = '{cut' WHERE job = (SELECT id FROM jobs WHERE name = 'step')")
        for kind in ("model", "endpoint-config", "endpoint"):
            store.executemany(f"INSERT INTO resources VALUES ('{kind}', ?, ?, 1)", damage.items())
    (home / "jobs/row/log.jsonl").unlink()
    server.start()

    assert {model["ModelName"] for model in sagemaker.list_models()["Models"]} == {"sound", *damage}
    assert len(sagemaker.list_endpoint_configs(SortBy="Name")["EndpointConfigs"]) == 1 + len(damage)
    assert [each["EndpointStatus"] for each in sagemaker.list_endpoints()["Endpoints"]] == ["Failed"] * len(damage)
    assert '"cut" is damaged' in sagemaker.describe_endpoint(EndpointName="cut")["FailureReason"]
    with pytest.raises(ClientError, match='"bare" is damaged'):
        sagemaker.describe_model(ModelName="bare")
    sagemaker.delete_model(ModelName="bare")
    sagemaker.delete_endpoint(EndpointName="cut")
    tunings = sagemaker.list_hyper_parameter_tuning_jobs(SortBy="Name")["HyperParameterTuningJobSummaries"]
    statuses = {each["HyperParameterTuningJobName"]: each["HyperParameterTuningJobStatus"] for each in tunings}
    assert statuses == {"kept": "Completed", "plan": "Failed", "step": "Completed", "asked": "Completed"}
    plan, step, asked = (
        sagemaker.describe_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
        for name in ("plan", "step", "asked")
    )
    assert "Tuning plan is damaged" in plan["FailureReason"]
    assert step["BestTrainingJob"]["TunedHyperParameters"] == {"depth": "1"}
    assert asked["BestTrainingJob"]["TrainingJobName"] == "asked-001"
    assert {"sound", "torn"} <= {
        job["TrainingJobName"] for job in sagemaker.list_training_jobs()["TrainingJobSummaries"]
    }
    assert sagemaker.describe_training_job(TrainingJobName="torn")["TrainingJobStatus"] == "Completed"
    group = {"logGroupName": "/aws/sagemaker/TrainingJobs"}
    assert len(logs.describe_log_streams(orderBy="LastEventTime", **group)["logStreams"]) >= 2
    assert "last" in [
        each["message"] for each in logs.filter_log_events(logStreamNamePrefix="torn/", **group)["events"]
    ]
    assert "Job row is damaged" in server.shed.cli("serve", "row", "--port", "0", expect=2).stderr
    assert "Tunings" in server.shed.cli("gc").stdout


def test_metadata_has_the_limit_that_it_has_on_aws(server):
    server.put("kept", b"")
    place = {"Bucket": "bucket", "Key": "key"}
    server.s3.put_object(**place, Metadata={"a": "x" * 1023, "b": "x" * 1023})
    copy = {"CopySource": "bucket/kept", "MetadataDirective": "REPLACE"}
    for call, more in (("put_object", {}), ("create_multipart_upload", {}), ("copy_object", copy)):
        with pytest.raises(ClientError, match="MetadataTooLarge"):
            getattr(server.s3, call)(**place, **more, Metadata={"a": "x" * 1023, "b": "x" * 1024})
    assert len(server.s3.head_object(**place)["Metadata"]["b"]) == 1023


def test_stalled_transfers_take_little_memory_and_leave_nothing(server):
    server.put("large", bytes(32 << 20))
    process = psutil.Process(server.access["pid"])
    before = process.memory_info().rss
    with ExitStack() as stack:
        for method, operation, body in [("PUT", "put_object", bytes(2_000_000)), ("GET", "get_object", b"")] * 100:
            url = urlsplit(server.s3.generate_presigned_url(operation, {"Bucket": "bucket", "Key": "large"}))
            client = stack.enter_context(socket.create_connection((url.hostname, url.port), timeout=100))
            head = f"{method} {url.path}?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {2 * len(body)}"
            client.sendall(f"{head}\r\n\r\n".encode() + body)
        assert server.get(server.put("small", b"answered")) == b"answered"
        assert process.memory_info().rss - before < 150 << 20
    until(lambda: len(list(server.shed.home.glob("s3/files/*"))) == 2, "the unfinished uploads have gone")
    assert len(server.get("s3://bucket/large")) == 32 << 20
