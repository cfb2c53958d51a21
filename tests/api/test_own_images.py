"""Training requests that name an image of the user's own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from trainshed.runtimes import uv

from support import sdk
from support.api import Server
from support.images import build_image, python_layer, python_script, script, shell_layer

TELLING = """
echo "arguments: $*"
cat /opt/ml/input/config/hyperparameters.json; echo
echo "code: $(ls /opt/ml/code)"
env | while read -r line; do case $line in AWS_ENDPOINT_URL=*|SM_*|TRAINSHED_SERVER*) echo "$line"; esac; done
"""
SDK_LAUNCH = """
import sagemaker
from sagemaker.estimator import Estimator
from sagemaker.pytorch import PyTorch
settings = dict(image_uri=open("image.txt").read(), role=sagemaker.get_execution_role(), instance_type="ml.m5.large")
own = {"SAGEMAKER_PROGRAM": "own.py"}
Estimator(instance_count=1, hyperparameters={"epochs": 1}, environment=own, **settings).fit(job_name="own")
PyTorch("train.py", source_dir="code", instance_count=2, hyperparameters={"epochs": 2}, **settings).fit(job_name="sent")
"""
SCRIPT = """
import os, sys, boto3
print(os.path.basename(sys.argv[0]), *sys.argv[1:], "on", os.environ["SM_CURRENT_HOST"])
if "AWS_ENDPOINT_URL" in os.environ:
    print("buckets:", len(boto3.client("s3").list_buckets()["Buckets"]))
open(os.environ["SM_MODEL_DIR"] + "/weights", "w").write("trained")
"""


@pytest.mark.parametrize("full_shed", ["full"], indirect=True)
def test_an_image_in_a_registry_runs_by_the_request(full_shed, registry):
    shed = full_shed
    files = {"usr/bin/tell": script(TELLING), "opt/ml/code/own.py": ""}
    image = registry.push(build_image(shed.work / "image", files, base=shell_layer(), Entrypoint=["tell", "own"]))
    shed.env |= registry.log_in(shed.root / "docker")
    algorithms = {
        "own": {},
        "script": {},
        "arguments": {"ContainerArguments": ["{a}", "b"]},
        "command": {"ContainerEntrypoint": ["tell", "a"], "ContainerArguments": ["b"]},
        "absent": {"TrainingImage": f"{registry.host}/absent"},
    }
    with Server(shed) as server:
        for name, algorithm in algorithms.items():
            request = server.request(name=name, AlgorithmSpecification={"TrainingImage": image, **algorithm})
            if name != "script":
                request["HyperParameters"] = {"rate": "1e-3", "sagemaker_mpi_enabled": "true"}
            server.sagemaker.create_training_job(**request)
        assert f"Cannot get the image {registry.host}/absent" in server.wait("absent", "Failed")["FailureReason"]
        logs = {}
        for name in ("own", "script", "arguments", "command"):
            assert server.wait(name)["AlgorithmSpecification"]["TrainingImage"] == image
            logs[name] = re.findall(r"\[algo-1:0\] (.*)", shed.cli("logs", name).stdout)
    assert logs["own"] == [
        "arguments: own train",
        json.dumps({"rate": "1e-3", "sagemaker_mpi_enabled": "true"}),
        "code: own.py",
        f"AWS_ENDPOINT_URL={server.url}",
    ]
    assert logs["script"][0] == "arguments: own train"
    assert logs["script"][2:4] == ["code: own.py", "train.py"]
    assert logs["arguments"][0] == "arguments: own {a} b"
    assert logs["command"][0] == "arguments: a b"


@pytest.mark.long
@pytest.mark.index
@pytest.mark.timeout(900)
@pytest.mark.parametrize("full_shed", ["full"], indirect=True)
def test_awss_toolkit_in_an_image_runs_its_own_script_and_the_one_that_it_is_given(full_shed):
    """Building the toolkit needs a C compiler."""
    shed = full_shed
    packages = shed.root / "packages"
    uv.run(["pip", "install", "--python", sys.executable, "--target", str(packages), "sagemaker-training"])
    site = f"usr/local/lib/python3.{sys.version_info.minor}/site-packages"
    files = {
        f"{site}/{path.relative_to(packages)}": path.read_bytes() for path in packages.rglob("*") if path.is_file()
    }
    files["usr/local/bin/train"] = python_script((packages / "bin/train").read_text().partition("\n")[2])
    files["usr/bin/which"] = script("exit 1")  # with which the toolkit looks for smddprun
    files["opt/ml/code/own.py"] = SCRIPT
    files |= cxx_runtime()
    image = build_image(shed.work / "image", files, base=python_layer())
    shed.write("code/train.py", SCRIPT)
    shed.write("job.toml", f'image = "{image}"\nentry_point = "train.py"\nsource_dir = "code"\nname = "job"')

    log = shed.cli("run", "job.toml", "--hp", "epochs=3").stdout
    assert "sagemaker-training-toolkit" in log
    assert "train.py --epochs 3 on algo-1" in log
    assert shed.model() == {"weights": "trained"}

    shed.write("image.txt", image)
    said = sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), SDK_LAUNCH)
    assert "own.py --epochs 1 on algo-1" in said
    assert "train.py --epochs 2 on algo-2" in said
    assert "buckets: 1" in said


def cxx_runtime():
    """The libraries that NumPy's and SciPy's wheels expect of any system."""
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    paths = [line.rpartition(" ")[2] for line in listing.splitlines() if "64" in line]
    names = ("libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1")
    return {f"usr/lib/{name}": Path(path).read_bytes() for name in names for path in paths if path.endswith(name)}
