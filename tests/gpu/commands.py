"""The checks that look at Trainshed's commands from outside. Each docstring is a row of the table."""

import http.client
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from .jobs import events_in
from .scripts.reporting import SkipError, equal
from .session import SCRIPTS, CommandError, Session, end, json_in

_LOAD_S = 600
_ROWS = [[1.0, 2.0]]


def doctor(session: Session) -> None:
    """doctor finds nothing broken, the driver included"""
    findings = {each["subject"]: each for each in json_in(session.call("doctor", "--json")[1])}
    session.versions["Sandbox"] = findings["Sandbox"]["detail"]
    broken = [f"{subject}: {each['detail']}" for subject, each in findings.items() if each["state"] == "broken"]
    assert not broken, "; ".join(broken)


def other_programs(session: Session) -> None:
    """A GPU that another program uses is passed over, and that program is named"""
    first = next(iter(session.machine.uuids))
    (session.folder / "model").mkdir(exist_ok=True)
    (session.folder / "rows.json").write_text(json.dumps(_ROWS))
    predict = ["predict", "model", "--entry-point", SCRIPTS / "handlers.py", *session.environment(None)]
    with _another_program(session, first):
        status, output = session.call(
            *predict, "--gpus", 1, "--input", "rows.json", "--output", "answers", env={"CUDA_VISIBLE_DEVICES": first}
        )
    assert status == 2, output
    assert f"GPU {first} is used by" in output, output


def instance_types(session: Session) -> str:
    """An API job gets its instance type's GPUs, as far as the machine has them"""
    most = 1 if session.machine.has_slices else len(session.machine.uuids)
    expected = {"ml.m5.large": 0, "ml.g5.xlarge": 1, "ml.g5.12xlarge": min(4, most)}
    (session.folder / "home").mkdir(exist_ok=True)
    settings = f"[images]\nplain = {{ python = {json.dumps(sys.executable)} }}\n"
    (session.folder / "home/settings.toml").write_text(settings)
    try:
        output = session.output_of("exec", "--", sys.executable, SCRIPTS / "api_launcher.py", *expected)
    finally:
        session.call("server", "--stop")
    equal(json_in(output), list(expected.values()))
    return ", ".join(f"{instance_type}: {count}" for instance_type, count in expected.items())


def blind_framework(session: Session) -> None:
    """A job whose PyTorch cannot see its GPU fails, and does not train on the CPU"""
    flags = [*session.environment("pytorch"), "--gpus", 1, "--env", "TRAINSHED_GPU_CHECK=on"]
    status, output = session.call("run", SCRIPTS / "blind_pytorch.py", *flags)
    if "sees none" not in output:
        raise session.error_of(output)
    equal(status, 1)


def profiler(session: Session) -> str:
    """The profiler sees the steps and the GPU's load, and traces its kernels"""
    if session.machine.has_slices:
        raise SkipError("NVML does not tell how busy a MIG slice is")
    job = session.run_script("profiled.py", "pytorch", "--gpus", 1, "--profile-steps", "5,7", "--max-run", 300)
    profile = json_in(session.output_of("report", job, "--json"))
    equal((len(profile["ranks"]), len(profile["gpus"])), (1, 1))
    gpu = profile["gpus"][0]
    assert gpu["busy"] > 0.3, f"the GPU was seen {gpu['busy']:.0%} busy"
    assert 0 < gpu["memory"] <= 1, f"its memory was seen {gpu['memory']:.0%} full"
    session.output_of("get", job, "profiled")
    traces = "".join(path.read_text() for path in session.folder.glob("profiled/output/profiler/rank-0/*.json"))
    category = "cpu_op" if session.stand_in else "kernel"
    assert re.search(rf'"cat":\s*"{category}"', traces), f"the trace has no {category}"
    return f"{gpu['busy']:.0%} busy, {gpu['memory']:.1%} of its memory"


def warm_start(session: Session) -> None:
    """Warm jobs start CUDA themselves, draw other numbers, and train a cold job's weights"""
    try:
        flags = ["--gpus", 1, "--keep-alive", 300]
        jobs = [session.run_script("warm_pytorch.py", "pytorch", *flags) for _ in range(3)]
    finally:
        session.call("gc", "--delete", "--older-than", 10_000)
    starts = [json_in(session.output_of("show", job, "--json"))["Trainshed"]["Start"] for job in jobs]
    if "needs namespaces" in starts[0]:
        raise SkipError(starts[0])
    equal(starts[1:], ["warm", "warm"])
    draws, weights = zip(*(events_in(session.output_of("logs", job)) for job in jobs), strict=True)
    equal((len({draw for *_, draw in draws}), len({each for *_, each in weights})), (3, 1))


def pytorchs_defaults(session: Session) -> None:
    """The default handlers run TorchScript on the GPU, and with --gpus 0 on the CPU"""
    job = session.run_script("served_pytorch.py", "pytorch", "--gpus", 1)
    with _serving(session, job) as (ask, output):
        assert "The model gets GPU" in output, output
        equal(ask(_ROWS), [[2, 4, 0 if session.stand_in else 1]])
    with _serving(session, job, "--gpus", 0) as (ask, _):
        equal(ask(_ROWS), [[2, 4, 0]])


def pytorchs_workers(session: Session) -> str:
    """Two workers get the GPUs in turn, and a model that model_fn leaves on the CPU is moved there"""
    job = session.run_script("served_pytorch.py", "pytorch", "--gpus", 1)
    devices = list(session.machine.uuids)[:2]
    if not session.stand_in:
        devices = [session.machine.uuids[device].partition("-")[2] for device in devices]
    with _serving(session, job, "--workers", 2, "--entry-point", SCRIPTS / "handlers.py") as (ask, output):
        equal(sorted(gpu for _, gpu, _ in events_in(output)), sorted([devices[0], devices[-1]]))
        equal(ask(_ROWS), [[2, 4, 0 if session.stand_in else 1]])
    return "on one GPU" if len(devices) == 1 else "on a GPU each"


def tensorflows_workers(session: Session) -> None:
    """Three workers with a SavedModel fit on one GPU"""
    job = session.run_script("served_tensorflow.py", "tensorflow", "--gpus", 1)
    with _serving(session, job, "--workers", 3, "--gpus", 1) as (ask, _), ThreadPoolExecutor(8) as clients:
        equal(list(clients.map(ask, [_ROWS] * 64)), [{"predictions": [[2, 4]]}] * 64)


@contextmanager
def _another_program(session: Session, device: str):
    """Have a program that is no job of Trainshed's use this GPU."""
    if session.stand_in:
        session.stand_in.start_program(int(device))
        try:
            yield
        finally:
            session.stand_in.end_programs(int(device))
        return
    env = session.env | {"CUDA_VISIBLE_DEVICES": device, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, SCRIPTS / "libcuda.py"], env=env, text=True, **pipes) as program:
        if program.stdout.readline() != "ready\n":
            raise CommandError(f"CUDA does not work outside Trainshed: {program.communicate()[0][-200:]}")
        yield


@contextmanager
def _serving(session: Session, *args: object):
    """Run `trainshed serve`. Gives a function that asks it for a prediction, and what it has printed at its start."""
    log = session.folder / f"{session.new_name('serve')}.log"
    server = session.start("serve", *args, "--port", 0, log=log)
    try:
        deadline = time.monotonic() + _LOAD_S
        while not (announced := re.search(r"^Serving .*:(\d+)\n", output := log.read_text(errors="replace"), re.M)):
            if server.poll() is not None or time.monotonic() > deadline:
                raise session.error_of(log.read_text(errors="replace"))
            time.sleep(0.1)
        yield (lambda rows: _ask(int(announced[1]), rows)), output
    finally:
        end(server)


def _ask(port: int, rows: list[list[float]]) -> object:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=100)) as connection:
        connection.request("POST", "/invocations", json.dumps(rows), {"Content-Type": "application/json"})
        answer = connection.getresponse()
        body = answer.read().decode()
    assert answer.status == 200, body
    return json.loads(body)
