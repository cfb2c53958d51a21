"""What is checked, in groups. A group that this machine cannot show is skipped as a whole, with the reason."""

import platform
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from . import commands, jobs
from .scripts.reporting import SkipError
from .session import MODULES, SCRIPTS, Session
from .table import FAILED, PASSED, SKIPPED, Result

Group = Callable[[Session], Iterable[Result]]


class Layout(NamedTuple):
    """A job's hosts, and the GPUs and ranks of each. None stands for all the free GPUs, or a rank on each."""

    hosts: int = 1
    gpus: int | None = 1
    ranks: int | None = 1


ALONE = Layout()
SHARING = Layout(ranks=2)
A_GPU_EACH = Layout(gpus=None, ranks=None)
TWO_HOSTS = Layout(hosts=2)


def _on_ranks(
    script: str, framework: str | None, distribution: str, layout: Layout, session: Session
) -> Iterator[Result]:
    """Run a script's checks in a distributed job."""
    free = len(session.machine.uuids)
    if layout in (A_GPU_EACH, TWO_HOSTS):
        if free < 2:
            raise SkipError("needs two GPUs")
        if session.machine.has_slices and framework:
            raise SkipError("NCCL does not work between MIG slices")
    gpus, ranks = layout.gpus or free, layout.ranks or free
    flags = [*session.environment(framework), "--distribution", distribution, "--hosts", layout.hosts, "--gpus", gpus]
    if layout.ranks:
        flags += ["--processes-per-host", ranks]
    if session.stand_in and ranks <= gpus:
        flags += ["--env", "TRAINSHED_NCCL=force"]
    return jobs.run_checks(session, SCRIPTS / script, flags, layout.hosts * ranks)


def _alone(script: str, framework: str | None, session: Session) -> Iterator[Result]:
    """Run a script's checks in one process with one GPU."""
    return jobs.run_checks(session, SCRIPTS / script, [*session.environment(framework), "--gpus", 1])


def _without_gpus(framework: str, session: Session) -> Iterator[Result]:
    if framework == "mxnet" and platform.machine() != "x86_64":
        raise SkipError("MXNet's wheels are for x86-64")
    flags = [*session.environment(framework), "--env", f"GPU_MODULE={MODULES[framework][0]}"]
    return jobs.run_checks(session, SCRIPTS / "preset_without_gpus.py", flags)


def _on_slices(session: Session) -> Iterator[Result]:
    if not all(device.startswith("MIG-") for device in session.machine.uuids):
        raise SkipError("needs a machine whose free GPUs are all MIG slices")
    return _on_ranks("slices.py", None, "torch_distributed", Layout(hosts=len(session.machine.uuids)), session)


def _in_image(session: Session) -> Iterator[Result]:
    if session.stand_in:
        raise SkipError("the stand-in for the driver does not run in an image")
    if not session.image:
        raise SkipError("name an image that has Python 3.8 or newer, with GPU_IMAGE")
    names = [name for name in session.env if name.startswith("GPU_")]  # an image gets none of the shell's variables
    flags = [word for name in names for word in ("--env", f"{name}={session.env[name]}")]
    return jobs.run_checks(session, SCRIPTS / "any_job.py", ["--image", session.image, "--gpus", 1, *flags])


def _from_outside(checks: list[Callable[[Session], str | None]], session: Session) -> Iterator[Result]:
    """Run some of the functions of `commands`."""
    for check in checks:
        yield from results_of(check.__doc__, lambda check=check: [Result(check.__doc__, PASSED, check(session) or "")])


def results_of(title: str, run: Callable[[], Iterable[Result]]) -> Iterator[Result]:
    """The results that `run` gives, and then one with this title if it raises."""
    try:
        yield from run()
    except SkipError as reason:
        yield Result(title, SKIPPED, str(reason))
    except Exception as error:
        yield Result(title, FAILED, f"{type(error).__name__}: {error}")


_horovod_pytorch = partial(_on_ranks, "horovod_pytorch.py", "pytorch", "mpi")
_horovod_tensorflow = partial(_on_ranks, "horovod_tensorflow.py", "tensorflow", "mpi")
_smdistributed = partial(_on_ranks, "smdistributed_pytorch.py", "pytorch", "smdistributed")
_torch_distributed = partial(_on_ranks, "torch_distributed.py", "pytorch", "torch_distributed")
_mirrored = partial(_on_ranks, "multi_worker_mirrored.py", "tensorflow", "multi_worker_mirrored")

GROUPS: dict[str, Group] = {
    "Any job": partial(_alone, "any_job.py", None),  # first, so that it is the first to start CUDA
    "Commands": partial(_from_outside, [commands.doctor, commands.other_programs, commands.instance_types]),
    "MIG": _on_slices,
    "An image": _in_image,
    "Preset pytorch": partial(_alone, "preset_pytorch.py", "pytorch"),
    "An unseen GPU": partial(_from_outside, [commands.blind_framework]),
    "Preset tensorflow": partial(_alone, "preset_tensorflow.py", "tensorflow"),
    "Preset huggingface": partial(_alone, "preset_huggingface.py", "huggingface"),
    "Preset xgboost": partial(_alone, "preset_xgboost.py", "xgboost"),
    "Preset sklearn": partial(_without_gpus, "sklearn"),
    "Preset mxnet": partial(_without_gpus, "mxnet"),
    "torch.distributed, one rank": partial(_torch_distributed, ALONE),
    "torch.distributed, a GPU each": partial(_torch_distributed, A_GPU_EACH),
    "torch.distributed, two hosts": partial(_torch_distributed, TWO_HOSTS),
    "Horovod PyTorch, sharing a GPU": partial(_horovod_pytorch, SHARING),
    "Horovod PyTorch, a GPU each": partial(_horovod_pytorch, A_GPU_EACH),
    "Horovod PyTorch, two hosts": partial(_horovod_pytorch, TWO_HOSTS),
    "smdistributed, one rank": partial(_smdistributed, ALONE),
    "smdistributed, sharing a GPU": partial(_smdistributed, SHARING),
    "smdistributed, a GPU each": partial(_smdistributed, A_GPU_EACH),
    "Horovod TensorFlow, sharing a GPU": partial(_horovod_tensorflow, SHARING),
    "Horovod TensorFlow, a GPU each": partial(_horovod_tensorflow, A_GPU_EACH),
    "Horovod TensorFlow, two hosts": partial(_horovod_tensorflow, TWO_HOSTS),
    "MultiWorkerMirrored, two hosts": partial(_mirrored, TWO_HOSTS),
    "Serving PyTorch": partial(_from_outside, [commands.pytorchs_defaults, commands.pytorchs_workers]),
    "Serving TensorFlow": partial(_from_outside, [commands.tensorflows_workers]),
    "Profiler": partial(_from_outside, [commands.profiler]),
    "A warm start": partial(_from_outside, [commands.warm_start]),
}
