"""Launch code for the real SDKs and the AWS CLI, unchanged, with no way out of the machine."""

import json
import platform
import re

import pytest

from trainshed.sandbox import namespaces

from support import sdk
from support.shed import shared

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

SDK2 = """
import json, subprocess
import numpy as np
import sagemaker
from sagemaker.exceptions import UnexpectedStatusException
session = sagemaker.Session()
machine = dict(role=sagemaker.get_execution_role(), instance_type="ml.m5.xlarge", instance_count=1, source_dir="code")
def failure(estimator):
    try:
        estimator.fit()
    except UnexpectedStatusException as error:
        return str(error)
"""
SDK3 = """
import json, logging
logging.basicConfig(level=logging.INFO)
from sagemaker.core.utils.exceptions import FailedStatusError
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode
from sagemaker.train.distributed import MPI, Torchrun
def trainer(name, script, hosts=1, image="plain", requirements=None, **settings):
    code = SourceCode(source_dir="code", entry_script=script, requirements=requirements)
    compute = Compute(instance_type="ml.m5.xlarge", instance_count=hosts)
    return ModelTrainer(training_image=image, source_code=code, compute=compute, base_job_name=name, **settings)
"""
RIDGE = """
import argparse, joblib, numpy, os
from sklearn.linear_model import Ridge
def model_fn(folder):
    return joblib.load(f"{folder}/model.joblib")
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--alpha", type=float)
    rows = numpy.loadtxt(os.environ["SM_CHANNEL_TRAIN"] + "/rows.csv", delimiter=",")
    alpha = parser.parse_args().alpha
    assert alpha >= 0, "alpha must not be negative"
    model = Ridge(alpha).fit(rows[:, :1], rows[:, 1])
    print(f"score={model.score(rows[:, :1], rows[:, 1])};")
    joblib.dump(model, os.environ["SM_MODEL_DIR"] + "/model.joblib")
"""
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"total={total.item()};")
dist.destroy_process_group()
"""
# The other tests have built these frameworks' newest versions already.
SETTINGS = """
[images]
plain = {}
pytorch-training = { framework = "pytorch" }
"mxnet-*" = { framework = "mxnet" }
"""


@pytest.fixture(autouse=True)
def ready(shed):
    if namespaces.obstacle():
        pytest.skip("the SDKs are run only in a network namespace")
    shed.use_index()
    shed.home.mkdir()
    (shed.home / "settings.toml").write_text(SETTINGS)


def logs(shed, prefix):
    names = (job["TrainingJobName"] for job in json.loads(shed.cli("list", "--json").stdout))
    return shed.cli("logs", next(name for name in names if name.startswith(prefix))).stdout


def test_sdk_2_fits_tunes_and_deploys_and_the_cli_sees_it(shed):
    shed.build_environment("--framework", "sklearn==1.2.1")
    shed.write("code/ridge.py", RIDGE)
    shed.write("data/rows.csv", "".join(f"{x},{2 * x + 1}\n" for x in range(20)))
    body = """
    from sagemaker.sklearn import SKLearn
    from sagemaker.tuner import ContinuousParameter, HyperparameterTuner
    data = {"train": session.upload_data("data")}
    metrics = [{"Name": "score", "Regex": "score=(.*?);"}]
    ridge = SKLearn("ridge.py", "1.2-1", hyperparameters={"alpha": 0}, metric_definitions=metrics, **machine)
    ridge.fit(data)
    assert list(ridge.training_job_analytics.dataframe()["value"]) == [1]
    predictor = ridge.deploy(1, "ml.m5.large")
    np.testing.assert_allclose(predictor.predict([[100], [0]]), [201, 1])
    predictor.delete_model()
    predictor.delete_endpoint()
    assert session.sagemaker_client.list_endpoints()["Endpoints"] == []

    ranges = {"alpha": ContinuousParameter(1, 999)}
    tuner = HyperparameterTuner(ridge, "score", ranges, metrics, max_jobs=2, max_parallel_jobs=2)
    tuner.fit(data)
    tuner = HyperparameterTuner.attach(tuner.latest_tuning_job.name)
    table = tuner.analytics().dataframe()
    assert float(tuner.best_estimator().hyperparameters()["alpha"]) == table["alpha"].min()

    assert "KeyError: 'SM_CHANNEL_TRAIN'" in failure(ridge)

    def aws(*words):
        return subprocess.run(["aws", *words], check=True, stdout=subprocess.PIPE, text=True).stdout
    aws("s3", "cp", tuner.best_estimator().model_data, "data/model.tar.gz")
    assert aws("s3", "sync", "data", data["train"]).count("upload:") == 1
    listed = json.loads(aws("sagemaker", "list-training-jobs", "--name-contains", "scikit"))["TrainingJobSummaries"]
    assert [job["TrainingJobStatus"] for job in listed] == ["Failed", "Completed", "Completed", "Completed"]
    """
    said = sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), body, SDK2)
    assert "score=1.0;" in said
    assert "SDK will collect telemetry" not in said


@pytest.mark.long
def test_sdk_2_distributes_tensorflow_pytorch_and_mxnet(shed):
    has_mxnet = platform.machine() == "x86_64"
    shed.build_environment("--framework", "tensorflow==2.14", "--distribution", "mpi")
    shed.build_environment("--framework", "pytorch")
    if has_mxnet:
        shed.build_environment("--framework", "mxnet")
    shed.write("code/reduce.py", ALL_REDUCE)
    shed.write("code/store.py", "import mxnet; print(f\"workers={mxnet.kv.create('dist_sync').num_workers};\")")
    piped = """
    import os, sys, horovod.tensorflow as hvd, tensorflow as tf
    from sagemaker_tensorflow import PipeModeDataset
    hvd.init()
    own = sum(int(line) for line in PipeModeDataset("training", "TextLine").as_numpy_iterator())
    print(f"sum={hvd.allreduce(tf.constant(own), op=hvd.Sum)}", os.environ["WORD"], *sys.argv[1:])
    """
    shed.write("code/piped.py", piped)
    for number in (1, 20):
        shed.write(f"data/{number}.txt", f"{number}\n")
    body = f"""
    from sagemaker.inputs import TrainingInput
    from sagemaker.mxnet import MXNet
    from sagemaker.pytorch import PyTorch
    from sagemaker.tensorflow import TensorFlow
    machine |= dict(instance_count=2, instance_type="ml.p3.2xlarge")
    mpi = dict(mpi=dict(enabled=True, processes_per_host=1, custom_mpi_options="-verbose -x WORD=hello"))
    data = TrainingInput(session.upload_data("data"), distribution="ShardedByS3Key")
    TensorFlow("py37", "2.3.1", entry_point="piped.py", distribution=mpi, input_mode="Pipe", **machine).fit(data)
    PyTorch("reduce.py", "2.3.0", "py311", distribution=dict(torch_distributed=dict(enabled=True)), **machine).fit()
    if {has_mxnet}:
        MXNet("store.py", "1.9.0", "py38", distribution=dict(parameter_server=dict(enabled=True)), **machine).fit()
    """
    said = sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), body, SDK2)
    assert [said.count(words) for words in ("sum=21 hello --model_dir /opt/ml/model", "total=3;")] == [2, 2]
    assert said.count("workers=2;") == 2 * has_mxnet
    assert (
        "2.3.1 is older than the drop-ins for MPI support, so the environment has tensorflow==2.14, with compat" in said
    )
    assert "only -x takes effect, and not: -verbose" in said


def test_sdk_3_runs_its_own_drivers_and_ours_for_mpi(shed):
    shed.build_environment("--framework", "pytorch")
    shed.build_environment("--distribution", "mpi")
    shed.write("code/reduce.py", ALL_REDUCE)
    shed.write("code/fail.py", "raise ValueError('the labels are missing')")
    shed.write(
        "code/plain.py",
        "import os, sys; print('seen', sys.argv[1:], os.getcwd(), os.listdir(os.environ['SM_CHANNEL_TRAIN']))",
    )
    ranks = """
    import os, sys
    from mpi4py import MPI
    print("sum", MPI.COMM_WORLD.allreduce(1), os.environ["WORD"], *sys.argv[1:])
    """
    shed.write("code/ranks.py", ranks)
    shed.write("data/rows.csv")
    body = """
    data = InputData(channel_name="train", data_source="data")
    trainer("plain", "plain.py", hyperparameters={"n": True, "a": "x y"}).train([data])
    trainer("torchrun", "reduce.py", 2, "pytorch-training:2.3", distributed=Torchrun()).train()
    mpi = MPI(process_count_per_node=2, mpi_additional_options=["-x", "WORD=hello"])
    trainer("mpi", "ranks.py", 2, distributed=mpi, hyperparameters={"epochs": 2}).train(logs=False)
    try:
        trainer("fail", "fail.py").train(logs=False)
    except FailedStatusError as error:
        print(error)
    """
    said = sdk.launch(shed, sdk.environment(shed.cache, "sdk3"), body, SDK3)
    assert "seen ['--n', 'true', '--a', 'x y'] /opt/ml/input/data/code ['rows.csv']" in logs(shed, "plain")
    assert said.count("total=3;") == 2
    assert logs(shed, "mpi").count("sum 4 hello --epochs 2") == 4
    assert "exited with code 1: ValueError: the labels are missing" in said


@pytest.mark.long
def test_the_recorded_vectors_of_model_trainer_hold(shed):
    """The drivers are the SDK's own, and are uploaded once; each case is then one request."""
    cases = json.loads(shared("contract/vectors.json").read_text())["cases"]
    started = [
        case["model_trainer"]
        for case in cases
        if case["model_trainer"]["argv"] is not None and case["entry_point"].endswith(".py")
    ]
    shed.write("cases.json", json.dumps([case["hyperparameters_json"] for case in started]))
    dump = "import json, os, sys; print('SEEN', json.dumps([sys.argv[1:], dict(os.environ)]))"
    shed.write("code/dump.py", dump)
    body = """
    import boto3
    client = boto3.client("sagemaker")
    request = trainer("case", "dump.py")._create_training_job_args(boto3=True)
    request = {key: value for key, value in request.items() if value}
    for number, sent in enumerate(cases := json.load(open("cases.json"))):
        client.create_training_job(**request | {"TrainingJobName": f"case-{number}", "HyperParameters": sent})
    for number in range(len(cases)):
        client.get_waiter("training_job_completed_or_stopped").wait(TrainingJobName=f"case-{number}")
    """
    sdk.launch(shed, sdk.environment(shed.cache, "sdk3"), body, SDK3)
    for number, case in enumerate(started):
        argv, variables = json.loads(re.search("] SEEN (.*)", shed.cli("logs", f"case-{number}").stdout)[1])
        assert argv == case["argv"]
        assert {name: value for name, value in variables.items() if name.startswith("SM_HP")} == case["env"]
        assert "SM_USER_ARGS" not in variables
