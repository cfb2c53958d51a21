"""The transport for ranks on one host where the compiled library can be loaded."""

from __future__ import annotations

import ctypes
import time
from ctypes import c_bool, c_double, c_float, c_int64, c_void_p
from typing import Any

from trainshed_job.collectives import native
from trainshed_job.collectives.reduction import Factors
from trainshed_job.collectives.shared_memory import SharedMemoryTransport
from trainshed_job.collectives.waiting import CHECK_EVERY_S, Watchdog

_HOLD_S = 60e-6  # a core that is offered may go to a framework's idle thread, which spins too, and so come back late


class _Window(ctypes.Structure):
    """`struct window` of `native/collectives/window.h`."""

    _fields_ = (
        ("gate", c_void_p),
        ("barriers", c_void_p),
        ("slots", c_void_p),
        ("slot_bytes", c_int64),
        ("rank", c_int64),
        ("size", c_int64),
        ("hold_s", c_double),
        ("spin_s", c_double),
        ("patience_s", c_double),
        ("is_at_barrier", c_bool),
    )


class _Sum(ctypes.Structure):
    """`struct sum` of `native/collectives/sum.c`."""

    _fields_ = (
        ("sources", c_void_p),
        ("targets", c_void_p),
        ("ends", c_void_p),
        ("arrays", c_int64),
        ("before", c_float),
        ("divisor", c_float),
        ("after", c_float),
        ("first_slot", c_int64),
        ("turns", c_int64),
    )


class CompiledTransport(SharedMemoryTransport):
    """A `SharedMemoryTransport` that sums float32 in C, and whose sleeping ranks are woken rather than polling."""

    sums_floats = True

    def __init__(self, comm: Any, watchdog: Watchdog) -> None:
        super().__init__(comm, watchdog)
        self._pass_barrier = native.declare("pass_barrier", c_bool, c_void_p)
        self._sum_floats = native.declare("sum_floats", c_bool, c_void_p, c_void_p)
        self._view = _Window(
            gate=_address(self._common),
            barriers=_address(self._counters, self.rank),
            slots=self._slots.ctypes.data,
            slot_bytes=self.stage_bytes,
            rank=self.rank,
            size=self.size,
            hold_s=0 if self._is_crowded else _HOLD_S,
            spin_s=self._spin_s,
            patience_s=CHECK_EVERY_S,
        )
        self._view_address = ctypes.addressof(self._view)

    def sum_floats(self, sources: int, targets: int, ends: Any, factors: Factors) -> None:
        """Sum arrays of float32 over the ranks, as one stream. `ends` is a C array of where each ends in that.

        `sources` and `targets` are the addresses of C arrays of their addresses.
        """
        work = _Sum(sources, targets, ctypes.addressof(ends), len(ends), *factors, self._slot_turns)
        arguments = self._view_address, ctypes.addressof(work)
        if not self._sum_floats(*arguments):
            self._go_on(self._sum_floats, *arguments)
        self._slot_turns += work.turns

    def _barrier(self) -> None:
        if not self._pass_barrier(self._view_address):
            self._go_on(self._pass_barrier, self._view_address)

    def _go_on(self, function: Any, *arguments: Any) -> None:
        """Call a function that has given up waiting until it is done, and look for a stall in between."""
        began = time.monotonic() - CHECK_EVERY_S
        while True:
            self._watchdog.check(time.monotonic() - began, self._absent())
            if function(*arguments):
                return


def _address(words: memoryview, index: int = 0) -> int:
    """The address of one of the words."""
    return ctypes.addressof(ctypes.c_char.from_buffer(words[index : index + 1]))
