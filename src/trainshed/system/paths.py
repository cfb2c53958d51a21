"""The one owner of where things are kept."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from trainshed.core.errors import InputError
from trainshed.core.locations import is_s3
from trainshed.core.sagemaker import Kind
from trainshed.system.private_folders import close_to_others

_RUNS_FOLDERS = {Kind.TRAINING: "jobs", Kind.TUNING: "tunings"}  # any other kind's is its own name in the plural
_IN_JOB = Path(__file__).parent.parent / "in_job"
DROP_INS = _IN_JOB / "drop_ins"
JOB_RUNTIME = _IN_JOB / "runtime"
BUILTIN_XGBOOST = _IN_JOB / "builtin_xgboost"
IMAGE_COMMANDS = _IN_JOB / "commands"
GPU_COMMANDS = _IN_JOB / "gpu_commands"
SDK_SITE = _IN_JOB / "sdk_site"
BOARD_SCRIPT = _IN_JOB / "board" / "board.py"
MLFLOW_SCRIPT = _IN_JOB / "mlflow_server" / "mlflow_server.py"
BANDWIDTH_SCRIPT = _IN_JOB / "bandwidth" / "bandwidth.py"

READY_MARK = "ready"  # in a cached environment, written last
CONSOLE_VARIABLE = "TRAINSHED_CONSOLE"  # the socket at which an interactive job's agents find the user's terminal
SERVER_VARIABLE = "TRAINSHED_SERVER"  # its address, wherever AWS's settings have been pointed at it
SERVER_KEY_VARIABLE = "TRAINSHED_SERVER_KEY"  # its key and secret, with a colon between them
MLFLOW_VARIABLES = ("SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT", "MLFLOW_DISABLE_TELEMETRY")  # that go wherever those go
HOST_VARIABLE = "TRAINSHED_HOST_ID"  # all of a host's processes inherit it; on macOS, their only trace
_USUAL_ON_LINUX = {"data": "~/.local/share/trainshed", "cache": "~/.cache/trainshed"}


def home() -> Path:
    """The job store, logs and artifacts. If it exists, it is now its owner's alone; make it with the mode 0o700."""
    return _folder("TRAINSHED_HOME", "data")


def cache() -> Path:
    """Built environments and downloads. Safe to delete while no job runs, and to share between homes."""
    folder = _folder("TRAINSHED_CACHE", "cache")
    with suppress(OSError):  # whoever goes on to use it says why that fails
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def environments() -> Path:
    return cache() / "environments"


def packages() -> Path:
    """uv's cache."""
    return cache() / "uv"


def downloads() -> Path:
    return cache() / "downloads"


def embedded_s3() -> Path:
    return home() / "s3"


def mlflow() -> Path:
    """The databases of MLflow's tracking servers and apps."""
    return home() / "mlflow"


def server() -> Path:
    """The API server's key, lock and log. It is made if need be, and only its owner may enter it."""
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home() / "server"
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    return folder


def server_lock(home_folder: Path) -> Path:
    """The lock that a home's API server holds while it runs."""
    return home_folder / "server" / "lock"


def no_code() -> Path:
    """The empty `source_dir` of the API's jobs that bring no code."""
    return home() / "server" / "no-code"


def model_copies() -> Path:
    """Each endpoint's own copy of its model and code."""
    return home() / "server" / "model-copies"


def standbys(home_folder: Path) -> Path:
    """The folders of the processes that hold loaded frameworks."""
    return home_folder / "standbys"


def kept_trainers(home_folder: Path) -> Path:
    """The code and the records of removed jobs whose models are still in use."""
    return home_folder / "kept-trainers"


def _platform_folder(kind: str) -> str:
    """Where this system has programs keep their "data" or their "cache"."""
    if sys.platform == "linux" and f"XDG_{kind.upper()}_HOME" not in os.environ:
        return _USUAL_ON_LINUX[kind]
    import platformdirs  # its import would add 5% to a usual job

    return str(getattr(platformdirs, f"user_{kind}_dir")("trainshed"))


def _folder(variable: str, kind: str) -> Path:
    """The folder that a variable names, or else the system's usual one of this kind."""
    chosen = os.environ.get(variable) or _platform_folder(kind)
    folder = Path(chosen).expanduser().resolve()
    if os.pathsep in str(folder):
        raise InputError(f'{variable} cannot hold a "{os.pathsep}", which would split PATH and PYTHONPATH: {folder}')
    close_to_others(folder, variable)
    return folder


class RunPaths:
    """The folder of a run of any kind."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.code = folder / "code"  # the snapshot
        self.lock = folder / "supervisor.lock"  # held for as long as the run's process lives
        self.crash_log = folder / "supervisor.err"
        self.reserve = folder / "reserve"  # deleted to make room for the verdict on a full disk

    @property
    def home(self) -> Path:
        """The home of a run that has been recorded."""
        return self.folder.parent.parent

    @classmethod
    def of(cls, home: Path, name: str, kind: Kind) -> Self:
        return cls(home / _RUNS_FOLDERS.get(kind, f"{kind}s") / name)


class JobPaths(RunPaths):
    """The folder of a job."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.log = folder / "log.jsonl"
        self.profile = folder / "profile.jsonl"
        self.output = folder / "output"
        self.checkpoints = folder / "checkpoints"
        self.hosts = folder / "hosts"
        self.hosts_lock = folder / "hosts.lock"  # held until the last of an attempt's agents has ended
        self.shell_copy = folder / "shell.json"  # while the job waits in the queue
        self.ray_log = folder / "ray.log"
        self.restored = self.hosts / "restored"  # the checkpoints, on their way to the hosts

    def attempt(self, number: int) -> Path:
        """What is kept of an attempt besides the job's present archives."""
        return self.folder / "attempts" / str(number)

    def artifacts(self, output: str | None) -> Path:
        """The folder for model.tar.gz and output.tar.gz, given the job's `output` key. S3 gets copies of them."""
        return Path(output, self.folder.name, "output") if output and not is_s3(output) else self.output


def remote_artifacts(output: str, name: str) -> str:
    """The folder in S3 for a job's archives, given its `output` key."""
    return f"{output.rstrip('/')}/{name}/output"


def remote_attempt(output: str, name: str, number: int) -> str:
    """The folder in S3 for the archives of an earlier attempt."""
    return f"{output.rstrip('/')}/{name}/attempts/{number}"
