"""`trainshed horovodrun`: Horovod's launcher flags, as a job that runs in the working folder."""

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

_VARIABLES = {
    "timeline_filename": "HOROVOD_TIMELINE",
    "timeline_mark_cycles": "HOROVOD_TIMELINE_MARK_CYCLES",
    "no_stall_check": "HOROVOD_STALL_CHECK_DISABLE",
    "stall_check_warning_time_seconds": "HOROVOD_STALL_CHECK_TIME_SECONDS",
    "stall_check_shutdown_time_seconds": "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS",
}
# They tune or choose machinery that we do not have.
_IDLE_SWITCHES = """
    --mpi --gloo --jsrun --verbose --autotune --no-autotune --disable-cache --tcp --hierarchical-allreduce
    --no-hierarchical-allreduce --hierarchical-allgather --no-hierarchical-allgather --mpi-threads-disable
    --no-mpi-threads-disable --stall-check --no-timeline-mark-cycles --log-with-timestamp --log-without-timestamp
    --log-hide-timestamp --no-log-hide-timestamp --prefix-output-with-timestamp
"""
_IDLE_SETTINGS = """
    --cycle-time-ms --cache-capacity --start-timeout --log-level --mpi-args --binding-args --network-interface
    --network-interfaces --ssh-port -p --ssh-identity-file -i --max-np --max-num-proc --slots-per-host --reset-limit
    --elastic-timeout --gloo-timeout-seconds --output-filename --config-file --num-nccl-streams --thread-affinity
    --autotune-log-file --autotune-warmup-samples --autotune-steps-per-sample --autotune-bayes-opt-max-samples
    --autotune-gaussian-process-noise
"""
_DISCOVERY = "--host-discovery-script"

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


def _hidden(command: Any) -> Any:
    for flags, is_flag in ((_IDLE_SWITCHES, True), (_IDLE_SETTINGS, False), (_DISCOVERY, False)):
        for flag in flags.split():
            command = click.option(flag, is_flag=is_flag, hidden=True)(command)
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
@_hidden
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def horovodrun(command: tuple[str, ...], ranks: int | None, check_build: bool, **flags: Any) -> None:
    """Run COMMAND on N ranks, in this folder and with the packages of your Python, as a job.

    \b
    Example: trainshed horovodrun -np 4 python train.py --epochs 2
    """
    if check_build:
        click.echo(_BUILD)
        return
    if _given(_DISCOVERY, flags):
        raise InputError(f"{_DISCOVERY} is not supported. Use `trainshed run --engine ray --min-hosts N`.")
    if ranks is None or not command:
        raise click.UsageError("Give the number of ranks and a command: horovodrun -np 2 python train.py")
    if idle := _given(f"{_IDLE_SWITCHES} {_IDLE_SETTINGS}", flags):
        click.echo(terminal.notice(f"These flags have no effect here: {idle}"), nl=False, err=True)
    program, *args = command
    is_python = re.fullmatch(r"python[\d.]*", os.path.basename(program))
    hosts = _host_count(ranks, flags["hosts"], flags["hostfile"])
    job = api.submit(
        entry_point="python" if is_python else program,
        python=program if is_python else None,
        args=list(map(escape_placeholders, args)),
        in_place=True,
        distribution="mpi",
        hosts=hosts,
        min_hosts=flags["min_np"] and min(hosts, -(-flags["min_np"] * hosts // ranks)),
        processes_per_host=ranks // hosts,
        environment=_variables(flags),
        compat=flags["compat"],
        name=flags["name"],
    )
    attend(job)


def _given(names: str, flags: dict[str, Any]) -> str:
    return ", ".join(name for name in names.split() if flags[name.lstrip("-").replace("-", "_")])


def _variables(flags: dict[str, Any]) -> dict[str, str]:
    values = {name: flags[key] for key, name in _VARIABLES.items()}
    if flags["fusion_threshold_mb"] is not None:
        values["HOROVOD_FUSION_THRESHOLD"] = flags["fusion_threshold_mb"] << 20
    given = {name: value for name, value in values.items() if value is not None and value is not False}
    return {name: "1" if value is True else str(value) for name, value in given.items()}


def _host_count(ranks: int, listed: str | None, hostfile: str | None) -> int:
    """How many of the named hosts the ranks fill, one after another."""
    entries = (listed or f"localhost:{ranks}").split(",")
    if hostfile:
        try:
            entries = [line.partition("#")[0] for line in read_text(Path(hostfile)).splitlines()]
        except OSError as error:
            raise InputError(f"Cannot read the hostfile {hostfile}: {error.strerror}.") from None
    taken: list[int] = []
    for entry in filter(None, map(str.strip, entries)):
        if not (match := re.fullmatch(r"([\w.-]+)(?:\s*:\s*|\s+slots\s*=\s*)([1-9]\d*)", entry, re.IGNORECASE)):
            raise InputError(f'"{entry}" is not a host with its slots. Write localhost:4, or localhost slots=4.')
        if not re.fullmatch(rf"localhost|127\.[\d.]+|{re.escape(os.uname().nodename)}", match[1], re.IGNORECASE):
            raise InputError(f'Ranks run on this machine only, and "{match[1]}" is another.')
        if sum(taken) < ranks:
            taken.append(min(int(match[2]), ranks - sum(taken)))
    if sum(taken) < ranks:
        raise InputError(f"-np is {ranks}, but the hosts have only {sum(taken)} slots.")
    if len(set(taken)) > 1:
        raise InputError(f"Every host must run the same number of ranks, not {', '.join(map(str, taken))}.")
    return len(taken)
