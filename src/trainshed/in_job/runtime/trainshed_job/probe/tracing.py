"""`profile_steps`: the framework's own trace of a few steps, left in the output folder."""

from __future__ import annotations

import os
import sys
from typing import Callable


class Tracer:
    """Starts and stops the framework's profiler at the steps that the job has asked for."""

    def __init__(self) -> None:
        steps = os.environ.get("TRAINSHED_TRACE_STEPS") or "0 0"
        self._first, self._last = map(int, steps.split())
        self._stop: Callable[[], object] | None = None

    def after(self, step: int, framework: str) -> bool:
        """Start or stop the trace after this step, if it is time. Returns whether the trace slows the next step."""
        if step > self._last:
            return False
        if step == self._last:
            self.stop()
        elif step == max(1, self._first - 1) and not self._stop:
            rank = os.environ["TRAINSHED_PROBE"].rpartition("/")[2]
            folder = f"{os.environ['SM_OUTPUT_DATA_DIR']}/profiler/rank-{rank}"
            os.makedirs(folder, exist_ok=True)
            self._stop = _trace_torch(folder) if framework == "torch" else _trace_tensorflow(folder)
        return step >= self._first - 1

    def stop(self) -> None:
        """End the trace and write it, if one is running."""
        stop = self._stop
        self._stop = None
        if stop:
            stop()


def _trace_torch(folder: str) -> Callable[[], None]:
    """Start PyTorch's profiler, and return the function that stops it."""
    profile = sys.modules["torch"].profiler.profile(record_shapes=True)
    profile.start()

    def stop() -> None:
        profile.stop()
        profile.export_chrome_trace(f"{folder}/trace.json")

    return stop


def _trace_tensorflow(folder: str) -> Callable[[], None]:
    """Start TensorFlow's profiler, and return the function that stops it."""
    profiler = sys.modules["tensorflow.python.profiler.profiler_v2"]
    profiler.start(folder)
    return profiler.stop
