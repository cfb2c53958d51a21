"""What a well-typed `JobSpec` must also satisfy. Each rule yields a sentence for every fault that it finds."""

import math
import os
import re
from collections.abc import Iterator

from trainshed.core import local_paths, metric_patterns
from trainshed.core.errors import InputError, did_you_mean
from trainshed.core.locations import fault, is_s3, is_uri
from trainshed.core.spec import FRAMEWORKS, JobSpec, split_framework
from trainshed.core.warm import LONGEST_KEEP_S

MAX_HOSTS = 250  # simulated hosts share one /24 of loopback addresses
MAX_RANKS = 256
MAX_NAME_LENGTH = 63
MAX_PATH_BYTES = 4096
MAX_METRICS = 200  # SageMaker takes 40
MAX_METRIC_NAME_LENGTH = 255  # as on SageMaker
MAX_PRIORITY = 1_000_000

_PATH_KEYS = "entry_point source_dir python output checkpoints checkpoints_path tensorboard_path tensorboard_output"
_CONTROL_OR_NOT_UTF8 = r"[\x00-\x1f\x7f\ud800-\udfff]"


def check(spec: JobSpec) -> None:
    """Raise an `InputError` for the first rule that the spec breaks."""
    rules = (_names, _numbers, _image, _framework, _servers, _profile)
    for rule in (*rules, _texts, _locations, _results, _channels, _metrics):
        for problem in rule(spec):
            raise InputError(problem)


def path_fault(path: str) -> str | None:
    """Why a text can be neither a path nor a key in S3, as the end of a sentence about it."""
    try:
        encoded = path.encode() if is_uri(path) else os.fsencode(path)
    except UnicodeEncodeError:
        return "holds a character that is not valid Unicode, or that this locale cannot put in a path"
    if b"\0" in encoded:
        return "holds a NUL character, which no path can"
    if len(encoded) > MAX_PATH_BYTES:
        return f"is longer than {MAX_PATH_BYTES:,} bytes"
    return None


def _names(spec: JobSpec) -> Iterator[str]:
    if spec.name is not None and not (
        len(spec.name) <= MAX_NAME_LENGTH and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", spec.name)
    ):
        yield (
            f'{spec.name!r} cannot name a job: use up to {MAX_NAME_LENGTH} letters, digits, "-", "_" and ".",'
            " starting with a letter or a digit."
        )
    for table in ("hyperparameters", "environment"):
        for name in getattr(spec, table):
            if not name or "=" in name or "\0" in name:
                yield f'{name!r} cannot be a name in {table}: a name is not empty and holds no "=" or NUL.'


def _numbers(spec: JobSpec) -> Iterator[str]:
    if not 1 <= spec.hosts <= MAX_HOSTS:
        yield f"hosts must be from 1 to {MAX_HOSTS}, not {spec.hosts}."
    if spec.min_hosts is not None and not 1 <= spec.min_hosts <= spec.hosts:
        yield f"min_hosts must be from 1 to hosts, which is {spec.hosts}, not {spec.min_hosts}."
    least = {"cpus": 1, "gpus": 0, "processes_per_host": 1, "servers": 1, "max_restarts": 0, "stop_grace": 0}
    for key, bound in least.items():
        value = getattr(spec, key)
        if value is not None and not bound <= value < math.inf:
            yield f"{key} must be {bound} or more, not {value}."
    if (spec.processes_per_host or 1) > 1 and spec.distribution is None:
        yield 'processes_per_host needs a distribution, such as "mpi" or "torch_distributed".'
    ranks = spec.hosts * (spec.processes_per_host or 1)
    if ranks > MAX_RANKS:
        yield f"hosts times processes_per_host must be at most {MAX_RANKS}, not {ranks}."
    if abs(spec.priority) > MAX_PRIORITY:
        yield f"priority must be from -{MAX_PRIORITY} to {MAX_PRIORITY}, not {spec.priority}."
    if spec.max_run is not None and not 0 < spec.max_run < math.inf:
        yield f"max_run must be a positive number of seconds, not {spec.max_run:g}."
    if not 0 <= (spec.keep_alive or 0) <= LONGEST_KEEP_S:
        yield f"keep_alive must be from 0 to {LONGEST_KEEP_S} seconds, not {spec.keep_alive:g}."


def _image(spec: JobSpec) -> Iterator[str]:
    if spec.image:
        from trainshed.core import image_rules  # other jobs do without

        yield from image_rules.faults(spec)


def _framework(spec: JobSpec) -> Iterator[str]:
    if spec.framework is None:
        return
    name, version = split_framework(spec.framework)
    if name not in FRAMEWORKS:
        yield (
            f'framework must be one of {", ".join(FRAMEWORKS)}, optionally with "==VERSION",'
            f' not "{spec.framework}".{did_you_mean(name, FRAMEWORKS)}'
        )
    if spec.compat and name != "tensorflow":
        yield f'compat = "{spec.compat}" is for TensorFlow, and the framework is {name}.'
    if version is not None and not re.fullmatch(r"\d{1,9}(\.\d{1,9})*(\.\*|\.?[a-z]+\d{1,9})?", version):
        yield f'"{version}" is not a version of {name}. Write it like "{name}==2.1" or "{name}==2.1.0".'


def _servers(spec: JobSpec) -> Iterator[str]:
    kind = f'distribution = "{spec.distribution}"'
    if spec.distribution in ("tf_cluster", "tf_coordinator"):
        if spec.framework_name not in (None, "tensorflow"):
            yield f"{kind} is for TensorFlow, and the framework is {spec.framework_name}."
        if (spec.servers or 1) > MAX_RANKS:
            yield f"servers must be at most {MAX_RANKS}, not {spec.servers}."
    elif spec.servers is not None:
        yield 'servers is only for distribution = "tf_cluster" or "tf_coordinator".'
    if spec.distribution == "parameter_server":
        if spec.framework_name not in ("tensorflow", "mxnet"):
            yield f"{kind} needs --framework tensorflow or mxnet, to know which servers to start."
        if (spec.processes_per_host or 1) > 1:
            yield f'{kind} runs the script once on each host. For more, use "tf_cluster".'


def _profile(spec: JobSpec) -> Iterator[str]:
    steps = spec.profile_steps
    is_range = len(steps) == 2 and 0 <= steps[0] <= steps[1]
    if steps and not (is_range and steps[1] >= 2):
        yield f"profile_steps must be a first and a last step, which is at least 2, such as [5, 7], not {steps}."
    if steps and not spec.profile:
        yield "profile_steps needs profile = true."


def _texts(spec: JobSpec) -> Iterator[str]:
    paths = {key: getattr(spec, key) for key in _PATH_KEYS.split()}
    paths |= {f"channels.{name}.source": channel.source for name, channel in spec.channels.items()}
    paths["image"] = spec.image
    may_be_empty = {"entry_point"} if spec.image else set()
    if spec.image and not (spec.entry_point and spec.toolkit):
        may_be_empty.add("source_dir")
    yield from (f"{key} is empty." for key, value in paths.items() if value == "" and key not in may_be_empty)
    for key, path in paths.items():
        problem = path and path_fault(path)
        if problem:
            yield f"{key} {problem}."
    texts = [
        *(("args", arg) for arg in spec.args),
        *(("requirements", line) for line in spec.requirements),
        *((f"environment.{name}", value) for name, value in spec.environment.items()),
        *((f"hyperparameters.{name}", value) for name, value in spec.hyperparameters.items()),
    ]
    for key, value in texts:
        if isinstance(value, str) and "\0" in value:
            yield f"{key} holds a NUL character, which cannot be passed to a process."
    for name, value in spec.hyperparameters.items():
        if spec.encoded_hyperparameters and not isinstance(value, str):
            yield f"With encoded_hyperparameters, hyperparameters.{name} must be text."


def _locations(spec: JobSpec) -> Iterator[str]:
    places = {f"channels.{name}.source": channel.source for name, channel in spec.channels.items()}
    places |= {"source_dir": spec.source_dir, "output": spec.output or "", "checkpoints": spec.checkpoints or ""}
    for key, location in places.items():
        problem = fault(location)
        if problem:
            yield f"{key} {problem}."
    if spec.in_place and is_uri(spec.source_dir):
        yield "in_place needs a local folder as source_dir."
    for name, channel in spec.channels.items():
        is_augmented = channel.data_type == "AugmentedManifestFile"
        if is_augmented and channel.mode != "Pipe":
            yield f'An augmented manifest can only be streamed. Set channels.{name}.mode = "Pipe".'
        if is_augmented and not channel.attribute_names:
            yield f'channels.{name}.attribute_names must say what to send of each line, as ["source-ref", "label"].'
        if channel.attribute_names and not is_augmented:
            yield f'channels.{name}.attribute_names needs data_type = "AugmentedManifestFile".'


def _results(spec: JobSpec) -> Iterator[str]:
    for key in ("checkpoints_path", "tensorboard_path"):
        path = getattr(spec, key)
        problem = path and local_paths.fault(path, is_checkpoints=key == "checkpoints_path")
        if problem:
            yield f"{key} {problem}."
    if spec.tensorboard_output:
        problem = fault(spec.tensorboard_output) if is_s3(spec.tensorboard_output) else "must be an s3:// URI"
        if problem:
            yield f"tensorboard_output {problem}."
    if not (spec.compress_output or is_s3(spec.output or "")):
        yield "compress_output = false is for an output in S3. On this machine, `trainshed get` unpacks the results."


def _channels(spec: JobSpec) -> Iterator[str]:
    seen: dict[str, str] = {}
    for name in spec.channels:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name) or not name.strip("."):
            yield f'"{name}" cannot name a channel: use up to 64 letters, digits, "-", "_" and ".".'
        twin = seen.setdefault(name.upper(), name)
        if twin != name:
            yield f'The channels "{twin}" and "{name}" would share SM_CHANNEL_{name.upper()}. Rename one.'
        stem, _, epoch = name.rpartition("_")
        if epoch.isdigit() and stem in spec.channels and spec.channels[stem].mode == "Pipe":
            yield f'The channel "{name}" has the name of a FIFO of the Pipe channel "{stem}". Rename one.'


def _metrics(spec: JobSpec) -> Iterator[str]:
    if len(spec.metrics) > MAX_METRICS:
        yield f"A job may have at most {MAX_METRICS} metrics, not {len(spec.metrics):,}."
    for name, pattern in spec.metrics.items():
        if not 0 < len(name) <= MAX_METRIC_NAME_LENGTH or re.search(_CONTROL_OR_NOT_UTF8, name):
            yield (
                f"{name[:40]!r} cannot name a metric: use 1 to {MAX_METRIC_NAME_LENGTH} characters,"
                " in UTF-8 and with no control characters."
            )
        problem = metric_patterns.fault(pattern)
        if problem:
            yield f"metrics.{name} {problem}."
