"""A host's GPUs, through NVML."""

import time
from collections.abc import Sequence
from typing import Any

from trainshed.core.reporter import Reporter
from trainshed.core.samples import GpuUsage


class Gpus:
    """Keeps the total of each GPU's busy time.

    `devices` are entries of CUDA_VISIBLE_DEVICES. One that NVML cannot read, such as a MIG slice, is left out.
    """

    def __init__(self, devices: Sequence[str], reporter: Reporter) -> None:
        self._busy_s = dict.fromkeys(devices, 0.0)
        self._reporter = reporter
        self._handles: dict[str, Any] = {}
        self._read_at = time.monotonic()

    def read(self) -> list[GpuUsage]:
        """Each GPU's usage so far. Its present load is taken for that of all the time since the last call."""
        now = time.monotonic()
        elapsed_s = now - self._read_at
        self._read_at = now
        usages = [self._read(device, elapsed_s) for device in list(self._busy_s)]
        return [usage for usage in usages if usage]

    def _read(self, device: str, elapsed_s: float) -> GpuUsage | None:
        import pynvml  # a host with no GPU never gets here

        try:
            if device not in self._handles:
                pynvml.nvmlInit()
                if device.isdigit():
                    self._handles[device] = pynvml.nvmlDeviceGetHandleByIndex(int(device))
                else:
                    self._handles[device] = pynvml.nvmlDeviceGetHandleByUUID(device)
            handle = self._handles[device]
            busy_percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except pynvml.NVMLError as error:
            del self._busy_s[device]
            self._reporter.warn(f"GPU {device} is not profiled (NVML: {error})")
            return None
        self._busy_s[device] += busy_percent / 100 * elapsed_s
        return GpuUsage(device, round(self._busy_s[device], 3), memory.used, memory.total)
