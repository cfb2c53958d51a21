"""What a user asks for. `spec_parser` makes one from untrusted values."""

from typing import Any, Literal

from msgspec import Struct

from trainshed.core.locations import is_s3

FRAMEWORKS = ("tensorflow", "pytorch", "huggingface", "sklearn", "xgboost", "mxnet")

Distribution = Literal[
    "mpi",
    "smdistributed",
    "torch_distributed",
    "multi_worker_mirrored",
    "parameter_server",
    "tf_cluster",
    "tf_coordinator",
]


class Channel(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One named input of a job."""

    source: str
    mode: Literal["File", "FastFile", "Pipe"] = "File"
    sharded: bool = False
    compression: Literal["None", "Gzip"] = "None"
    record_wrapper: Literal["None", "RecordIO"] = "None"
    shuffle_seed: int | None = None
    content_type: str | None = None
    data_type: Literal["S3Prefix", "ManifestFile", "AugmentedManifestFile"] = "S3Prefix"
    attribute_names: list[str] = []

    @property
    def is_plain_folder(self) -> bool:
        """Whether every host sees a local source just as it is, so that it need not be listed."""
        return not (is_s3(self.source) or self.data_type != "S3Prefix" or self.sharded or self.mode == "Pipe")


class JobSpec(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """A training job. The fields are the keys of a job file, described in docs/job-file.md."""

    entry_point: str = ""  # empty only with an image, whose own program then runs
    name: str | None = None
    source_dir: str = "."  # empty for a job whose image holds all its code
    in_place: bool = False
    framework: str | None = None
    compat: Literal["keras2", "tf1"] | None = None
    requirements: list[str] = []
    python: str | None = None
    drop_ins: bool = True
    hosts: int = 1
    gpus: int | None = None
    instance_type: str = "local"
    distribution: Distribution | None = None
    processes_per_host: int | None = None
    servers: int | None = None
    network: Literal["shared", "private"] = "shared"
    args: list[str] = []
    output: str | None = None
    checkpoints: str | None = None
    max_restarts: int = 0
    max_run: float | None = None
    stop_grace: float = 120.0
    engine: Literal["local", "ray"] = "local"
    address: str | None = None
    hyperparameters: dict[str, Any] = {}
    environment: dict[str, str] = {}
    metrics: dict[str, str] = {}
    channels: dict[str, Channel] = {}
    min_hosts: int | None = None
    cpus: int | None = None
    profile: bool = True
    profile_steps: list[int] = []
    toolkit: bool = True
    encoded_hyperparameters: bool = False
    spellings: dict[str, list[str]] = {}  # of hyperparameters' values, as JSON; see `spellings.restored`
    checkpoints_path: str | None = None
    tensorboard_path: str | None = None
    tensorboard_output: str | None = None
    compress_output: bool = True
    image: str | None = None
    queue: bool | None = None  # None leaves it to where the job comes from
    priority: int = 0
    memory: int | None = None  # each host's limit, in bytes
    keep_alive: float | None = None  # None leaves it to where the job comes from

    @property
    def runs_images_program(self) -> bool:
        """Whether the image's own entry point runs. It does for an SDK's script too, which it finds by itself."""
        is_sdks_script = self.toolkit and self.encoded_hyperparameters
        return bool(self.image) and (is_sdks_script or not self.entry_point)

    @property
    def gets_toolkit_settings(self) -> bool:
        """Whether Trainshed gives the flags and the SM_* variables of SageMaker's training toolkit."""
        return self.toolkit and not self.runs_images_program

    @property
    def framework_name(self) -> str | None:
        return self.framework and split_framework(self.framework)[0]


def split_framework(framework: str) -> tuple[str, str | None]:
    """`"tensorflow==2.15"` as its name and its version, if it has one."""
    name, separator, version = framework.partition("==")
    return name.strip(), version.strip() if separator else None


def is_python_version(python: str) -> bool:
    """Whether the `python` key holds a version, rather than naming an interpreter."""
    return python.replace(".", "").isdecimal()
