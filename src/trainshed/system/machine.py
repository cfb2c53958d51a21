"""This machine's cores, GPUs and network."""

import math
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.core.errors import TrainshedError


class Gpu(NamedTuple):
    device: str  # its entry in CUDA_VISIBLE_DEVICES
    uuid: str


def usable_cpus() -> int:
    """The cores that this process may use, given its affinity and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def visible_gpus() -> list[Gpu]:
    """The NVIDIA GPUs that `nvidia-smi` lists, narrowed and ordered by CUDA_VISIBLE_DEVICES."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed == "" or not (command := shutil.which("nvidia-smi")):
        return []
    try:
        listing = subprocess.run([command, "--list-gpus"], capture_output=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    found = re.findall(r"^GPU (\d+):.*\(UUID: ([\w-]+)\)", listing.decode(errors="replace"), re.MULTILINE)
    gpus = [Gpu(index, uuid) for index, uuid in found]
    return gpus if allowed is None else _narrow(gpus, allowed)


def _narrow(gpus: list[Gpu], allowed: str) -> list[Gpu]:
    chosen: list[Gpu] = []
    for entry in map(str.strip, allowed.split(",")):
        named = [g for g in gpus if entry == g.device or (entry.startswith("GPU-") and g.uuid.startswith(entry))]
        if entry.startswith("MIG-"):
            named = [Gpu(entry, entry.replace("/", "-"))]
        if len(named) != 1 or named[0] in chosen:
            break  # CUDA ignores the first invalid entry and all after it
        chosen += named
    return chosen


def oom_kill_count() -> int:
    """How many processes the kernel has killed for memory since boot; 0 where it does not say."""
    with suppress(OSError), open("/proc/vmstat") as counters:
        return next((int(line.split()[1]) for line in counters if line.startswith("oom_kill ")), 0)
    return 0


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:  # all are held at once, so that they differ
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("", 0))  # free on every address; nothing listens
        return [probe.getsockname()[1] for probe in probes]


def interface_of(address: str) -> str:
    import psutil

    wanted = {found[4][0] for found in socket.getaddrinfo(address, None)}
    for name, assigned in psutil.net_if_addrs().items():
        if any(entry.address in wanted for entry in assigned):
            return name
    raise TrainshedError(f"none of its network interfaces has the address {address}")
