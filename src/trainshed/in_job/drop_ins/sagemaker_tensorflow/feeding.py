"""A `tf.data` dataset of the records that a Python generator gives in blocks.

A block enters TensorFlow as one string, which TensorFlow's own operation cuts up, with no Python object for a record.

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

from trainshed_job.pipes.blocks import Block, Spans

_ALIGNMENT = 64  # TensorFlow takes an array without copying it only if it is aligned so
_QUIET_S = 0.05  # for TensorFlow's threads to leave Python, once their streams have ended
_EXIT_WAIT_S = 30
# In old versions, `substr` first makes a copy of the whole string for each piece that it is to cut out.
_CAN_CUT = tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 14)
_no_autograph = tf.autograph.experimental.do_not_convert

_numbers = itertools.count()
_streams: dict[int, Iterator[Block]] = {}  # the generator of each of TensorFlow's iterators, by its number
_started: set[int] = set()  # the streams that have been asked for a block
_being_read: set[int] = set()  # those that a thread is in right now
_is_exiting = False


def records_from(start: Callable[[], Iterator[Block]]) -> Any:
    """A dataset of the records in the blocks that the generator `start()` gives. Each iterator calls it anew.

    TensorFlow optimises each function again for every iterator, and nested ones at greater length, so they are few.
    """

    @_no_autograph
    def tickets(_: Any) -> Any:
        ticket = tf.numpy_function(lambda: _register(start()), [], tf.int64)
        return tf.data.Dataset.from_tensors(tf.ensure_shape(ticket, [1])).repeat()

    @_no_autograph
    def read(ticket: Any) -> Any:
        arrays = tf.numpy_function(_next_block, [ticket], [tf.string, tf.int64, tf.int64])
        return tuple(tf.ensure_shape(array, [None]) for array in arrays)

    @_no_autograph
    def has_records(strings: Any, starts: Any, lengths: Any) -> Any:
        return tf.size(starts) > 0

    @_no_autograph
    def cut(strings: Any, starts: Any, lengths: Any) -> Any:
        return tf.ensure_shape(tf.strings.substr(strings, starts, lengths), [None])

    blocks = tf.data.Dataset.from_tensors(0).flat_map(tickets).map(read)
    if hasattr(blocks, "take_while"):
        blocks = blocks.take_while(has_records)
    else:  # before TensorFlow 2.6
        blocks = blocks.apply(tf.data.experimental.take_while(has_records))
    return blocks.prefetch(1).map(cut).unbatch()


def _register(stream: Iterator[Block]) -> Any:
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


def _next_block(ticket: Any) -> tuple[Any, Any, Any]:
    """The stream's next block, as arrays. It is empty at the end, and once Python is exiting."""
    number = int(ticket[0])
    _started.add(number)
    _being_read.add(number)
    try:
        return _as_arrays([] if _is_exiting else next(_streams[number], []))
    finally:
        _being_read.remove(number)


def _as_arrays(block: Block) -> tuple[Any, Any, Any]:
    """A block as strings, starts and lengths, of which `substr` makes its records.

    Spans become one string. A list's records are the strings themselves.
    """
    if _CAN_CUT and isinstance(block, Spans):
        strings = [block.data[: block.ends[-1]]]
        starts = np.array(block.starts, np.int64)
        lengths = np.array(block.ends, np.int64) - starts
    else:
        strings = list(block)
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        starts = np.zeros_like(lengths)
    array = np.empty(len(strings), object)  # NumPy's own strings would lose trailing zeros
    array[:] = strings
    return array, starts, lengths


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
