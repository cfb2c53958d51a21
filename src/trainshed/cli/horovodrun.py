"""`trainshed horovodrun`: Horovod's launcher flags, as a job that runs in the working folder."""

import math
import os
import re
from pathlib import Path
from typing import Any

import click

from trainshed.cli import terminal
from trainshed.cli.run import attend
from trainshed.client import api
from trainshed.core.errors import InputError
from trainshed.planning.strategies.placeholders import escape_placeholders
from trainshed.system.files import read_text

# The flags that only set a variable.
_VARIABLES = {
    "timeline_filename": "HOROVOD_TIMELINE",
    "timeline_mark_cycles": "HOROVOD_TIMELINE_MARK_CYCLES",
    "no_stall_check": "HOROVOD_STALL_CHECK_DISABLE",
    "stall_check_warning_time_seconds": "HOROVOD_STALL_CHECK_TIME_SECONDS",
    "stall_check_shutdown_time_seconds": "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS",
}
# These are taken and ignored: they tune or choose machinery that we do not have.
_IGNORED_SWITCHES = """
    --mpi --gloo --jsrun --verbose --autotune --no-autotune --disable-cache --tcp --hierarchical-allreduce
    --no-hierarchical-allreduce --hierarchical-allgather --no-hierarchical-allgather --mpi-threads-disable
    --no-mpi-threads-disable --stall-check --no-timeline-mark-cycles --log-with-timestamp --log-without-timestamp
    --log-hide-timestamp --no-log-hide-timestamp --prefix-output-with-timestamp
""".split()  # noqa: SIM905
_IGNORED_OPTIONS = """
    --cycle-time-ms --cache-capacity --start-timeout --log-level --mpi-args --binding-args --network-interface
    --network-interfaces --ssh-port -p --ssh-identity-file -i --max-np --max-num-proc --slots-per-host --reset-limit
    --elastic-timeout --gloo-timeout-seconds --output-filename --config-file --num-nccl-streams --thread-affinity
    --autotune-log-file --autotune-warmup-samples --autotune-steps-per-sample --autotune-bayes-opt-max-samples
    --autotune-gaussian-process-noise
""".split()  # noqa: SIM905
_DISCOVERY = "--host-discovery-script"

_HOST_AND_SLOTS = r"([\w.-]+)(?:\s*:\s*|\s+slots\s*=\s*)([1-9]\d*)"

_BUILD = """\
Trainshed's Horovod

Available frameworks (whichever the job has):
    [X] TensorFlow
    [X] PyTorch
    [X] MXNet

Available controllers:
    [X] MPI
    [ ] Gloo

Available tensor operations:
    [X] MPI
    [X] NCCL (the framework's own)"""


def _hidden_flags(command: Any) -> Any:
    """Let a command take those of Horovod's flags that it ignores or refuses, without showing them in its help."""
    for flag in _IGNORED_SWITCHES:
        command = click.option(flag, is_flag=True, hidden=True)(command)
    for flag in (*_IGNORED_OPTIONS, _DISCOVERY):
        command = click.option(flag, hidden=True)(command)
    return command


@click.command(
    short_help="Run a command as Horovod's launcher would.", context_settings={"allow_interspersed_args": False}
)
@click.option("-np", "--num-proc", "ranks", metavar="N", type=click.IntRange(1), help="How many ranks to start.")
@click.option("--min-np", "--min-num-proc", metavar="N", type=click.IntRange(1), help="Go on with so few.")
@click.option("-H", "--hosts", metavar="localhost:SLOTS,...", help="Each entry becomes a simulated host.")
@click.option("-hostfile", "--hostfile", type=click.Path(), help="The same, as lines of `localhost slots=N`.")
@click.option("--timeline-filename", type=click.Path(), help="Write a trace of rank 0's collectives.")
@click.option("--timeline-mark-cycles", is_flag=True, help="Mark each round of negotiation in it.")
@click.option("--fusion-threshold-mb", type=click.IntRange(0), help="The size of PyTorch's buckets of gradients.")
@click.option("--stall-check-warning-time-seconds", type=click.FloatRange(0), help="Default: 60.")
@click.option("--stall-check-shutdown-time-seconds", type=click.FloatRange(0), help="Default: 600.")
@click.option("--no-stall-check", is_flag=True, help="Wait for other ranks without limit.")
@click.option("-cb", "--check-build", is_flag=True, help="Show what is supported.")
@click.option("--compat", help="keras2 or tf1, to run an old script on a current TensorFlow.")
@click.option("--name", help="The job's name.")
@_hidden_flags
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def horovodrun(command: tuple[str, ...], ranks: int | None, check_build: bool, **flags: Any) -> None:
    """Run COMMAND on N ranks, in this folder and with the packages of your Python, as a job.

    \b
    Example: trainshed horovodrun -np 4 python train.py --epochs 2
    """
    if check_build:
        click.echo(_BUILD)
        return
    if _is_given(_DISCOVERY, flags):
        raise InputError(f"{_DISCOVERY} is not supported. Use `trainshed run --engine ray --min-hosts N`.")
    if ranks is None or not command:
        raise click.UsageError("Give the number of ranks and a command: horovodrun -np 2 python train.py")
    ignored = [flag for flag in (*_IGNORED_SWITCHES, *_IGNORED_OPTIONS) if _is_given(flag, flags)]
    if ignored:
        terminal.reporter.say(f"These flags have no effect here: {', '.join(ignored)}")

    program, *args = command
    is_python = re.fullmatch(r"python[\d.]*", os.path.basename(program))
    hosts = _host_count(ranks, _host_entries(ranks, flags["hosts"], flags["hostfile"]))
    ranks_per_host = ranks // hosts
    min_hosts = min(hosts, math.ceil(flags["min_np"] / ranks_per_host)) if flags["min_np"] else None
    job = api.submit(
        entry_point="python" if is_python else program,
        python=program if is_python else None,
        args=list(map(escape_placeholders, args)),
        in_place=True,
        distribution="mpi",
        hosts=hosts,
        min_hosts=min_hosts,
        processes_per_host=ranks_per_host,
        environment=_variables(flags),
        compat=flags["compat"],
        name=flags["name"],
    )
    attend(job)


def _is_given(flag: str, flags: dict[str, Any]) -> bool:
    return bool(flags[flag.lstrip("-").replace("-", "_")])


def _variables(flags: dict[str, Any]) -> dict[str, str]:
    """The variables by which Horovod's own launcher would pass these flags on."""
    variables = {}
    for key, name in _VARIABLES.items():
        value = flags[key]
        if value is True:
            variables[name] = "1"
        elif value is not None and value is not False:  # 0 is a value
            variables[name] = str(value)
    if flags["fusion_threshold_mb"] is not None:
        variables["HOROVOD_FUSION_THRESHOLD"] = str(flags["fusion_threshold_mb"] << 20)
    return variables


def _host_entries(ranks: int, listed: str | None, hostfile: str | None) -> list[str]:
    """The hosts with their slots, as the hostfile or -H gives them. With neither, one host takes all ranks."""
    if hostfile:
        try:
            entries = [line.partition("#")[0] for line in read_text(Path(hostfile)).splitlines()]
        except OSError as error:
            raise InputError(f"Cannot read the hostfile {hostfile}: {error.strerror}.") from None
    else:
        entries = (listed or f"localhost:{ranks}").split(",")
    return [entry.strip() for entry in entries if entry.strip()]


def _host_count(ranks: int, entries: list[str]) -> int:
    """How many of the hosts the ranks fill, one after another."""
    ranks_by_host = []
    ranks_left = ranks
    for entry in entries:
        taken = min(_slots(entry), ranks_left)
        if taken:
            ranks_by_host.append(taken)
            ranks_left -= taken
    if ranks_left:
        raise InputError(f"-np is {ranks}, but the hosts have only {ranks - ranks_left} slots.")
    if len(set(ranks_by_host)) > 1:
        raise InputError(f"Every host must run the same number of ranks, not {', '.join(map(str, ranks_by_host))}.")
    return len(ranks_by_host)


def _slots(entry: str) -> int:
    """The slots of an entry such as `localhost:4`, which must name this machine."""
    match = re.fullmatch(_HOST_AND_SLOTS, entry, re.IGNORECASE)
    if not match:
        raise InputError(f'"{entry}" is not a host with its slots. Write localhost:4, or localhost slots=4.')
    host, slots = match.groups()
    if not re.fullmatch(rf"localhost|127\.[\d.]+|{re.escape(os.uname().nodename)}", host, re.IGNORECASE):
        raise InputError(f'Ranks run on this machine only, and "{host}" is another.')
    return int(slots)
