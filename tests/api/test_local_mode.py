"""The real SDKs' local mode, with no Docker and no way out of the machine."""

import json
import tarfile

import pytest
from botocore.exceptions import ClientError

from support import sdk
from support.api import channel
from support.image_servers import Daemon
from support.images import python_layer, python_script

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

SDK2 = """
import json, os, signal, socket, subprocess, tarfile, threading, time, urllib.request
from sagemaker.deserializers import JSONDeserializer
from sagemaker.estimator import Estimator
from sagemaker.inputs import TrainingInput
from sagemaker.local import LocalSession
from sagemaker.serializers import JSONSerializer
from sagemaker.sklearn import SKLearn, SKLearnModel
session = LocalSession()
session.config = {"local": {"local_code": True}}
common = dict(role="arn:aws:iam::111111111111:role/any", image_uri="plain", source_dir="code")
as_json = dict(serializer=JSONSerializer(), deserializer=JSONDeserializer())
def estimator(script="scale.py", **settings):
    return SKLearn(script, **{"instance_type": "local", "sagemaker_session": session, **common, **settings})
def model(uri, script="scale.py"):
    return SKLearnModel(uri, entry_point=script, sagemaker_session=session, **common)
def failure(action, *args):
    try:
        action(*args)
    except RuntimeError as error:
        return str(error)
def is_open(port, address="127.0.0.1"):
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0
def until(condition):
    while not condition():
        time.sleep(0.05)
"""
SCALE = """
import json, os, pathlib
def model_fn(folder):
    return int(pathlib.Path(folder, "factor").read_text())
def transform_fn(factor, body, content_type, accept):
    return json.dumps(json.loads(body) * factor), "application/json"
if __name__ == "__main__":
    data = pathlib.Path(os.environ["SM_CHANNEL_TRAIN"])
    factor = (data / "factor").read_text()
    print("saw", sorted(os.listdir(data)), "in", os.environ["SM_MODULE_DIR"], "with", os.environ.get("SECRET"))
    print(f"factor={factor};")
    (data / "factor").write_text("spoilt")
    pathlib.Path(os.environ["SM_MODEL_DIR"], "factor").write_text(factor)
    pathlib.Path(os.environ["SM_OUTPUT_DATA_DIR"], "notes").write_text("noted")
"""
# Its one hyperparameter is the file by which it tells that it has started.
ENDLESS = """
import os, pathlib, signal, sys
def save(*_):
    pathlib.Path(os.environ["SM_MODEL_DIR"], "so-far").write_text("saved")
    sys.exit()
signal.signal(signal.SIGTERM, save)
pathlib.Path(sys.argv[2]).touch()
signal.pause()
"""


@pytest.fixture
def ready(shed, cut_off_shed):
    shed.write("code/scale.py", SCALE)
    shed.write("code/endless.py", ENDLESS)
    shed.write("data/factor", "3")
    shed.write("data/neighbour")


def launch(shed, body, client="sdk2", prelude=SDK2):
    return sdk.launch(shed, sdk.environment(shed.cache, client), body, prelude)


def statuses(shed):
    jobs = json.loads(shed.cli("list", "--json").stdout)
    return {job["TrainingJobName"]: job["TrainingJobStatus"] for job in jobs}


def names_in(archive):
    with tarfile.open(archive) as members:
        return sorted(members.getnames())


@pytest.mark.usefixtures("ready")
def test_sdk_2_trains_and_serves_from_local_files_and_leaves_docker_to_the_user(shed):
    shed.write("bin/docker", '#!/bin/sh\necho "$@" >> docker-calls\n').chmod(0o755)
    shed.env["PATH"] = f"{shed.work}/bin:{shed.env['PATH']}"
    shed.env["SECRET"] = "the launcher's"
    shed.write("code/broken.py", "raise ValueError('no luck')")
    shed.write("rows/numbers", "1\n2\n")
    body = """
    subprocess.run(["docker", "build", "."], check=True)
    metrics = [{"Name": "factor", "Regex": "factor=(.*?);"}]
    scale = estimator(output_path="file://./out", metric_definitions=metrics, enable_network_isolation=True)
    scale.fit({"train": "file://data/factor"}, job_name="scale", wait=False)
    assert scale.model_data == "file://./out/model.tar.gz"

    predictor = model(scale.model_data).deploy(1, "local", **as_json)
    assert predictor.predict(5) == 15
    assert urllib.request.urlopen("http://localhost:8080/invocations", b"2").read() == b"6"
    assert not is_open(8080, "127.0.0.2")
    uploaded = SKLearn("scale.py", instance_type="local", **common)  # with no local_code, all goes through S3
    uploaded.fit({"train": session.upload_data("data")}, job_name="uploaded")
    assert uploaded.model_data.endswith("/uploaded/output/model.tar.gz")
    successor = uploaded.deploy(1, "local", **as_json)
    predictor.delete_endpoint()
    assert successor.predict(1) == 3
    successor.delete_endpoint()
    assert not is_open(8080)

    transformer = model(scale.model_data).transformer(1, "local", "SingleRecord", "Line", "file:./scaled")
    transformer.transform("file://rows", content_type="application/json", split_type="Line")

    assert "ValueError: no luck" in failure(lambda: estimator("broken.py").fit(job_name="scale"))
    assert "absent does not exist" in failure(scale.fit, "file://absent")
    assert "no luck" in failure(model(scale.model_data, "broken.py").deploy, 1, "local")
    with socket.create_server(("127.0.0.1", 8080)):
        assert "serving_port" in failure(model(scale.model_data).deploy, 1, "local")
    """
    said = launch(shed, body)
    assert "saw ['factor', 'neighbour'] in /opt/ml/code with None" in said
    assert "does not apply, here or with Docker: EnableNetworkIsolation" in said
    assert "the new one takes its place" in said
    assert (shed.work / "docker-calls").read_text() == "build .\n"
    assert (shed.work / "data/factor").read_text() == "3"
    assert sorted(path.name for path in (shed.work / "out").iterdir()) == ["model.tar.gz", "output.tar.gz"]
    assert names_in(shed.work / "out/model.tar.gz") == ["factor"]
    assert names_in(shed.work / "out/output.tar.gz") == ["data", "data/notes"]
    assert (shed.work / "scaled/numbers.out").read_text() == "3\n6\n"
    assert statuses(shed) == {"scale": "Completed", "uploaded": "Completed", "scale-2": "Failed"}
    job = shed.show("scale")
    assert job["FinalMetricDataList"][0]["Value"] == 3
    assert job["Trainshed"]["Spec"]["channels"]["train"]["source"] == str(shed.work / "data")
    assert "factor=3;" in shed.cli("logs", "scale").stdout


@pytest.mark.usefixtures("ready")
def test_ctrl_c_stops_a_job_and_nothing_outlives_a_launcher_that_is_killed(shed):
    body = """
    def train_and_then(name, action):
        started = os.path.abspath(f"{name}.started")
        threading.Thread(target=lambda: (until(lambda: os.path.exists(started)), action()), daemon=True).start()
        estimator("endless.py", hyperparameters={"mark": started}, output_path=f"file://{name}").fit(job_name=name)

    launcher = os.fork()
    if launcher:
        assert os.waitpid(launcher, 0)[1] == signal.SIGKILL
        until(lambda: not is_open(8123) and os.path.exists("killed/output.tar.gz"))
        raise SystemExit
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        train_and_then("interrupted", lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    except KeyboardInterrupt:
        assert os.path.exists("interrupted/model.tar.gz")
    else:
        raise AssertionError("the interrupt was lost")
    session.config = {"local": {"local_code": True, "serving_port": 8123}}
    assert model("file://data/factor").deploy(1, "local", **as_json).predict(1) == 3
    assert is_open(8123)
    train_and_then("killed", lambda: os.kill(os.getpid(), signal.SIGKILL))
    """
    launch(shed, body)
    assert statuses(shed) == {"interrupted": "Stopped", "killed": "Stopped"}
    assert names_in(shed.work / "interrupted/model.tar.gz") == ["so-far"]


@pytest.mark.usefixtures("ready")
def test_sdk_3_trains_in_its_local_container(shed):
    shed.write("code/requirements.txt", "# none\n")
    body = """
    from sagemaker.train import ModelTrainer
    from sagemaker.train.configs import InputData, SourceCode
    from sagemaker.train.model_trainer import Mode
    code = SourceCode(source_dir="code", entry_script="keep.py", requirements="requirements.txt")
    mode = Mode.LOCAL_CONTAINER
    trainer = ModelTrainer(training_image="plain", source_code=code, base_job_name="keep", training_mode=mode)
    trainer.train([InputData(channel_name="train", data_source="data")])
    """
    shed.write("code/keep.py", "import os; os.system('cp -v $SM_CHANNEL_TRAIN/factor /opt/ml/model')")
    assert "'/opt/ml/model/factor'" in launch(shed, body, "sdk3", prelude="")
    assert names_in(shed.work / "compressed_artifacts/model.tar.gz") == ["factor"]
    assert (shed.work / "model/factor").read_text() == "3"
    ((name, status),) = statuses(shed).items()
    assert (name[:5], status) == ("keep-", "Completed")


def test_the_server_takes_no_local_path_from_a_request(server):
    folder = str(server.shed.write("private/train.py", "print('read')").parent)
    from_folder = server.request()
    from_folder["HyperParameters"]["sagemaker_submit_directory"] = json.dumps(f"file://{folder}")
    refused = [
        (from_folder, "an archive in S3"),
        (server.request(InputDataConfig=[channel("train", folder)]), "S3Uri"),
        (server.request(OutputDataConfig={"S3OutputPath": folder}), "S3OutputPath"),
    ]
    for request, complaint in refused:
        with pytest.raises(ClientError, match=complaint):
            server.sagemaker.create_training_job(**request)

    def add_local_code(params, **_):
        params["body"] = json.dumps(json.loads(params["body"]) | {"LocalCode": folder}).encode()

    server.sagemaker.meta.events.register("before-call.sagemaker.CreateTrainingJob", add_local_code)
    with pytest.raises(ClientError, match="LocalCode is not supported"):
        server.sagemaker.create_training_job(**server.request())


@pytest.mark.long
@pytest.mark.usefixtures("ready")
def test_an_image_from_docker_build_trains_and_serves_by_its_bare_name(shed):
    train = "import shutil; shutil.copy('/opt/ml/input/data/training/factor', '/opt/ml/model')"
    serve = """
    import http.server
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(open("/opt/ml/model/factor", "rb").read())
        do_POST = do_GET
    http.server.HTTPServer(("", 8080), Handler).serve_forever()
    """
    body = """
    own = Estimator("my_image", common["role"], instance_count=1, instance_type="local", output_path="file://out")
    own.fit("file://data")
    assert own.deploy(1, "local").predict(b"anything") == b"3"
    """
    with Daemon(shed.root) as daemon:
        programs = {"usr/bin/train": python_script(train), "usr/bin/serve": python_script(serve)}
        daemon.build("my_image", python_layer(), programs)
        shed.env |= daemon.variables
        assert "The endpoint on port 8080 ends with its launcher" in launch(shed, body)


@pytest.mark.long
@pytest.mark.usefixtures("ready")
def test_a_local_pipeline_trains(shed):
    body = """
    from sagemaker.workflow.pipeline import Pipeline
    from sagemaker.workflow.pipeline_context import LocalPipelineSession
    from sagemaker.workflow.steps import TrainingStep
    steps_session = LocalPipelineSession()
    arguments = estimator(sagemaker_session=steps_session).fit({"train": "file://data"})
    pipeline = Pipeline("one", steps=[TrainingStep("scale", step_args=arguments)], sagemaker_session=steps_session)
    pipeline.create(common["role"])
    assert pipeline.start().describe()["PipelineExecutionStatus"] == "Succeeded"
    """
    launch(shed, body)
    assert list(statuses(shed).values()) == ["Completed"]


@pytest.mark.long
@pytest.mark.usefixtures("ready")
def test_an_sdk_of_2020_trains_and_serves(shed, monkeypatch):
    monkeypatch.setitem(sdk.REQUIREMENTS, "sdk2.23", ["sagemaker==2.23.0", "protobuf<3.21", "setuptools<80"])
    body = """
    scale = estimator(output_path="file://out")
    scale.fit({"train": "file://data"})
    assert scale.deploy(1, "local", **as_json).predict(2) == 6

    from sagemaker.pytorch import PyTorchModel
    repacked = PyTorchModel(scale.model_data, entry_point="scale.py", framework_version="1.5.0", **common)
    assert repacked.deploy(1, "local", **as_json).predict(3) == 9
    """
    launch(shed, body, "sdk2.23")


@pytest.mark.long
@pytest.mark.usefixtures("ready")
def test_sdk_3_serves_a_model_builders_model(shed, monkeypatch):
    monkeypatch.setitem(sdk.REQUIREMENTS, "sdk3-serve", ["sagemaker-serve>=1.27"])
    python = sdk.environment(shed.cache, "sdk3-serve") / "python"  # the SDK's handlers import the SDK
    (shed.home / "settings.toml").write_text(f'[images]\nwith-sdk = {{ python = "{python}" }}\n')
    body = """
    import os, socket
    from sagemaker.serve.builder.schema_builder import SchemaBuilder
    from sagemaker.serve.mode.function_pointers import Mode
    from sagemaker.serve.model_builder import ModelBuilder
    from sagemaker.serve.spec.inference_spec import InferenceSpec
    from sagemaker.serve.utils.types import ModelServer
    class Twice(InferenceSpec):
        def load(self, folder):
            assert f"{folder}/shared_libs" in os.environ["LD_LIBRARY_PATH"]
            return 2
        def invoke(self, numbers, model):
            return [number * model for number in numbers]
    builder = ModelBuilder(
        inference_spec=Twice(), schema_builder=SchemaBuilder([1], [2]), model_path=os.path.abspath("built"),
        mode=Mode.LOCAL_CONTAINER, model_server=ModelServer.TORCHSERVE, image_uri="with-sdk",
        dependencies={"auto": False}, role_arn="arn:aws:iam::111111111111:role/any",
    )
    builder.build(model_name="twice")
    endpoint = builder.deploy_local(endpoint_name="twice")
    assert endpoint.invoke(body=[1, 4]).body.read() == b"[2, 8]"
    endpoint.delete()
    assert socket.socket().connect_ex(("127.0.0.1", 8080))
    """
    assert launch(shed, body, "sdk3-serve", prelude="").count("The endpoint answers at") == 1
