"""A dataset of the blocks that a Python generator gives.

`Dataset.from_generator` would do, but for two faults: a process can hang for good at its exit while such a dataset is
being prefetched, and recent versions retune `malloc` for the whole process, which slows the training itself.
"""

from __future__ import annotations

import atexit
import itertools
import time
import weakref
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

_ALIGNMENT = 64  # TensorFlow takes an array without copying it only if it is aligned so
_QUIET_S = 0.05
_EXIT_WAIT_S = 30

_numbers = itertools.count()
_streams: dict[int, Iterator[list[bytes]]] = {}
_started: set[int] = set()
_being_read: set[int] = set()
_is_exiting = False


def blocks_from(start: Callable[[], Iterator[list[bytes]]]) -> Any:
    """Each iterator calls `start` anew. Blocks must not be empty."""

    @tf.autograph.experimental.do_not_convert
    def begin(_: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(lambda: _register(start()), [], tf.int64), [1])

    @tf.autograph.experimental.do_not_convert
    def read(ticket: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(_next_block, [ticket], tf.string), [None])

    @tf.autograph.experimental.do_not_convert
    def stream(ticket: Any) -> Any:
        blocks = tf.data.Dataset.from_tensors(ticket).repeat().map(read)
        return blocks.take_while(tf.autograph.experimental.do_not_convert(lambda block: tf.size(block) > 0))

    return tf.data.Dataset.from_tensors(0).map(begin).flat_map(stream)


def _register(stream: Iterator[list[bytes]]) -> Any:
    """The stream's ticket. Its iterator holds this very array, whose end therefore tells that it was abandoned."""
    memory = np.empty(2 * _ALIGNMENT, np.uint8)
    ticket = np.ndarray((1,), np.int64, memory, -memory.ctypes.data % _ALIGNMENT)
    ticket[0] = number = next(_numbers)
    _streams[number] = stream
    weakref.finalize(ticket, _forget, number).atexit = False
    return ticket


def _forget(number: int) -> None:
    if number in _started:  # if not, TensorFlow may merely have copied the ticket
        _started.remove(number)
        del _streams[number]


def _next_block(ticket: Any) -> Any:
    number = int(ticket[0])
    _started.add(number)
    _being_read.add(number)
    try:
        block = [] if _is_exiting else next(_streams[number], [])
        array = np.empty(len(block), object)  # NumPy's own strings would lose trailing zeros
        array[:] = block
        return array
    finally:
        _being_read.remove(number)


@atexit.register
def _end_streams() -> None:
    """Python kills a thread that is inside it at the exit, and TensorFlow would wait for that thread for ever."""
    global _is_exiting  # noqa: PLW0603
    _is_exiting = True
    deadline = time.monotonic() + _EXIT_WAIT_S
    while _being_read and time.monotonic() < deadline:
        time.sleep(_QUIET_S / 10)
    if _streams:
        time.sleep(_QUIET_S)
