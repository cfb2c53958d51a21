"""The API's jobs on a cluster, whose nodes have no route to the server's loopback."""

import hashlib
import random
import sqlite3
import sys
import textwrap
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from support import mlflow, sdk
from support.cluster import ADDRESS, ADDRESSES, CLIENT_ADDRESS, NODES
from support.images import build_image, python_layer, python_script
from support.shed import long, reports, until

pytestmark = pytest.mark.timeout(900)

# Other tests build the newest PyTorch anyway.
IMAGES = """
[images]
plain = {}
"pytorch-*" = { framework = "pytorch" }
"""
# Launch code in boto3. `request` is that of a job that runs code/train.py.
BOTO3 = f"""
import json, os, subprocess, sys, time
import boto3
sys.path.append({str(Path(__file__).parents[1])!r})
from support.api import ROLE, archive, channel
s3, sagemaker = boto3.client("s3"), boto3.client("sagemaker")
s3.create_bucket(Bucket="bucket")
def put(key, content):
    s3.put_object(Bucket="bucket", Key=key, Body=content)
    return f"s3://bucket/{{key}}"
def request(name="job", instance_type="ml.m5.large", count=1, image="plain", **fields):
    code = put("code.tar.gz", archive({{"train.py": open("code/train.py").read()}}))
    return dict(
        TrainingJobName=name,
        RoleArn=ROLE,
        AlgorithmSpecification=dict(TrainingImage=image, TrainingInputMode="File"),
        HyperParameters=dict(sagemaker_program="train.py", sagemaker_submit_directory=code),
        OutputDataConfig=dict(S3OutputPath="s3://bucket/out"),
        ResourceConfig=dict(InstanceType=instance_type, InstanceCount=count, VolumeSizeInGB=1),
        StoppingCondition=dict(MaxRuntimeInSeconds=600),
    ) | fields
def refusal(**request):
    try:
        sagemaker.create_training_job(**request)
    except sagemaker.exceptions.ClientError as error:
        return error.response["Error"]["Message"]
"""
# Fits one weight to the mean of all hosts' values. An attempt that starts from nothing stalls after two epochs.
FITTING = """
import glob, json, os, time
import torch, torch.distributed as dist
def model_fn(folder):
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data[:] = torch.load(f"{folder}/weight.pt")
    return model
if __name__ == "__main__":
    hosts = json.loads(os.environ["SM_HOSTS"])
    dist.init_process_group("gloo", rank=hosts.index(os.environ["SM_CURRENT_HOST"]), world_size=len(hosts))
    shard = sorted(glob.glob(os.environ["SM_CHANNEL_TRAIN"] + "/*"))
    values = torch.tensor([float(open(path).read()) for path in shard])
    saved = sorted(glob.glob("/opt/ml/checkpoints/*.pt"))
    weight = torch.load(saved[-1]) if saved else torch.zeros(1)
    print("REPORT", json.dumps({"from": len(saved), "shard": list(map(os.path.basename, shard))}))
    for epoch in range(len(saved) + 1, 5):
        gradient = (weight - values).mean()
        dist.all_reduce(gradient)
        weight -= 0.5 * gradient / dist.get_world_size()
        if dist.get_rank() == 0:
            torch.save(weight, f"/opt/ml/checkpoints/{epoch}.pt")
        if epoch == 2:
            time.sleep(600)
    if dist.get_rank() == 0:
        torch.save(weight, os.environ["SM_MODEL_DIR"] + "/weight.pt")
    dist.barrier()
    dist.destroy_process_group()
"""
SDK2_LAUNCHER = """
import numpy, sagemaker
from sagemaker.inputs import TrainingInput
from sagemaker.pytorch import PyTorch
session = sagemaker.Session()
estimator = PyTorch(
    "train.py",
    framework_version="2.3.0",
    py_version="py311",
    source_dir="code",
    role=sagemaker.get_execution_role(),
    instance_type="ml.m5.xlarge",
    instance_count=2,
    checkpoint_s3_uri=f"s3://{session.default_bucket()}/checkpoints",
)
estimator.fit({"train": TrainingInput(session.upload_data("data"), distribution="ShardedByS3Key")}, job_name="job")
predictor = estimator.deploy(1, "ml.m5.large")
print("PREDICTED", predictor.predict(numpy.ones((1, 1), "float32")).tolist())
predictor.delete_endpoint()
"""
SDK3_LAUNCHER = """
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode
from sagemaker.train.distributed import Torchrun
ModelTrainer(
    training_image="pytorch-training:2.3",
    source_code=SourceCode(source_dir="code", entry_script="train.py"),
    compute=Compute(instance_type="ml.m5.xlarge", instance_count=2),
    distributed=Torchrun(process_count_per_node=2),
).train([InputData(channel_name="train", data_source="data")])
"""


@contextmanager
def on_cluster(shed, address=ADDRESS):
    """Name the cluster in the shed's settings, and end the server afterwards."""
    shed.home.mkdir(exist_ok=True)
    (shed.home / "settings.toml").write_text(f'[ray]\naddress = "{address}"\n{IMAGES}')
    shed.env["SAGEMAKER_SUPPRESS_V2_WARNING"] = "1"
    try:
        yield
    finally:
        shed.cli("server", "--stop")


def launch(shed, body):
    """Run launch code in boto3 on the head, and return what it printed."""
    return shed.cli("exec", "--", sys.executable, shed.write("launch.py", BOTO3 + textwrap.dedent(body))).stdout


def nodes_of(shed, name="job"):
    return {place.partition(":")[0] for place in shed.show(name)["Trainshed"]["Nodes"].values()}


@pytest.mark.index
@pytest.mark.long
def test_an_sdk_launcher_trains_on_two_nodes_loses_one_and_deploys(ray_shed, cluster):
    python = sdk.environment(ray_shed.cache, "sdk2") / "python"
    cluster.lend(ray_shed, "--framework", "pytorch")
    ray_shed.write("code/train.py", FITTING)
    for number in range(4):
        ray_shed.write(f"data/{number}.csv", str(10**number))
    script = ray_shed.write("launch.py", SDK2_LAUNCHER)
    said = ray_shed.work / "said"

    with on_cluster(ray_shed), said.open("w") as file:
        launcher = ray_shed.popen("exec", "--", python, script, stdout=file, stderr=file)

        def are_published():
            assert launcher.poll() is None, said.read_text()
            index = ray_shed.home / "s3/index.db"
            return index.exists() and b"checkpoints/2.pt" in published(index)

        until(are_published, "the second checkpoint is in S3", 600)
        before = nodes_of(ray_shed)
        lost = cluster.node_of(ray_shed, "algo-1")
        cluster.kill(lost)
        assert launcher.wait() == 0, said.read_text()

    assert len(before) == 2
    assert nodes_of(ray_shed) == {ADDRESSES[node] for node in NODES if node != lost}
    assert reports(ray_shed.cli("logs", "job").stdout) == {
        "algo-1": {"from": 2, "shard": ["0.csv", "2.csv"]},
        "algo-2": {"from": 2, "shard": ["1.csv", "3.csv"]},
    }
    assert f"PREDICTED [[{1111 / 4 * 15 / 16}]]" in said.read_text()  # four halvings of the way to the mean


def published(index):
    """The keys in the embedded S3."""
    with closing(sqlite3.connect(f"file:{index}?mode=ro", uri=True)) as database, suppress(sqlite3.OperationalError):
        return {key for (key,) in database.execute("SELECT key FROM objects")}
    return set()


@pytest.mark.parametrize("address", [ADDRESS, long(CLIENT_ADDRESS)])
def test_hosts_reach_the_server_in_every_way_and_outlive_its_restart(ray_shed, cluster, address):
    ray_shed.script(f"""
    import boto3, hashlib, psutil
    data = Path("/opt/ml/input/data")
    print("up")
    while not os.path.exists({str(ray_shed.meeting / "stopped")!r}):
        time.sleep(0.05)
    print("reading")
    boto3.client("s3").put_object(Bucket="bucket", Key=f"own/{{host}}", Body=bytes(3 << 20))
    described = boto3.client("sagemaker").describe_training_job(TrainingJobName="job")
    listeners = [each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"
                 and each.laddr.port == int(env["AWS_ENDPOINT_URL"].rpartition(":")[2])]
    report({{
        "file": [path.read_text() for path in data.glob("file/*")],
        "fast": hashlib.md5((data / "fast/large").read_bytes()).hexdigest(),
        "pipe": hashlib.md5((data / "pipe_0").read_bytes()).hexdigest(),
        "status": described["TrainingJobStatus"],
        "listeners": listeners,
        "of_ray": [name for name in env if name.startswith("RAY_")],
    }})
    (model / host).write_text("weights")
    """)
    large = ray_shed.write("large", random.Random(0).randbytes(9 << 20))
    digest = hashlib.md5(large.read_bytes()).hexdigest()
    body = """
    put("small/a", "a"), put("small/b", "b"), put("big/large", open("large", "rb"))
    channels = [
        channel("file", "s3://bucket/small/", source={"S3DataDistributionType": "ShardedByS3Key"}),
        channel("fast", "s3://bucket/big/", InputMode="FastFile"),
        channel("pipe", "s3://bucket/big/", InputMode="Pipe"),
    ]
    sagemaker.create_training_job(**request(count=2, instance_type="ml.g5.xlarge", InputDataConfig=channels))
    """
    with on_cluster(ray_shed, address):
        launch(ray_shed, body)
        ray_shed.wait_for_log("] up", timeout=300)
        ray_shed.cli("server", "--stop")
        (ray_shed.meeting / "stopped").touch()
        ray_shed.wait_for_log("] reading")
        ray_shed.cli("server", "--detach")
        ray_shed.cli("wait", "job")
        keys = launch(ray_shed, "print(*(each['Key'] for each in s3.list_objects_v2(Bucket='bucket')['Contents']))")

    logs = ray_shed.cli("logs", "job")
    seen = {"fast": digest, "pipe": digest, "status": "InProgress", "listeners": ["127.0.0.1"], "of_ray": []}
    assert reports(logs.stdout) == {"algo-1": seen | {"file": ["a"]}, "algo-2": seen | {"file": ["b"]}}
    assert {"own/algo-1", "own/algo-2", "out/job/output/model.tar.gz"} <= set(keys.split())
    assert "ml.g5.xlarge has 1 GPU, but each host gets none: the cluster" in logs.stdout + logs.stderr
    assert ray_shed.show()["Trainshed"]["Attempt"] == 1


def test_a_tuning_spreads_over_the_nodes_and_a_local_job_stays_here(ray_shed):
    ray_shed.script(f"""
    meeting = Path({str(ray_shed.meeting)!r})
    (meeting / env["TRAINING_JOB_NAME"]).touch()
    while len(os.listdir(meeting)) < 4:
        time.sleep(0.05)
    print("score=1;")
    report([name for name in env if name.startswith("RAY_")])
    """)
    body = """
    sagemaker.create_training_job(**request("here", "local"))
    definition = request()
    del definition["TrainingJobName"]
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")
    definition["AlgorithmSpecification"]["MetricDefinitions"] = [{"Name": "score", "Regex": "score=(.*);"}]
    config = {
        "Strategy": "Grid",
        "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "score"},
        "ResourceLimits": {"MaxParallelTrainingJobs": 3},
        "ParameterRanges": {"CategoricalParameterRanges": [{"Name": "a", "Values": ["1", "2", "3"]}]},
    }
    sagemaker.create_hyper_parameter_tuning_job(
        HyperParameterTuningJobName="search", HyperParameterTuningJobConfig=config, TrainingJobDefinition=definition
    )
    print(refusal(**request("isolated", EnableNetworkIsolation=True)))
    print(refusal(**request("encrypted", count=2, EnableInterContainerTrafficEncryption=True)))
    """
    with on_cluster(ray_shed):
        isolated, encrypted = launch(ray_shed, body).splitlines()
        ray_shed.cli("wait", "search")
        ray_shed.cli("wait", "here")

    trials = [path.name for path in ray_shed.meeting.glob("search*")]
    assert set().union(*(nodes_of(ray_shed, name) for name in trials)) == {ADDRESSES[node] for node in NODES}
    assert not ray_shed.show("here")["Trainshed"].get("Nodes")
    assert reports(ray_shed.cli("logs", "here").stdout) == {"algo-1": []}
    assert "EnableNetworkIsolation cannot be carried out on a Ray cluster" in isolated
    assert "does not encrypt what a cluster's nodes send each other" in encrypted


@pytest.mark.long
@pytest.mark.index
def test_model_trainers_own_drivers_run_across_the_nodes(ray_shed, cluster):
    python = sdk.environment(ray_shed.cache, "sdk3") / "python"
    cluster.lend(ray_shed, "--framework", "pytorch")
    script = """
    import os, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor(int(open(os.environ["SM_CHANNEL_TRAIN"] + "/number").read()))
    dist.all_reduce(total)
    print(f"total={total.item()};")
    dist.destroy_process_group()
    """
    ray_shed.write("code/train.py", script)
    ray_shed.write("data/number", "7")
    with on_cluster(ray_shed):
        ray_shed.cli("exec", "--", python, ray_shed.write("launch.py", SDK3_LAUNCHER))

    assert ray_shed.cli("logs", "last").stdout.count("total=28;") == 4
    assert len(nodes_of(ray_shed, "last")) == 2


@pytest.mark.long
def test_an_own_image_on_a_node_gets_its_channel_and_reaches_the_server(ray_shed):
    program = """
    import json, os, urllib.request
    try:
        urllib.request.urlopen(urllib.request.Request(os.environ["AWS_ENDPOINT_URL"], headers={"x-amz-date": ""}))
    except urllib.request.HTTPError as error:
        print("REPORT", json.dumps([open("/opt/ml/input/data/train/rows").read(), error.code]))
    """
    files = {"usr/bin/train": python_script(program)}
    image = build_image(ray_shed.work / "image", files, base=python_layer(), User="1234")
    ray_shed.script("")
    body = f"""
    data = [channel("train", put("data/rows", "1,2"))]
    sagemaker.create_training_job(**request(image="{image}", HyperParameters={{}}, InputDataConfig=data))
    """
    with on_cluster(ray_shed):
        launch(ray_shed, body)
        ray_shed.cli("wait", "job")

    assert reports(ray_shed.cli("logs", "job").stdout) == {"algo-1": ["1,2", 403]}
    assert len(nodes_of(ray_shed)) == 1


@pytest.mark.long
def test_a_type_gets_its_gpus_up_to_a_nodes(ray_shed, cluster):
    cluster.start(4, "--num-cpus=2", "--num-gpus=2")  # Ray takes its word for them
    ray_shed.script("report(int(env['SM_NUM_GPUS']))")
    body = """
    sagemaker.create_training_job(**request("one", "ml.g5.xlarge"))
    sagemaker.create_training_job(**request("capped", "ml.g5.48xlarge"))
    """
    with on_cluster(ray_shed):
        launch(ray_shed, body)
        for name, gpus in {"one": 1, "capped": 2}.items():
            ray_shed.cli("wait", name)
            assert reports(ray_shed.cli("logs", name).stdout) == {"algo-1": gpus}


@pytest.mark.long
def test_a_cluster_that_refuses_the_token_says_so(ray_shed):
    ray_shed.script("")
    ray_shed.env["RAY_AUTH_TOKEN"] = "another"
    with on_cluster(ray_shed):
        assert "did not let the job in" in launch(ray_shed, 'print(refusal(**request("job", "ml.g5.xlarge")))')


def test_a_processing_job_takes_two_nodes(ray_shed):
    body = """
    from types import SimpleNamespace
    from support import processing
    server = SimpleNamespace(put=put, s3=s3, sagemaker=sagemaker)
    put("rows/a", "a"), put("rows/b", "b")
    inputs = [processing.s3_input("rows", "s3://bucket/rows/", "rows", S3DataDistributionType="ShardedByS3Key")]
    outputs = [processing.s3_output("all", "all"), processing.s3_output("inner", "all/inner", "Continuous")]
    script = "for row in top.glob('rows/*'): (top / 'all/inner' / f'{host}-{row.name}').touch()"
    sagemaker.create_processing_job(**processing.request(server, script, inputs, outputs, hosts=2))
    processing.finished(server)
    print(*processing.listed(server, "out"))
    """
    with on_cluster(ray_shed):
        assert launch(ray_shed, body).split() == ["all/inner/algo-1-a", "all/inner/algo-2-b"]
    assert len(nodes_of(ray_shed)) == 2


@pytest.mark.long
@pytest.mark.index
def test_a_host_logs_to_mlflow_through_its_gateway(ray_shed):
    mlflow.install(ray_shed)
    client = sdk.environment(ray_shed.cache, "sdk3").parent.resolve()  # a job does not see the link in /tmp
    (packages,) = client.glob("lib/*/site-packages")
    ray_shed.script(f"""
    sys.path.insert(0, {str(packages)!r})
    import mlflow
    with mlflow.start_run() as run:
        mlflow.log_text("from a node", "note.txt")
    report(mlflow.artifacts.load_text(f"runs:/{{run.info.run_id}}/note.txt"))
    """)
    config = {"MlflowResourceArn": mlflow.ARN}
    with on_cluster(ray_shed):
        launch(ray_shed, f"sagemaker.create_training_job(**request(MlflowConfig={config}))")
        ray_shed.cli("wait", "job")
    assert reports(ray_shed.cli("logs", "job").stdout) == {"algo-1": "from a node"}
