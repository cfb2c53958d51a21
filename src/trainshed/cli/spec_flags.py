"""The flags that mirror a job file's keys."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

import click

from trainshed.core import spellings
from trainshed.core.errors import InputError
from trainshed.core.sagemaker import parse_hyperparameter
from trainshed.core.spec import Distribution

F = TypeVar("F", bound=Callable[..., Any])


def _flag(*names: str, metavar: str | None = None, help: str, **options: Any) -> Callable[[F], F]:
    """An option that is None unless it is given, so that the job file's value stands."""
    return click.option(*names, metavar=metavar, help=help, default=None, **options)


def _table_flag(*names: str, metavar: str, help: str) -> Callable[[F], F]:
    """An option that gives one entry of a table or a list each time."""
    return click.option(*names, metavar=metavar, help=f"{help} May be repeated.", multiple=True)


_FLAGS: list[Callable[[Any], Any]] = [
    _table_flag("--channel", "channels", metavar="NAME=PATH", help="Input: a folder, a file, or s3://BUCKET/PREFIX."),
    _table_flag("--channel-set", metavar="NAME.KEY=VALUE", help="A setting of a channel, such as train.mode=Pipe."),
    _table_flag(
        "--hp", "hyperparameters", metavar="NAME=VALUE", help="A hyperparameter: JSON if it is that, else text."
    ),
    _table_flag("--metric", "metrics", metavar="NAME=REGEX", help="A number to collect from the log."),
    _table_flag("--env", "environment", metavar="NAME=VALUE", help="A variable for the script."),
    _flag(
        "--framework",
        metavar="NAME[==VERSION]",
        help="tensorflow, pytorch, huggingface, sklearn, xgboost or mxnet.",
    ),
    _flag("--image", metavar="REF", help="Run in an image: a registry's, oci:FOLDER or docker-archive:FILE."),
    _table_flag("--with", "requirements", metavar="REQUIREMENT", help="A package to install."),
    _flag("--python", metavar="VERSION|PATH", help="A version, or an interpreter whose packages the job starts from."),
    _flag("--name", metavar="NAME", help="Default: the script's name and the time."),
    _flag("--source-dir", type=click.Path(), help="The code to snapshot. Default: the script's folder."),
    _flag("--entry-point", type=click.Path(), help="The script, relative to the source folder."),
    _flag("--output", type=click.Path(), help="A folder or s3:// URI for NAME/output. Default: with the job."),
    _flag("--checkpoints", type=click.Path(), help="A folder or s3:// URI to mirror them to. Default: with the job."),
    _flag("--checkpoints-path", metavar="PATH", help="Where the script saves them. Default: /opt/ml/checkpoints."),
    _flag("--tensorboard-path", metavar="PATH", help="Its TensorBoard logs. Default: /opt/ml/output/tensorboard."),
    _flag("--tensorboard-output", metavar="URI", help="An s3:// URI to upload those logs to, as they are written."),
    _flag("--compress-output/--no-compress-output", help="Whether an output in S3 gets archives, or plain files."),
    _flag("--max-restarts", metavar="N", type=int, help="How often to start a failed script again. Default: 0."),
    _flag("--hosts", metavar="N", type=int, help="How many hosts to run on. Default: 1."),
    _flag("--min-hosts", metavar="N", type=int, help="Go on with as few as these when hosts are lost. Default: all."),
    _flag("--distribution", metavar="KIND", help=f"{', '.join(get_args(Distribution))}."),
    _flag("--servers", metavar="N", type=int, help="Parameter servers of tf_cluster or tf_coordinator. Default: 1."),
    _flag("--processes-per-host", metavar="N", type=int, help="Ranks on each host. Default: one for each GPU, or 1."),
    _flag("--network", metavar="KIND", help="private gives each host a network of its own, with no way out."),
    _flag("--compat", metavar="KIND", help="keras2 or tf1: run an old script on a current TensorFlow."),
    _flag("--in-place/--no-in-place", help="Run in the source folder itself, with no snapshot."),
    _flag("--cpus", metavar="N", type=int, help="CPUs for each host. Default: an equal share; on Ray, a node's."),
    _flag("--gpus", metavar="N", type=int, help="GPUs for each host. Default: an equal share; on Ray, a node's."),
    _flag("--memory", metavar="SIZE", help="The most that each host may use, such as 8GB. Default: no limit."),
    _flag("--queue/--no-queue", help="Whether to wait until the job's CPUs and memory are free."),
    _flag("--priority", metavar="N", type=int, help="Higher goes first in the queue; implies --queue. Default: 0."),
    _flag("--keep-alive", metavar="SECONDS", type=float, help="Keep the framework loaded for the next job."),
    _flag("--instance-type", metavar="TYPE", help="What the script is told that it runs on. Default: local."),
    _flag("--max-run", metavar="SECONDS", type=float, help="Stop the script after this long."),
    _flag("--stop-grace", metavar="SECONDS", type=float, help="Time between SIGTERM and SIGKILL. Default: 120."),
    _flag("--drop-ins/--no-drop-ins", help="Whether Trainshed's stand-ins for SageMaker's modules are importable."),
    _flag("--toolkit/--no-toolkit", help="Without it, the entry point is a command that gets no SM_* variables."),
    _flag("--profile/--no-profile", help="Whether to sample the hosts and time the steps. Default: yes."),
    _flag("--profile-steps", metavar="FIRST,LAST", help="Also capture the framework's own trace of these steps."),
    _flag("--engine", metavar="KIND", help="local, or ray to run each host on a node of a cluster. Default: local."),
    _flag("--address", metavar="ADDRESS", help="The Ray cluster: HEAD:6379, or ray://HEAD:10001. Default: auto."),
]


# The keys whose flags take NAME=VALUE, and those flags.
_PAIR_FLAGS = {"channels": "--channel", "hyperparameters": "--hp", "metrics": "--metric", "environment": "--env"}


def spec_flags(command: F) -> F:
    """Give a command all the flags of a job."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def as_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as values of a job file."""
    settings = {key: value for key, value in flags.items() if value is not None and value != ()}
    for key, flag in _PAIR_FLAGS.items():
        if key in settings:
            settings[key] = dict(split_pair(flag, text) for text in settings[key])
    if "hyperparameters" in settings:
        texts = settings["hyperparameters"]
        settings["hyperparameters"] = {name: spellings.parse(text) for name, text in texts.items()}
    channels = _channels(settings.pop("channels", {}), settings.pop("channel_set", ()))
    if channels:
        settings["channels"] = channels
    return settings


def _channels(sources: dict[str, str], channel_sets: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The job file's table of channels, from the values of --channel and --channel-set."""
    channels = {name: {"source": source} for name, source in sources.items()}
    for text in channel_sets:
        dotted, value = split_pair("--channel-set", text)
        name, _, key = dotted.rpartition(".")
        if not name:
            raise InputError(f'--channel-set takes NAME.KEY=VALUE, such as train.mode=Pipe, not "{text}".')
        channels.setdefault(name, {})[key] = parse_hyperparameter(value)
    return channels


def split_pair(flag: str, text: str) -> tuple[str, str]:
    """Split a flag's NAME=VALUE."""
    name, separator, value = text.partition("=")
    if not (name.strip() and separator):
        is_bare_path = flag == "--channel" and not separator
        example = f"{flag} train={text}" if is_bare_path else f"{flag} NAME=VALUE"
        raise InputError(f'{flag} takes a name, "=" and a value, not "{text}". Write: {example}')
    return name.strip(), value
