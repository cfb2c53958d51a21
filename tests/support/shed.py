"""A user's machine in miniature: a working folder, a home, and the installed command."""

import json
import os
import select
import subprocess
import sys
import tarfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from trainshed.runtimes import pip_settings
from trainshed.runtimes.warm import standbys
from trainshed.system.files import remove_tree

from support.as_nobody import NOBODY
from support.readers import ONLY_READING

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = REPOSITORY.parent / "shared"
BIN = Path(sys.executable).parent
MODES = ("full", "unprivileged", "preload", "paths", "ray")
SANDBOX_SWITCH = {"preload": "off", "paths": "paths"}  # the values of TRAINSHED_SANDBOX
STANDBY = "trainshed_job.warm.standby"  # in the command of one
NEEDED_BY_NOBODY = (sys.base_prefix, sys.prefix, REPOSITORY)
SHORTEST_PAUSE_S = 0.02
LONGEST_PAUSE_S = 0.3

# Starts every script that a test writes.
PRELUDE = """\
import json, os, signal, socket, subprocess, sys, time
from pathlib import Path
env = os.environ
model, output = Path(env["SM_MODEL_DIR"]), Path(env["SM_OUTPUT_DATA_DIR"])
host = env["SM_CURRENT_HOST"]
def report(value): print("REPORT", json.dumps(value, default=str))
"""


def shared(path):
    """A path in the `shared` folder beside the checkout. The test is skipped if it is not there."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs {path} from the shared folder beside the checkout")
    return SHARED / path


def long(*values):
    """A case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.long)


def repeated_in(*modes):
    """Mark a test of `any_shed` to run in these modes. Only `make test-all` also runs it in the others.

    It is for a promise that the other modes keep with the very same code, which another test runs in them.
    """
    cases = [mode if mode in modes else long(mode) for mode in MODES]
    return pytest.mark.parametrize("any_shed", cases, indirect=True)


def spread_over_modes(name, **default_modes):
    """Mark a test of `any_shed` whose argument `name` takes each keyword in turn, in the modes that the keyword lists.

    Only `make test-all` runs the other pairs. It is for cases that the modes all treat alike.
    """
    cases = [
        (mode, case) if mode in modes else long(mode, case) for mode in MODES for case, modes in default_modes.items()
    ]
    return pytest.mark.parametrize(("any_shed", name), cases, indirect=["any_shed"])


def until(condition, what, timeout=60):
    """Wait until `condition()` gives something true, and return that. `what` says what is awaited."""
    deadline = time.monotonic() + timeout
    while True:
        asked_at = time.monotonic()
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        # A costly condition, such as one that runs a command, must leave the cores to the job that it waits for.
        cost = time.monotonic() - asked_at
        time.sleep(min(SHORTEST_PAUSE_S + cost, LONGEST_PAUSE_S))


def reports(text):
    """What scripts passed to `report`, by host."""
    by_host = {}
    for line in text.split("\n"):
        tag, found, value = line.partition("] REPORT ")
        if found:
            host = tag.lstrip("[").partition(":")[0]
            by_host[host] = json.loads(value)
    return by_host


def train(source, mode="File", **settings):
    """The flags for a channel named train."""
    flags = ["--channel", f"train={source}"]
    for key, value in {"mode": mode, **settings}.items():
        flags += ["--channel-set", f"train.{key}={value}"]
    return flags


class Shed:
    """A working folder and a home below `root`, and the means to run Trainshed on them. It has no package index.

    Its mode is one of these:

        full            each host has its own namespaces, and so a real /opt/ml
        unprivileged    the same as the user `nobody`, for a suite that runs as root
        preload         no namespaces, but the preloaded library
        paths           neither
        ray             on a cluster; get such a shed from `Cluster.shed`

    `sandbox` gives the mode another one than its own: "full", "preload" or "paths".
    """

    def __init__(self, root, cache, mode, sandbox=None):
        self.root = root
        self.mode = mode
        self.sandbox = sandbox or (mode if mode in SANDBOX_SWITCH else "full")
        self.work = root / "work"
        self.home = root / "home"
        self.cache = cache
        self.meeting = self.work  # a folder that the test and every host can see
        self.work.mkdir()
        self.prefix = []  # what stands before every command
        self.usual_prefix = []  # that of its mode, to which a test may add
        self.flags = ()  # what every `run` gets
        self.cluster = None
        self.readers = None  # a `Readers`, which makes `cli` quicker for the commands that start nothing
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "TRAINSHED_"))}
        self.env |= {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "TRAINSHED_HOME": str(self.home),
            "TRAINSHED_CACHE": str(cache),
            "TRAINSHED_REGISTRIES": "localhost",
            "CUDA_VISIBLE_DEVICES": "",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
        }
        if self.sandbox in SANDBOX_SWITCH:
            self.env["TRAINSHED_SANDBOX"] = SANDBOX_SWITCH[self.sandbox]
        if mode == "unprivileged":
            self.usual_prefix = [sys.executable, Path(__file__).with_name("as_nobody.py"), *NEEDED_BY_NOBODY, "--"]
            self.prefix = list(self.usual_prefix)
            self.env |= {"HOME": str(root), "PYTHONDONTWRITEBYTECODE": "1"}

    @property
    def private(self):
        """Whether each host has its own namespaces."""
        return self.sandbox == "full"

    @property
    def has_opt_ml(self):
        """Whether each host has its own /opt/ml and /tmp."""
        return self.sandbox != "paths"

    def use_index(self):
        """Go back to the pip settings of whoever runs the tests."""
        self.env = {name: value for name, value in self.env.items() if name not in ("PIP_CONFIG_FILE", "PIP_NO_INDEX")}
        self.env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        if pip_settings.read().find_links:
            self.env["TRAINSHED_TORCH_BACKEND"] = "off"  # this machine has its own source of wheels

    def write(self, name, content=""):
        """Write a file in the working folder, and return its path. A text is dedented."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).encode()
        path.write_bytes(content)
        return path

    def script(self, body, name="code/train.py"):
        """Write a Python script that starts with `PRELUDE`, and return its path."""
        return self.write(name, PRELUDE + textwrap.dedent(body))

    def popen(self, *args, env=None, program="trainshed", **options):
        """Start a command in the working folder. `env` adds to the shed's variables."""
        if self.mode == "unprivileged":
            self._give_to_nobody()
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.work} | options
        command = [*self.prefix, program, *self._with_flags(args)]
        return subprocess.Popen(command, env=self.env | (env or {}), errors="replace", encoding="utf-8", **options)

    def cli(self, *args, expect=0, **options):
        """Run a command to its end, and check its exit code and that it printed no traceback."""
        if not options and self._can_fork(args, expect):
            code, stdout, stderr = self._fork(args)
        else:
            process = self.popen(*args, **options)
            stdout, stderr = process.communicate()
            code = process.returncode
        assert code == expect, f"exit code {code}\n{stdout and stdout[-5000:]}\n{stderr}"
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def run(self, body, *flags, name="job", **options):
        """Write a script, and run it as a job."""
        return self.cli("run", self.script(body), "--name", name, *flags, **options)

    def report(self, body, *flags, **options):
        """Run a script on one host and return what it reported."""
        return reports(self.run(body, *flags, **options).stdout)["algo-1"]

    def start(self, body, *flags, name="job", **options):
        """Detach a job, and wait until its script has printed "up"."""
        self.run(body, "--detach", *flags, name=name, **options)
        self.wait_for_log("] up", name)

    def wait_for_log(self, text, name="job", timeout=60):
        """Follow a job's log until it holds this text, even in a line that is not finished."""
        deadline = time.monotonic() + timeout
        log = b""
        with self.popen("logs", name, "--follow", stderr=subprocess.STDOUT) as follower:
            try:
                while text.encode() not in log:
                    ready, _, _ = select.select([follower.stdout], [], [], max(deadline - time.monotonic(), 0))
                    piece = os.read(follower.stdout.fileno(), 65536) if ready else b""
                    assert piece, f"the log of {name} did not come to {text!r}:\n{log.decode(errors='replace')}"
                    log += piece
            finally:
                follower.kill()

    def build_environment(self, *flags):
        """Build the environment of a job with these flags from the package index, and return its folder.

        It goes into this shed's cache, for jobs that will have no index in reach. No job is left in the home.
        """
        root = self.root / "builder"
        root.mkdir()
        builder = Shed(root, self.cache, "full")
        builder.readers = self.readers
        builder.use_index()
        builder.run("", *flags)
        folder = builder.show()["Trainshed"]["EnvironmentFolder"]
        remove_tree(root)
        return Path(folder)

    def refused(self, *args, **options):
        """Run a command that must be refused and leave no job behind, and return its message."""
        before = self._jobs()
        result = self.cli(*args, expect=2, **options)
        assert self._jobs() == before
        assert result.stderr.count("Error:") == 1
        return result.stderr

    def show(self, name="job"):
        """What `show --json` prints."""
        return json.loads(self.cli("show", name, "--json").stdout)

    def model(self, name="job"):
        """The files of a job's model.tar.gz, with their text."""
        return archived(self.show(name)["ModelArtifacts"]["S3ModelArtifacts"])

    def processes(self):
        """Every live process that was started with this home, here or on a node, but for standbys."""
        found = self.cluster.processes() if self.cluster else []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if pid != os.getpid() and _has_home(pid, self.home):
                    process = psutil.Process(pid)
                    if STANDBY not in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def standbys(self):
        """Those of this home that live."""
        return standbys.living(self.home)

    def named(self, name):
        """Those of `processes` that `top` would call so."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if process.name() == name:
                    found.append(process)
        return found

    def _can_fork(self, args, expect):
        """Whether `readers` can run this command as well as a new process would."""
        if not (self.readers and self.readers.can_run(args, self.env, expect)):
            return False
        return not self.prefix or (self.prefix == self.usual_prefix and args[0] in ONLY_READING)

    def _fork(self, args):
        """Have `readers` run a command. Returns its exit code, its stdout and its stderr."""
        if self.mode != "unprivileged":
            return self.readers.run(self._with_flags(args), self.env, self.work)
        self._give_to_nobody()
        return self.readers.run(self._with_flags(args), self.env, self.work, NEEDED_BY_NOBODY)

    def _with_flags(self, args):
        return ("run", *self.flags, *args[1:]) if args[:1] == ("run",) else args

    def _give_to_nobody(self):
        """Hand the working folder over. A running job may remove its files meanwhile."""
        paths = [self.root, self.work]
        for parent, folders, files in os.walk(self.work):
            paths += [Path(parent, name) for name in (*folders, *files)]
        for path in paths:
            with suppress(FileNotFoundError):
                os.lchown(path, NOBODY, NOBODY)

    def _jobs(self):
        """The folders of jobs in the home, and the jobs that are listed."""
        if not self.home.exists():
            return [], []
        folders = [*self.home.glob("jobs/*"), *self.home.glob("staging/*")]
        return sorted(folders), json.loads(self.cli("list", "--json").stdout)


def _has_home(pid, home):
    """Whether a process was started with this TRAINSHED_HOME. psutil takes long to parse every process's variables."""
    if sys.platform != "linux":
        return psutil.Process(pid).environ().get("TRAINSHED_HOME") == str(home)
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as variables:
        return b"\0TRAINSHED_HOME=%b\0" % bytes(home) in b"\0" + variables.read()


def archived(path):
    """The files of a .tar.gz, with their text."""
    with tarfile.open(path, "r|gz") as archive:
        files = (member for member in archive if member.isfile())
        return {file.name: archive.extractfile(file).read().decode(errors="replace") for file in files}
