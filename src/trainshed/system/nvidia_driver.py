"""What NVIDIA's driver says of this machine: through its library NVML, or else through `nvidia-smi`."""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Capability = tuple[int, int]

_NVML_LIBRARY = "libnvidia-ml.so.1"
_TIMEOUT_S = 60
_GPU_LINE = r"GPU (\d+): (.*) \(UUID: ([\w-]+)\)"
_SLICE_LINE = r"\s+MIG .*\(UUID: (MIG-[\w/-]+)\)"

# A job's own `nvidia-smi` and its check of the framework read these.
PROGRAM_VARIABLE = "TRAINSHED_NVIDIA_SMI"
HELD_VARIABLE = "TRAINSHED_GPUS"  # CUDA_VISIBLE_DEVICES as the job got it, whatever the script does with that
CHECK_SWITCH = "TRAINSHED_GPU_CHECK"
FIRST_DRIVER_FOR_CUDA = {13: 580, 12: 525, 11: 450, 10: 410}  # any release of that CUDA runs on it


class Card(NamedTuple):
    """A physical GPU."""

    number: int  # its index in nvidia-smi, which goes by the PCI bus
    uuid: str
    name: str
    capability: Capability | None  # its compute capability, if the driver tells
    slices: list[str] | None  # the UUIDs of its MIG slices; None unless MIG is on


class Driver(NamedTuple):
    """A working driver, and its GPUs."""

    version: str  # empty if it does not tell
    cuda: int | None  # the newest major version of CUDA that it runs
    cards: list[Card]


_last_read: Driver | None = None


def read() -> Driver | None:
    """Ask the driver. None if there is none that works."""
    global _last_read  # noqa: PLW0603
    _last_read = through_nvml(_read_nvml) or _read_nvidia_smi()
    return _last_read


def last_read() -> Driver | None:
    """As `read`, but an answer that this process has had already will do. Waking an idle driver can take seconds."""
    return _last_read or read()


def through_nvml(question: Callable[[Any], T]) -> T | None:
    """What `question` returns for the module `pynvml`. None if the library cannot be loaded or used."""
    try:
        ctypes.CDLL(_NVML_LIBRARY)
    except OSError:
        return None
    import pynvml  # only now, since its import would add 5% to a usual job on a machine with no GPU

    with suppress(pynvml.NVMLError, UnicodeDecodeError), _started(pynvml):  # some drivers for WSL garble names
        return question(pynvml)
    return None


@contextmanager
def _started(nvml: Any) -> Iterator[None]:
    nvml.nvmlInit()
    try:
        yield
    finally:
        nvml.nvmlShutdown()  # this process may be forked, and no child is to inherit the driver's state


def card_handles(nvml: Any) -> Iterator[tuple[int, Any]]:
    """Each GPU's index and handle, but for one that has fallen off the bus or that a cgroup withholds."""
    for number in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError):
            yield number, nvml.nvmlDeviceGetHandleByIndex(number)


def slice_handles(nvml: Any, card: Any) -> list[Any] | None:
    """The handles of a GPU's MIG slices. None unless MIG is on."""
    try:
        is_on, _ = nvml.nvmlDeviceGetMigMode(card)
    except nvml.NVMLError:  # most models have no MIG
        return None
    if not is_on:
        return None
    handles = []
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(nvml.NVMLError):  # the slot is empty
            handles.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, slot))
    return handles


def _read_nvml(nvml: Any) -> Driver:
    cards = []
    for number, handle in card_handles(nvml):
        slices = slice_handles(nvml, handle)
        card = Card(
            number=number,
            uuid=nvml.nvmlDeviceGetUUID(handle),
            name=nvml.nvmlDeviceGetName(handle),
            capability=nvml.nvmlDeviceGetCudaComputeCapability(handle),
            slices=None if slices is None else [nvml.nvmlDeviceGetUUID(each) for each in slices],
        )
        cards.append(card)
    # NVIDIA's packages for forward compatibility raise this above what the driver's version stands for.
    cuda = nvml.nvmlSystemGetCudaDriverVersion() // 1000
    return Driver(nvml.nvmlSystemGetDriverVersion(), cuda, cards)


def find_nvidia_smi() -> str | None:
    """The machine's own `nvidia-smi`. Inside a job, the one on PATH shows only that job's GPUs."""
    return shutil.which(os.environ.get(PROGRAM_VARIABLE) or "nvidia-smi")


def nvidia_smi(*arguments: str) -> list[str]:
    """The lines that `nvidia-smi` prints. None of them if it is missing or fails."""
    command = find_nvidia_smi()
    if not command:
        return []
    try:
        ran = subprocess.run([command, *arguments], capture_output=True, timeout=_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return ran.stdout.decode(errors="replace").splitlines()


def nvidia_smi_table(subject: str, *fields: str) -> list[list[str]]:
    """The rows of a query of `nvidia-smi`. Only the last field may hold commas."""
    lines = nvidia_smi(f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = [line.split(", ", len(fields) - 1) for line in lines]
    return [row for row in rows if len(row) == len(fields)]


def _read_nvidia_smi() -> Driver | None:
    """The program may find the driver's library where this Python does not."""
    cards: list[Card] = []
    for line in nvidia_smi("--list-gpus"):
        gpu = re.match(_GPU_LINE, line)
        part = re.match(_SLICE_LINE, line)
        if gpu:
            cards.append(Card(int(gpu[1]), gpu[3], gpu[2], None, None))
        elif part and cards:
            cards[-1] = cards[-1]._replace(slices=[*(cards[-1].slices or []), part[1]])
    if not cards:
        return None
    fields = ("uuid", "driver_version", "mig.mode.current")
    rows = nvidia_smi_table("gpu", *fields, "compute_cap")
    if not rows:  # before driver 510
        rows = [[*row, ""] for row in nvidia_smi_table("gpu", *fields)]
    details = {uuid: (mig, capability) for uuid, _, mig, capability in rows}
    cards = [_with_details(card, *details.get(card.uuid, ("", ""))) for card in cards]
    version = rows[0][1] if rows else ""
    return Driver(version, _cuda_of(version), cards)


def _with_details(card: Card, mig: str, capability: str) -> Card:
    numbers = re.fullmatch(r"(\d+)\.(\d+)", capability)
    return card._replace(
        capability=(int(numbers[1]), int(numbers[2])) if numbers else None,
        slices=card.slices or ([] if mig == "Enabled" else None),
    )


def _cuda_of(version: str) -> int | None:
    """The newest major version of CUDA that a driver runs."""
    branch = version.partition(".")[0]
    if not branch.isdigit():
        return None
    return next((cuda for cuda, first in FIRST_DRIVER_FOR_CUDA.items() if int(branch) >= first), None)


def has_unified_memory() -> bool:
    """Whether the device is there that CUDA needs beside the GPUs' own. WSL has another in its place."""
    return os.path.exists("/dev/nvidia-uvm") or os.path.exists("/dev/dxg")


def load_unified_memory() -> None:
    """Have the kernel module loaded that CUDA needs. Call this before a sandbox is made.

    After a boot, CUDA's first user does so through a setuid program. That has no rights in a user namespace or
    behind a seccomp filter, and an image lacks it. If it fails here too, the framework will see no GPU, and say so.
    """
    command = None if has_unified_memory() else shutil.which("nvidia-modprobe")
    if command:
        with suppress(OSError, subprocess.SubprocessError):
            argv = [command, "-u", "-c=0"]
            subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=False)
