"""A job in its resolved form: data that can be printed, compared and sent to another process."""

from enum import StrEnum

from msgspec import Struct

from trainshed.core.outputs import OutputFolder
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.spec import Channel
from trainshed.core.warm import StandbyPlace


class EntryKind(StrEnum):
    """What an entry point is, and so how it is started."""

    SCRIPT = "script"  # python -- train.py
    PACKAGE = "package"  # pip install . && python -m train
    PROGRAM = "program"  # ./train.sh, or any other executable
    COMMAND = "command"  # a program on PATH or in the user's own folder, as it is
    IMAGE = "image"  # the image's own entry point, which argv follows


class EnvironmentRequest(Struct, frozen=True):
    """The Python environment that a job needs, or its image."""

    python: str  # the interpreter's absolute path; if `is_open`, the job's `python` key, which may be empty
    inherit: bool  # whether the job starts from that interpreter's packages
    framework: str | None = None
    gpu: bool = False
    compat: str | None = None
    requirements: list[str] = []  # lines of a requirements file whose paths start at the job's code
    provided: list[str] = []  # distributions that drop-ins stand in for, and that are not installed
    is_open: bool = False  # each host chooses among its own interpreters
    imports: list[str] = []  # the modules that the code needs among those of AWS's image for the framework
    stand_in: str | None = None  # why the framework is not the version that the job's image names
    image: str | None = None  # a reference. Of the other fields, only `gpu` and `requirements` then count


class Resolution(Struct, frozen=True):
    """What a spec left open, as settled at submission."""

    entry_kind: EntryKind
    environment: EnvironmentRequest
    gpus_per_host: int
    ports_per_host: int = 1  # one for each process
    takes_any_gpus: bool = False  # how many is known only once the cluster has given the hosts
    queues_by_default: bool = False  # as the API's jobs and trials do
    parallel_jobs: int = 1  # that share the machine's cores, as a tuning's trials do
    launcher: str | None = None  # the job from inside which it was submitted
    needs_server: bool = False  # for its S3
    keeps_by_default: bool = False  # its framework loaded, as trials, steps and reruns do


class SandboxFeatures(Struct, frozen=True):
    """A sandbox's name, and what it gives to the processes in it."""

    name: str
    has_namespaces: bool = False  # so things can be mounted, and the kernel ends all processes with the first
    has_opt_ml: bool = False  # the host's tree is seen at /opt/ml
    has_host_names: bool = False  # native code, and not only Python, can resolve the hosts' names


class Host(Struct, frozen=True):
    """One host, as an engine reserved it."""

    name: str
    address: str
    interface: str  # the network interface that has that address
    cpus: int
    gpus: list[str]  # entries for CUDA_VISIBLE_DEVICES
    free_ports: list[int]  # one for each process
    folder: str  # the host's own scratch folder
    sandbox: SandboxFeatures
    network: int | None = None  # an inherited descriptor of its network namespace, if it has its own
    loopback: str | None = None  # its own loopback address, if the whole job is in one machine's network

    @property
    def address_in_job(self) -> str:
        """The address at which the job's other hosts reach it."""
        return self.loopback or self.address

    @property
    def reachable_as(self) -> str:
        """What native code on the other hosts must call it."""
        return self.name if self.sandbox.has_host_names else self.address_in_job

    @property
    def departed_folder(self) -> str:
        """The folder that gains a file for each rank of the job that has ended well, so that no other waits for it."""
        return f"{self.folder}/departed"

    @property
    def save_notes(self) -> str:
        """The file in which the host's processes note how saves and ranks have ended."""
        return f"{self.folder}/save-notes"

    @property
    def probe_folder(self) -> str:
        """Where the ranks' probes leave their totals."""
        return f"{self.folder}/probe"

    @property
    def tmp_folder(self) -> str:
        """Where the host's own /tmp lies on disk."""
        return f"{self.folder}/tmp"

    @property
    def start_mark(self) -> str:
        """An empty file that is made once the host is prepared. Files that are no older are the script's."""
        return f"{self.folder}/started"

    @property
    def mounts_file(self) -> str:
        """The file that keeps the `mounts` of its tree, if any, since links are followed after the host has ended."""
        return f"{self.folder}/mounts.json"

    @property
    def siblings_folder(self) -> str:
        """The folder that holds all of the job's hosts on this machine."""
        return self.folder.rpartition("/")[0]

    @property
    def tree(self) -> str:
        """Where the host's /opt/ml tree lies on disk."""
        return f"{self.folder}/ml"

    @property
    def checkpoints_folder(self) -> str:
        """Where the host's /opt/ml/checkpoints lies on disk."""
        return f"{self.tree}/checkpoints"

    @property
    def root(self) -> str:
        """Where the script sees the tree."""
        return OPT_ML if self.sandbox.has_opt_ml else self.tree


class Process(Struct, frozen=True):
    """One process of a host. `python` in argv means the job's interpreter."""

    rank: int | None  # a server has none
    argv: list[str]
    env: dict[str, str] = {}
    awaited: bool = True  # the job is done when these are, on all hosts; the others are then ended
    uses_mpi: bool = False
    role: str | None = None  # what a server is called, such as ps-0


class Tree(Struct, frozen=True):
    """What a job's kind puts in a host's /opt/ml, and expects back. All paths start there."""

    folders: list[str]  # made before the script starts
    config_files: dict[str, str]  # their texts, by path
    inputs: dict[str, str]  # each channel's path, by its name
    outputs: list[OutputFolder]
    settings: list[str]  # the user's texts in the config files, which may name paths that must stay visible
    links: dict[str, str] = {}  # the folders that these paths lead to
    mounts: dict[str, str] = {}  # folders that the script also sees elsewhere, by that absolute path
    starts_at_root: bool = False  # whether SageMaker starts the script in /, where `..` leads nowhere else


class HostPlan(Struct, frozen=True):
    """All that an agent needs to run one host."""

    job: str  # its name
    host: Host
    addresses: dict[str, str]  # of all the job's hosts, in order
    code: str  # the snapshot
    working_folder: str  # the host's copy of the code, or for a job in place the user's own; empty for the image's
    entry_point: str
    entry_kind: EntryKind
    environment: EnvironmentRequest
    drop_ins: bool  # whether Trainshed's own horovod, smdistributed and their like are on the import path
    tree: Tree
    channels: dict[str, Channel]
    env: dict[str, str]
    env_defaults: dict[str, str]  # apply only where the user's own environment is silent
    processes: list[Process]
    files: dict[str, str] = {}  # texts that the distribution needs, by their paths in the tree
    listings: dict[str, str] = {}  # for channels that were listed on another machine, the files of their items
    profile: bool = False
    in_place: bool = False
    source_dir: str = ""  # the user's folder of which `code` is a snapshot
    destinations: list[str] = []  # where the job's artifacts and checkpoints go, if it names such places
    may_use_toolkit: bool = False  # whether an image that holds AWS's training toolkit is left to start the script
    memory: int | None = None  # the most that its processes may hold, in bytes
    standbys: StandbyPlace | None = None  # if its ranks may start warm
