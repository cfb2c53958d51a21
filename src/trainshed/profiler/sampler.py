"""The agent's thread that samples its host. A job that ends within a second pays nothing for it."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from trainshed.core.errors import explain
from trainshed.core.events import Event, Notice
from trainshed.core.plan import Host, Process
from trainshed.core.samples import PipeUsage

if TYPE_CHECKING:
    from trainshed.profiler.readings import Readings

_PERIOD_S = 1.0
_RARITY = 300  # the period, over the CPU time of a sample, on a host with very many threads


class Sampler:
    def __init__(
        self,
        host: Host,
        processes: Mapping[int, Process],
        pipes: Callable[[], dict[str, PipeUsage]],
        send: Callable[[Event], None],
    ) -> None:
        """`processes` are by their ids."""
        self._host = host
        self._processes = processes
        self._pipes = pipes
        self._send = send
        self._started_at = time.time()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._ended.set()
        self._thread.join(10)  # a GPU's driver can hang

    @cached_property
    def _readings(self) -> "Readings":
        from trainshed.profiler.readings import Readings

        return Readings(self._host, self._processes, self._started_at, self._warn)

    def _run(self) -> None:
        period, has_sampled = _PERIOD_S, False
        try:
            while not self._ended.wait(period):
                readings, began = self._readings, time.thread_time()
                self._send(readings.sample(self._pipes()))
                period, has_sampled = max(_PERIOD_S, _RARITY * (time.thread_time() - began)), True
            if has_sampled or os.listdir(self._host.probe_folder):
                self._send(self._readings.sample(self._pipes()))
        except Exception as error:
            self._warn(f"{self._host.name} is no longer profiled ({explain(error)})")

    def _warn(self, text: str) -> None:
        self._send(Notice(time.time(), text, warning=True))
