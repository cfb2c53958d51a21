"""The warm start, with NumPy as the framework. `tests/frameworks/test_warm_frameworks.py` has the large ones."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from trainshed.runtimes.source_scan import Reach
from trainshed.runtimes.warm.frameworks import framework_of, runs_pip, variables_it_may_set

from support import pipelines
from support.api import Server
from support.shed import reports, train, until

pytestmark = [pytest.mark.namespaces, pytest.mark.cold]

# All that a process can find out about itself, but for what differs between any two jobs.
SELF_PORTRAIT = """
print("before the import:", "numpy" in sys.modules)
import numpy
import multiprocessing, platform, random, resource, tempfile
def read(path): return Path(path).read_text()
status = dict(line.split(":\\t", 1) for line in read("/proc/self/status").splitlines())
kept = ("Name", "Umask", "Uid", "Gid", "PPid", "Cap", "NoNewPrivs", "Seccomp", "SigBlk", "SigIgn", "Cpus_allowed")
with socket.create_server(("", 7654)) as server:
    is_confined = server.getsockname()[0] == socket.gethostbyname(host)
leftovers = [Path("/tmp/left").exists(), hasattr(numpy, "left"), Path(numpy.__file__).with_name("left").exists()]
report({
    "same": {
        "argv": [sys.argv, sys.orig_argv, read("/proc/self/cmdline")],
        "variables": sorted(env),
        "shown variables": sorted(entry.partition("=")[0] for entry in read("/proc/self/environ").split("\\0")),
        "main": {name: value for name, value in globals().items() if name in ("__name__", "__file__", "__spec__")},
        "path": [sys.path, sys.executable, os.getcwd(), tempfile.gettempdir()],
        "host": [socket.gethostname(), platform.node(), is_confined],
        "status": {name: value for name, value in status.items() if name.startswith(kept)},
        "limits": [read("/proc/self/limits"), read("/proc/self/oom_score_adj")],
        "session": os.getsid(0) == os.getpid(),
        "descriptors": sorted(os.listdir("/proc/self/fd")),
        "streams": [(each.seekable(), each.write_through, each.encoding) for each in (sys.stdout, sys.stderr)],
        "signals": [str(signal.getsignal(number)) for number in signal.valid_signals()],
        "leftovers": leftovers,
        "processes": len([name for name in os.listdir("/proc") if name.isdigit()]),
    },
    "own": [env.get("SECRET"), "first secret" in read("/proc/self/environ"), env["TRAINING_JOB_NAME"]],
    "random": [random.random(), numpy.random.rand(), multiprocessing.current_process().authkey.hex()],
})
Path("/tmp/left").touch()
numpy.left = True
if os.access(Path(numpy.__file__).parent, os.W_OK):
    Path(numpy.__file__).with_name("left").touch()
unclosed = numpy.kept_by_the_framework = open(model / "unclosed", "w")
unclosed.write("whole")
class Closing:
    def __del__(self): print("closed", json.dumps("at the exit"))
closing = Closing()
def fail(): raise ValueError("as planned")
fail()
"""
SPAWNING = """
if __name__ != "__main__":
    sys.exit(os.system("echo deed >> /opt/ml/model/deeds"))
import multiprocessing
child = multiprocessing.get_context("spawn").Process()
child.start()
child.join()
"""


@pytest.fixture(autouse=True)
def with_namespaces(request):
    if "shed" in request.fixturenames and not request.getfixturevalue("shed").private:
        pytest.skip("needs namespaces")


def start_of(shed, name="job"):
    return shed.show(name)["Trainshed"]["Start"]


def keep_numpy(shed, *flags, seconds=60):
    """Run a job that leaves NumPy loaded."""
    shed.run("import numpy", "--keep-alive", str(seconds), *flags, name="first")
    assert start_of(shed, "first") == "cold: no loaded numpy was waiting"


def test_a_warm_job_cannot_be_told_from_a_cold_one(full_shed):
    shed = full_shed
    shed.script(SELF_PORTRAIT)
    flags = {"first": "--keep-alive 60 --env 'SECRET=first secret'", "warm": "", "warmer": "", "cold": "--keep-alive 0"}
    runs = [f"trainshed run code/train.py --hp rate=1 --name {name} {own} >{name}.log" for name, own in flags.items()]
    shed.cli("-c", "; ".join(runs), program="sh", expect=1)  # each command of `nobody` has other surroundings
    logs, told = {}, {}
    for name in flags:
        said = (shed.work / f"{name}.log").read_text()
        told[name] = reports(said)["algo-1"]
        logs[name] = [line for line in said.splitlines() if line.startswith("[") and "REPORT" not in line]
    assert [start_of(shed, name) for name in logs] == ["cold: no loaded numpy was waiting", "warm", "warm", None]
    assert told["warm"]["same"] == told["warmer"]["same"] == told["cold"]["same"]
    assert told["warm"]["same"]["leftovers"] == [False] * 3
    assert told["warm"]["own"] == [None, False, "warm"]
    assert all(one != other for one, other in zip(told["warm"]["random"], told["warmer"]["random"], strict=True))
    assert logs["warm"] == logs["cold"]
    assert logs["warm"][-1].endswith('closed "at the exit"')
    assert shed.show("warm")["FailureReason"] == shed.show("cold")["FailureReason"]
    assert shed.model("warm") == {"unclosed": "whole"}
    assert re.search(r"Start +warm\n", shed.cli("show", "warm").stdout)


def test_a_script_that_could_tell_starts_cold_and_does_nothing_twice(shed):
    keep_numpy(shed)
    shed.write("code/settings.py", "import os; os.environ['OPENBLAS_' + 'CORETYPE'] = 'Nehalem'")
    shed.write("code/vendored/pickle.py", "from _pickle import *")
    beginnings = {
        "import settings": "the script sets OPENBLAS_CORETYPE before it imports numpy",
        "env['NUMPY_MADVISE_HUGEPAGE'] = '0'": "the script sets NUMPY_MADVISE_HUGEPAGE before",
        "False and os.system('pip -q install x')": "the script runs pip",
        "os.system('echo deed >> /opt/ml/model/deeds')": "the script runs a program before",
        "with open(model / 'deeds', 'a') as file: print('deed', file=file)": "the script writes a file before",
        SPAWNING: "the script runs a program before",
        "sys.path.insert(0, 'vendored')": "vendored/pickle.py shadows a module that is loaded with numpy",
        "sys.exit()": "the script ended before it imported numpy",
        "import atexit; atexit.register(os._exit, 0); env['ABSENT']": "the script ended before it imported numpy",
        "env['OF_THE_SCRIPT'] = '1'; import urllib3": "warm",
    }
    for number, (beginning, start) in enumerate(beginnings.items()):
        name = f"job-{number}"
        said = shed.run(f"print('begun')\n{beginning}\nimport numpy", "--keep-alive", "60", name=name).stdout
        assert start in start_of(shed, name)
        assert said.count("begun") == (2 if beginning is SPAWNING else 1)
        assert shed.model(name) == ({"deeds": "deed\n"} if "deed" in beginning else {})
    assert len(shed.standbys()) == 1

    shed.write("code/numbers.py", "print('own numbers')")
    assert "own numbers" in shed.run("import numbers\nif False:\n    import numpy", "--keep-alive", "60").stdout
    assert start_of(shed) == "cold: /opt/ml/code/numbers.py shadows a module that is loaded with numpy"


def test_what_the_script_leaves_open_is_closed_though_the_framework_holds_its_function(shed):
    keep_numpy(shed)
    opening = "import numpy, wave\nsound = wave.open('/opt/ml/model/{}', 'wb')\nsound.setparams({})\n"
    settings = (1, 1, 100, 0, "NONE", "")
    holding = "setattr(numpy, __name__, lambda: None)\n"
    shed.write("code/helper.py", opening.format("helper", settings) + holding)
    shed.run("import helper\n" + opening.format("main", settings) + holding)
    assert start_of(shed) == "warm"
    assert {name: text[:4] for name, text in shed.model().items()} == {"helper": "RIFF", "main": "RIFF"}


def test_the_jobs_own_library_is_unloaded_at_the_exit(shed):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = '#include <stdio.h>\n__attribute__((destructor)) static void end(void) { puts("unloaded"); }'
    keep_numpy(shed)
    subprocess.run(["cc", "-shared", "-fPIC", shed.write("own.c", source), "-o", shed.work / "code/own.so"], check=True)
    assert "unloaded" in shed.run("import ctypes, numpy\nctypes.CDLL('./own.so')").stdout
    assert start_of(shed) == "warm"


def test_another_value_of_a_variable_that_the_import_reads_gets_its_own_standby(shed):
    keep_numpy(shed)
    cases = [
        ("OPENBLAS_VERBOSE=0", "cold: numpy was loaded with another value of OPENBLAS_VERBOSE"),
        ("OPENBLAS_VERBOSE=0", "warm"),
        ("PYTHONHASHSEED=1", "cold: numpy was loaded with another value of PYTHONHASHSEED"),
        ("LD_LIBRARY_PATH=/opt/ml/code", "cold: LD_LIBRARY_PATH names a place of the job, and is read as numpy loads"),
    ]
    for number, (variable, start) in enumerate(cases):
        shed.run("import numpy", "--keep-alive", "60", "--env", variable, name=f"job-{number}")
        assert start_of(shed, f"job-{number}") == start
    assert 1 <= len(shed.standbys()) <= 3


def test_a_changed_package_is_loaded_again_and_one_that_cannot_be_forked_is_not_kept(shed):
    """The framework is a stand-in among the user's own packages."""
    shed.env["PYTHONPATH"] = str(shed.work / "packages")

    def run(package, name, beginning=""):
        if package:
            shed.write("packages/xgboost.py", package)
        script = f"{beginning}\nimport xgboost\nprint('version', xgboost.version)"
        said = shed.run(script, "--keep-alive", "60", name=name).stdout
        until(lambda: all(standby.memory for standby in shed.standbys()), "the standby has loaded, or ended")
        return said, start_of(shed, name)

    shed.write("packages/optional.py")
    looking = "import importlib.util; importlib.util.find_spec('optional')"
    run("version = 1; print('being imported'); import random; random.random()\n" + looking, "first")
    said, start = run(None, "second", "import optional")
    assert (start, said.count("being imported"), said.count("version 1")) == ("warm", 1, 1)
    assert "seeds or draws random numbers" in run(None, "seeded", "import random; random.seed(1)")[1]
    thread = "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    said, start = run(f"version = 22; {thread}", "third")
    assert "version 22" in said
    assert start.endswith("packages/xgboost.py has changed since xgboost was loaded")
    assert run(None, "fourth")[1] == "cold: xgboost cannot be kept loaded: its import starts threads"
    assert not shed.standbys()


def test_a_standby_that_is_led_into_another_folder_leaves_it_alone(shed):
    precious = shed.write("data/precious", "kept")
    shed.write("packages/xgboost.py", f"import os; os.chdir({str(precious.parent)!r})")
    shed.env["PYTHONPATH"] = str(shed.work / "packages")
    for name in ("first", "job"):
        shed.run("import xgboost", "--keep-alive", "60", name=name)
    assert "changes the working folder" in start_of(shed)
    assert os.listdir(precious.parent) == ["precious"]


def test_warm_ranks_have_their_own_hosts_limits_and_signals(shed):
    flags = ["--hosts", "2", "--stop-grace", "30"]
    keep_numpy(shed, *flags)
    script = """
    import numpy
    signal.signal(signal.SIGTERM, lambda *_: ((model / host).write_text(socket.gethostname()), sys.exit()))
    print("up", host)
    time.sleep(60)
    """
    shed.run(script, "--detach", *flags)
    for host in ("algo-1", "algo-2"):
        shed.wait_for_log(f"up {host}")
    shed.cli("gc", "--delete")  # which ends the standby, and not its forks
    assert not shed.standbys()
    shed.cli("stop", "job")
    assert (start_of(shed), shed.model()) == ("warm", {"algo-1": "algo-1", "algo-2": "algo-2"})

    shed.cli("rm", "first")
    keep_numpy(shed)
    shed.run("import numpy\nheld = numpy.ones(50_000_000)\ntime.sleep(60)", "--memory", "200MB", name="big", expect=1)
    assert start_of(shed, "big") == "warm"
    assert "200 MB" in shed.show("big")["FailureReason"]


def test_what_waits_is_shown_and_ends(shed):
    keep_numpy(shed)
    until(lambda: shed.standbys()[0].memory, "NumPy is loaded")
    assert re.search(r"numpy is loaded \(.* MB\) and waits for the next job, for another", shed.cli("queue").stdout)
    (loaded,) = json.loads(shed.cli("queue", "--json").stdout)["loaded"]
    assert (loaded["framework"], loaded["kept_for"]) == ("numpy", ["first"])
    assert "numpy, kept loaded for the next job" in shed.cli("gc").stdout
    assert shed.standbys()
    shed.cli("gc", "--delete")
    assert not shed.standbys()

    shed.cli("rm", "first")
    keep_numpy(shed, seconds=0.1)
    until(lambda: not list(shed.home.glob("standbys/*")), "the time is up")
    assert "keep_alive must be from 0 to 3600" in shed.refused("run", shed.script(""), "--keep-alive", "3601")


def test_a_killed_standby_costs_only_a_cold_start(shed):
    keep_numpy(shed)
    (standby,) = shed.standbys()
    (process,) = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(standby.folder)]
    until(lambda: standby.memory, "NumPy is loaded")
    assert Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "1000\n"
    os.kill(process.pid, signal.SIGKILL)
    until(lambda: not standby.is_alive, "it has ended")
    shed.cli("rerun", "first", "--name", "second")
    shed.cli("rerun", "first", "--name", "third")
    assert [start_of(shed, name) for name in ("second", "third")] == ["cold: no loaded numpy was waiting", "warm"]


def test_tunings_and_reruns_keep_the_framework_by_themselves(shed):
    shed.script("import numpy\nprint('loss=1')")
    job = f"""
    entry_point = "train.py"
    name = "search"
    python = "{sys.executable}"
    metrics = {{loss = 'loss=(\\S+)'}}
    tuning = {{objective = "loss", goal = "minimize", strategy = "grid", parallel = 1, ranges = {{depth = [1, 2]}}}}
    """
    shed.cli("tune", shed.write("code/job.toml", textwrap.dedent(job)))
    assert start_of(shed, "search-002") == "warm"
    assert not shed.standbys()
    for name in ("again", "once-more"):
        shed.cli("rerun", "search-001", "--name", name)
    assert start_of(shed, "once-more") == "warm"


@pytest.mark.long
def test_a_warm_job_spawns_reads_a_pipe_and_resumes_from_its_checkpoint(shed):
    keep_numpy(shed)
    shed.write("data/rows", "1 2 3")
    script = """
    import multiprocessing, numpy
    def total(text): return int(numpy.array(text.split(), int).sum())
    if __name__ == "__main__":
        saved = Path("/opt/ml/checkpoints/total")
        if not saved.exists():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                saved.write_text(str(pool.apply(total, [Path("/opt/ml/input/data/train_0").read_text()])))
            print("up")
            time.sleep(60)
        (model / "total").write_text(saved.read_text())
    """
    shed.start(script, *train("data", "Pipe"))
    assert start_of(shed) == "warm"
    shed.cli("interrupt", "job")
    shed.cli("wait", "job")
    assert (start_of(shed), shed.model()) == ("warm", {"total": "6"})


@pytest.mark.long
def test_a_pipelines_steps_keep_the_framework_until_its_end(shed):
    with Server(shed) as server:
        first = pipelines.processing_step(server, "first", "import numpy")
        pipelines.create(server, first, pipelines.processing_step(server, "second", "import numpy", after=["first"]))
        steps = pipelines.finished(server, pipelines.start(server))
        assert start_of(shed, f"processing:{pipelines.made_by(steps['second'])}") == "warm"
        assert not shed.standbys()


def test_a_job_without_namespaces_says_why_it_is_cold(preload_shed):
    preload_shed.run("import numpy", "--keep-alive", "60")
    assert "needs namespaces" in start_of(preload_shed)
    assert not preload_shed.standbys()


@pytest.mark.parametrize(
    ("imports", "first"),
    [
        ("os numpy sklearn.metrics torch.nn", "torch"),
        ("horovod.tensorflow.keras", "tensorflow"),
        ("smdistributed.dataparallel.torch.torch_smddp", "torch"),
        ("transformers.Trainer pandas", "torch"),
        ("keras.layers", "keras"),
        ("json my.torch", None),
    ],
)
def test_the_slowest_framework_that_a_script_imports_is_kept(imports, first):
    framework = framework_of(Reach([], set(imports.split())))
    assert (framework and framework.first) == first


@pytest.mark.parametrize(
    ("line", "is_pip"),
    [
        ('subprocess.check_call([sys.executable, "-m", "pip", "install", name])', True),
        ('os.system("pip3 --quiet install x")', True),
        ("import torch  # pip install torch", False),
        ("pipeline = install()", False),
    ],
)
def test_pip_is_noticed_in_code_and_not_in_comments(line, is_pip):
    assert runs_pip(Reach([line.encode()], set())) is is_pip


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ('os.environ["SET"] = "1"', ["SET"]),
        ("os.environ.update({'SET': '1'}, ALSO='2')", ["ALSO", "SET"]),
        ('os.putenv("SET", "1")', ["SET"]),
        ('if os.environ["SET"] == "1": choose("ABSENT")', ["ABSENT"]),
    ],
)
def test_a_variable_that_the_job_has_counts_only_where_the_script_assigns_it(line, names):
    assert variables_it_may_set(Reach([line.encode()], set()), ["SET"]) == names


@pytest.mark.long
@pytest.mark.index
@pytest.mark.parametrize(("python", "start"), [("3.7", "needs Python 3.8"), ("3.8", "warm"), ("3.13", "warm")])
def test_other_pythons(shed, python, start):
    shed.use_index()
    flags = ["--python", python, "--with", "numpy", "--keep-alive", "60"]
    script = "import numpy\nreport([__file__, sys.path, sys.argv, sorted(globals())])\nraise KeyboardInterrupt"
    cold, warm = (shed.run(script, *flags, name=name, expect=1).stdout for name in ("cold", "warm"))
    assert start in start_of(shed, "warm")
    assert re.findall(r"^\[algo.*", warm, re.M) == re.findall(r"^\[algo.*", cold, re.M)
    assert shed.show("warm")["FailureReason"] == shed.show("cold")["FailureReason"]
