"""Training jobs in images: the contract, what the processes see, and the commands around them."""

import os
import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest

from support.images import build_image, folder, link, python_layer, python_script, script, shell_layer
from support.keyboard import Keyboard
from support.shed import long, repeated_in, reports, until

AS_THIS_USER = pytest.mark.parametrize("full_shed", ["full", long("unprivileged")], indirect=True)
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
    "fifo": Path("/srv/fifo").is_fifo(),
}
seen["kernel"] = [bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ("/sys", "/proc/sys")]
with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:  # as model servers' workers do
    server.bind("/socket")
    server.listen()
    client.connect("/socket")
    assert "socket" in os.listdir("/"), "it lies outside the image"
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


@repeated_in("full", "unprivileged", "preload", "ray")
@pytest.mark.index
def test_an_images_program_runs_by_the_contract_and_changes_nothing_outside(any_shed):
    shed = ready(any_shed)
    files = {
        "srv/main.py": program(LOOKING_AROUND),
        "opt/ml/code/own.py": "code",
        "tmp/own.txt": "temporary",
        "srv/fifo": {"type": tarfile.FIFOTYPE},
        "only-here": folder(0o1777),
        "etc/edited": "original",
        "etc/resolv.conf": link("/nowhere/resolv.conf"),
    }
    own = ["A=1", "B=1", "TMPDIR=/only-here"]
    python_image(shed, files, Entrypoint=["./main.py", "--own"], Cmd=["serve"], WorkingDir="/srv", Env=own)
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
            "fifo": True,
            "kernel": [shed.private] * 2,
        }
        expected = {"A": "1", "B": "2", "odd-name": "kept", "HOME": "/root", "TRAINING_JOB_NAME": "job"}
        assert variables["TMPDIR"] == "/only-here"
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


@repeated_in("full")
@pytest.mark.index
def test_the_images_user_and_owners_are_honoured(any_shed):
    shed = ready(any_shed)
    train = """
        echo "$(id -u):$(id -g) $HOME" > /dev/stdout
        stat --format=%u /home/worker
        touch /home/worker/new /tmp/new /opt/ml/new /opt/ml/checkpoints/new /opt/ml/input/data/train/new &&
        cp /opt/ml/input/data/train/rows.csv /opt/ml/model
        touch /etc/passwd || echo "root's files are closed"
    """
    shed.write("data/rows.csv", "1,2")
    image = shell_image(shed, train, User="worker")
    log = shed.cli("run", "--image", image, "--channel", "train=data", "--name", "job").stdout
    assert "] 1000:1000 /home/worker\n" in log
    assert "] 1000\n" in log
    assert "cannot touch '/opt" not in log
    assert shed.model() == {"rows.csv": "1,2"}
    if shed.mode == "full" and shed.private and os.geteuid() == 0:  # only then do other users exist
        assert "root's files are closed" in log


@AS_THIS_USER
def test_a_failure_is_told_by_the_failure_file_or_by_what_the_image_lacks(full_shed):
    train = 'echo "No rows in $1" > /opt/ml/output/failure; exit 3'
    image = shell_image(full_shed, train, {"usr/bin/lonely": script("", "/bin/absent")})

    def reason(name, *args):
        full_shed.cli("run", "--image", image, "--name", name, *args, expect=1)
        return full_shed.show(name)["FailureReason"]

    assert "No rows in {x}" in reason("own", "--", "train", "{x}")
    assert "has no executable file of that name on its PATH" in reason("absent", "--", "absent")
    if full_shed.mode == "full" and full_shed.private:
        assert "lacks the interpreter" in reason("lonely", "--", "lonely")
        shell_image(full_shed, "", User="stranger")
        assert "the user 'stranger', which its /etc/passwd does not have" in reason("stranger")


@repeated_in("full")
@pytest.mark.index
def test_a_stopped_job_saves_and_goes_on_in_the_image_that_it_began_with(any_shed):
    shed = ready(any_shed)
    body = """
checkpoint = Path("/state/step")
if checkpoint.exists():
    print("resumed from", checkpoint.read_text())
    sys.exit()
worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
subprocess.Popen(["sleep", "600"])  # which must not keep the stopped job waiting
def save(*_):
    checkpoint.write_bytes(worker.communicate(b"a live worker")[0])
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("up")
while True:
    time.sleep(0.05)
"""
    image = python_image(shed, {"usr/bin/train": program(body)})
    flags = ("--checkpoints-path", "/state", "--checkpoints", "saved")
    shed.cli("run", "--image", image, "--name", "job", "--detach", "--stop-grace", "3000", *flags)
    shed.wait_for_log("] up")
    shed.cli("stop", "job")
    until(lambda: shed.show()["TrainingJobStatus"] == "Stopped", "the job has stopped")
    pinned = shed.show()["Trainshed"]["Image"]
    assert pinned.startswith(f"{image}@sha256:")
    assert pinned.partition("@")[2] in shed.cli("show", "job").stdout

    shell_image(shed, "echo another image")
    assert "resumed from a live worker" in shed.cli("resume", "job").stdout
    assert "resumed from" in shed.cli("rerun", "job", "--checkpoints", "saved").stdout
    assert "another image" in shed.cli("rerun", "job", "--latest-code").stdout


def test_checkpoints_may_lie_below_their_usual_folder(shed):
    image = shell_image(ready(shed), "echo 1 > /opt/ml/checkpoints/run/step")
    shed.cli("run", "--image", image, "--checkpoints-path", "/opt/ml/checkpoints/run", "--checkpoints", "saved")
    assert [path.name for path in (shed.work / "saved").glob("[!.]*")] == ["step"]


@AS_THIS_USER
def test_a_script_runs_with_the_images_python_where_that_has_no_toolkit(full_shed):
    image = python_image(full_shed, {"opt/ml/code/own.py": "VALUE = 7"}, Entrypoint=["false"], WorkingDir="/srv")
    body = """
        import own
        report([sys.executable, sys.argv, os.getcwd(), env["SM_MODEL_DIR"], env["RANK"], own.VALUE])
    """
    seen = full_shed.report(body, "--image", image, "--hp", "epochs=2", "--distribution", "torch_distributed")
    assert seen == ["/usr/local/bin/python", ["train.py", "--epochs", "2"], "/opt/ml/code", "/opt/ml/model", "0", 7]


@pytest.mark.parametrize("local_shed", ["full", long("unprivileged"), long("preload")], indirect=True)
def test_the_image_can_have_the_terminal(local_shed):
    image = shell_image(ready(local_shed), 'printf "name? "; read name < /dev/tty; echo "hello $name"')
    with Keyboard(local_shed, "run", "--image", image, "--name", "job", "--interactive") as user:
        user.answer("name? ", "you")
        user.expect("hello you")
        assert user.finish() == 0
    with Keyboard(local_shed, "shell", "job") as user:
        user.answer("(job) / $ ", "cat /etc/hosts; exit 4")
        user.expect(" algo-1")
        assert user.finish() == 4


@pytest.mark.parametrize("local_shed", ["full", long("unprivileged"), long("preload")], indirect=True)
def test_the_machines_gpu_driver_is_passed_in(local_shed):
    """The driver is a stand-in: a script, and texts with the names of libraries."""
    shed = ready(local_shed)
    gpu = f"GPU-{uuid.uuid4()}"
    shed.write("bin/nvidia-smi", f"#!/bin/sh\necho 'GPU 0: NVIDIA A10G (UUID: {gpu})'\n").chmod(0o755)
    library = shed.write("lib/libcuda.so.550.54", "driver\n")
    (shed.work / "lib/libcuda.so.1").symlink_to(library.name)
    shed.write("lib/libcudart.so.12", "the image's business")
    shed.write("stubs/libcuda.so.1", "only for linking")
    shed.env |= {
        "PATH": f"{shed.work}/bin:{shed.env['PATH']}",
        "LD_LIBRARY_PATH": f"{shed.work}/stubs:{shed.work}/lib",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    train = """
        nvidia-smi
        echo "$CUDA_VISIBLE_DEVICES $LD_LIBRARY_PATH" $(ls /usr/local/nvidia/lib64)
        cat /usr/lib/libcuda.so.1
        echo changed > /usr/lib/libcuda.so.1 || true
    """
    image = shell_image(shed, train, {"usr/lib/libcuda.so.1": "of another version"}, Env=["LD_LIBRARY_PATH=/own"])
    try:
        log = shed.cli("run", "--image", image).stdout
        assert "nvidia-smi: not found" in shed.cli("run", "--image", image, "--gpus", "0").stdout
    finally:
        for lock in Path("/tmp").glob(f"trainshed-*-{gpu}.lock"):
            lock.unlink()
    assert gpu in log
    assert "] 0 /usr/local/nvidia/lib64:/own libcuda.so libcuda.so.1 libcuda.so.550.54" in log
    assert "libcudart" not in log
    assert "] driver\n" in log
    if shed.private:
        assert library.read_text() == "driver\n"


@AS_THIS_USER
@pytest.mark.namespaces
def test_an_image_is_copied_where_overlays_are_refused(full_shed):
    """An overlay cannot keep its changes on another, as in a container whose home is on no volume."""
    image = shell_image(full_shed, "cat /etc/edited; echo changed > /etc/edited", {"etc/edited": "original\n"})
    commands = f"""
        mkdir lower upper work home && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay home &&
        export TRAINSHED_HOME=$PWD/home && trainshed run --image {image} && trainshed run --image {image}
    """
    result = full_shed.cli("--map-root-user", "--mount", "sh", "-c", commands, program="unshare")
    assert result.stdout.count("] original\n") == 2
    assert "The image is copied, since no overlay could be put on it" in result.stderr


def test_what_cannot_work_is_refused_by_name(shed):
    shed.write("image/index.json")
    train = shed.script("")
    cases = {
        'distribution = "mpi" needs Trainshed\'s drop-ins': ("--image", "oci:image", "--distribution", "mpi"),
        "framework cannot be used with an image": (train, "--image", "oci:image", "--framework", "pytorch"),
        "The image does not exist": ("--image", "oci:imago"),
        "is not a reference to an image": ("--image", "Upper Case"),
    }
    for words, args in cases.items():
        assert words in shed.refused("run", *args)
    said = shed.refused("run", "--image", "oci:image", env={"TRAINSHED_SANDBOX": "off", "TRAINSHED_PROOT": "off"})
    assert "An image needs namespaces (TRAINSHED_SANDBOX is off), or else PRoot" in said
    assert "Unset TRAINSHED_SANDBOX" in said


@pytest.mark.long
def test_a_tunings_trials_share_the_image_of_its_first(shed):
    shell_image(ready(shed), "echo loss=1; echo up; exec sleep 600")
    shed.write("saved/step", "1")  # in the working folder, which is no part of this job's code
    tuning = 'objective = "loss"\ngoal = "minimize"\ntrials = 2\nranges = { rate = [1, 2] }'
    shed.write("job.toml", f"image = 'oci:image'\nmetrics = {{ loss = 'loss=(.+)' }}\n[tuning]\n{tuning}")
    shed.cli("tune", "job.toml", "--name", "search", "--detach")
    until((shed.home / "jobs/search-001").exists, "the first trial is there")
    shed.wait_for_log("] up", "search-001")
    shell_image(shed, "echo loss=2; echo up")
    shed.cli("stop", "search-001")
    until((shed.home / "jobs/search-002").exists, "the second trial is there")
    shed.wait_for_log("] up", "search-002")
    shed.cli("stop", "search")
    assert shed.show("search-002")["Trainshed"]["Image"] == shed.show("search-001")["Trainshed"]["Image"]

    shed.cli("run", "job.toml", "--name", "job", "--checkpoints", "saved")
    assert shed.cli("compare", "search-001", "job").stdout.count("sha256:") == 2
