"""Training jobs in images: the contract, what the processes see, and the commands around them."""

import shutil
import subprocess

import pytest

from support.images import build_image, link, python_layer, python_script, script, shell_layer
from support.shed import reports

REPORTING = """
import json, os, signal, socket, subprocess, sys, time
from pathlib import Path
def report(value): print("REPORT", json.dumps(value, default=str))
"""
LOOKING_AROUND = """
import errno
config = Path("/opt/ml/input/config")
resources = json.loads((config / "resourceconfig.json").read_text())
with open("/opt/ml/input/data/stream_0") as fifo:
    streamed = fifo.read()
Path("/opt/ml/input/data/train/rows.csv").write_text("overwritten")
seen = {
    "argv": sys.argv,
    "folder": os.getcwd(),
    "user": [os.getuid(), os.getgid()],
    "variables": dict(os.environ),
    "hyperparameters": json.loads((config / "hyperparameters.json").read_text()),
    "data": [Path("/opt/ml/input/data/fast/rows.csv").read_text(), streamed],
    "own files": [Path(path).read_text() for path in ("/opt/ml/code/own.py", "/tmp/own.txt", "/etc/edited")],
    "machine": os.path.exists(os.environ["OF_THE_MACHINE"]),
    "peers": len({socket.gethostbyname(host) for host in resources["hosts"]}),
    "system": [os.path.exists(path) for path in ("/proc/self/status", "/sys/devices", "/etc/resolv.conf")],
    "stat": subprocess.check_output(["stat", "--format=%s", "/tmp/own.txt"], text=True),
}
Path("/etc/edited").write_text("changed")
os.chown("/etc/edited", 33, 33)  # as servers do, whether or not such a user can exist
with open("/dev/stdout", "w") as output:
    print("loss=0.25", file=output)
os.close(os.openpty()[0])
host = resources["current_host"]
Path(f"/tmp/{host}").write_text("weights")
Path(f"/opt/ml/model/{host}").symlink_to(f"/tmp/{host}")
Path(f"/opt/ml/model/{host}-data").symlink_to("/opt/ml/input/data/fast")
Path(f"/opt/ml/output/data/{host}").symlink_to(os.environ["OF_THE_MACHINE"])
subprocess.Popen(["sleep", "600"], start_new_session=True)
report(seen)
"""


def program(body):
    return python_script(REPORTING + body)


def python_image(shed, files, **settings):
    """An image with a Python, in the shed's working folder."""
    return build_image(shed.work / "image", files, base=python_layer(), **settings)


def shell_image(shed, train, files=None, **settings):
    """An image whose `train` is a shell script."""
    files = {"usr/bin/train": script(train), **(files or {})}
    return build_image(shed.work / "image", files, base=shell_layer(), **settings)


def ready(shed):
    """Skip the test if the shed has no namespaces, and PRoot can be neither found nor downloaded."""
    if not (shed.private or shutil.which("proot") or shutil.which("apt-get")):
        pytest.skip("needs PRoot")
    return shed


@pytest.mark.index
def test_an_images_program_runs_by_the_contract_and_changes_nothing_outside(any_shed):
    shed = ready(any_shed)
    files = {
        "srv/main.py": program(LOOKING_AROUND),
        "opt/ml/code/own.py": "code",
        "tmp/own.txt": "temporary",
        "etc/edited": "original",
        "etc/resolv.conf": link("/nowhere/resolv.conf"),
    }
    python_image(shed, files, Entrypoint=["./main.py", "--own"], Cmd=["serve"], WorkingDir="/srv", Env=["A=1", "B=1"])
    rows = shed.write("data/rows.csv", "1,2")
    shed.write(
        "job.toml",
        f"""
        image = "oci:image"
        hosts = 2
        hyperparameters = {{ epochs = 3, mode = "fast" }}
        environment = {{ B = "2", odd-name = "kept", OF_THE_MACHINE = "{rows}" }}
        metrics = {{ loss = 'loss=(\\S+)' }}
        [channels]
        train = "data"
        fast = {{ source = "data", mode = "FastFile" }}
        stream = {{ source = "data", mode = "Pipe" }}
        """,
    )
    result = shed.cli("run", "job.toml", "--name", "job", env={"SECRET": "1", "https_proxy": "http://127.0.0.1:9"})
    seen_by_hosts = reports(result.stdout)
    assert len(seen_by_hosts) == 2
    for seen in seen_by_hosts.values():
        variables = seen.pop("variables")
        assert seen == {
            "argv": ["/srv/main.py", "--own", "train"],
            "folder": "/srv",
            "user": [0, 0],
            "hyperparameters": {"epochs": "3", "mode": "fast"},
            "data": ["1,2", "1,2"],
            "own files": ["code", "temporary", "original"],
            "machine": False,
            "peers": 2,
            "system": [True, True, True],
            "stat": "9\n",
        }
        expected = {"A": "1", "B": "2", "odd-name": "kept", "HOME": "/root", "TRAINING_JOB_NAME": "job"}
        assert expected.items() <= variables.items()
        assert not [name for name in variables if name.startswith(("SM_", "SECRET", "AWS_", "LD_", "TRAINSHED_HOME"))]
        assert shed.mode == "ray" or variables["https_proxy"] == "http://127.0.0.1:9"

    assert rows.read_text() == "1,2"
    assert shed.model() == {
        "algo-1": "weights",
        "algo-1-data/rows.csv": "1,2",
        "algo-2": "weights",
        "algo-2-data/rows.csv": "1,2",
    }
    assert f"are left out: output/data/algo-1 -> {rows}" in result.stderr
    description = shed.show()
    assert [metric["Value"] for metric in description["FinalMetricDataList"]] == [0.25]
    assert description["AlgorithmSpecification"]["TrainingImage"] == f"oci:{shed.work}/image"
    assert shed.cli("shell", "job", "--", "cat", "/etc/edited", stdin=subprocess.DEVNULL).stdout == "original\n"
