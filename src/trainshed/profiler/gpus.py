"""A host's GPUs, through NVML."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from trainshed.core.samples import GpuUsage


class Gpus:
    """`devices` are entries of CUDA_VISIBLE_DEVICES. One that NVML cannot read, as a MIG slice, is left out."""

    def __init__(self, devices: Sequence[str], warn: Callable[[str], None]) -> None:
        self._busy_s = dict.fromkeys(devices, 0.0)
        self._warn = warn
        self._handles: dict[str, Any] = {}
        self._read_at = time.monotonic()

    def read(self) -> list[GpuUsage]:
        now, before = time.monotonic(), self._read_at
        self._read_at = now
        return [usage for device in list(self._busy_s) if (usage := self._read(device, now - before))]

    def _read(self, device: str, elapsed_s: float) -> GpuUsage | None:
        import pynvml

        try:
            if device not in self._handles:
                pynvml.nvmlInit()
                by_index, by_uuid = pynvml.nvmlDeviceGetHandleByIndex, pynvml.nvmlDeviceGetHandleByUUID
                self._handles[device] = by_index(int(device)) if device.isdigit() else by_uuid(device)
            self._busy_s[device] += pynvml.nvmlDeviceGetUtilizationRates(self._handles[device]).gpu / 100 * elapsed_s
            memory = pynvml.nvmlDeviceGetMemoryInfo(self._handles[device])
        except pynvml.NVMLError as error:
            del self._busy_s[device]
            self._warn(f"GPU {device} is not profiled (NVML: {error})")
            return None
        return GpuUsage(device, round(self._busy_s[device], 3), memory.used, memory.total)
