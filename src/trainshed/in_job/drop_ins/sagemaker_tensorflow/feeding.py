"""A `tf.data` dataset of the blocks of records that a Python generator gives.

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
_QUIET_S = 0.05  # for TensorFlow's threads to leave Python, once their streams have ended
_EXIT_WAIT_S = 30

_numbers = itertools.count()
_streams: dict[int, Iterator[list[bytes]]] = {}  # the generator of each of TensorFlow's iterators, by its number
_started: set[int] = set()  # the streams that have been asked for a block
_being_read: set[int] = set()  # those that a thread is in right now
_is_exiting = False


def blocks_from(start: Callable[[], Iterator[list[bytes]]]) -> Any:
    """A dataset with one vector of strings for each block that the generator `start()` gives.

    Each iterator calls `start` anew. Blocks must not be empty, since an empty one marks the end.
    """

    @tf.autograph.experimental.do_not_convert
    def begin(_: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(lambda: _register(start()), [], tf.int64), [1])

    @tf.autograph.experimental.do_not_convert
    def read(ticket: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(_next_block, [ticket], tf.string), [None])

    @tf.autograph.experimental.do_not_convert
    def has_records(block: Any) -> Any:
        return tf.size(block) > 0

    @tf.autograph.experimental.do_not_convert
    def stream(ticket: Any) -> Any:
        blocks = tf.data.Dataset.from_tensors(ticket).repeat().map(read)
        if not hasattr(blocks, "take_while"):  # before TensorFlow 2.6
            return blocks.apply(tf.data.experimental.take_while(has_records))
        return blocks.take_while(has_records)

    return tf.data.Dataset.from_tensors(0).map(begin).flat_map(stream)


def _register(stream: Iterator[list[bytes]]) -> Any:
    """Keep a stream, and return its ticket: an array that holds the stream's number.

    TensorFlow's iterator holds this very array, so when that is freed the stream has been abandoned.
    """
    memory = np.empty(2 * _ALIGNMENT, np.uint8)
    ticket = np.ndarray((1,), np.int64, memory, -memory.ctypes.data % _ALIGNMENT)
    number = next(_numbers)
    ticket[0] = number
    _streams[number] = stream
    weakref.finalize(ticket, _forget, number).atexit = False
    return ticket


def _forget(number: int) -> None:
    """Drop a stream whose ticket has been freed, which closes its FIFO."""
    if number in _started:  # if not, TensorFlow may merely have copied the ticket
        _started.remove(number)
        del _streams[number]


def _next_block(ticket: Any) -> Any:
    """The stream's next block as an array of bytes objects. It is empty at the end, and once Python is exiting."""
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
    """End all streams at the exit, and wait until TensorFlow's threads have left them.

    Python kills a thread that is inside it at the exit, and TensorFlow would wait for that thread for ever.
    """
    global _is_exiting  # noqa: PLW0603
    _is_exiting = True
    deadline = time.monotonic() + _EXIT_WAIT_S
    while _being_read and time.monotonic() < deadline:
        time.sleep(_QUIET_S / 10)
    if _streams:
        time.sleep(_QUIET_S)
