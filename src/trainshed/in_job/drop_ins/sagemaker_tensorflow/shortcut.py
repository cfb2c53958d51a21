"""Large local TFRecord files skip the FIFO: TensorFlow's own reader takes them, and verifies their checksums.

That reader's errors name no record. So they are silenced, which ends its stretch early, and only a stretch that ends
early goes on to Python, which finds the fault and raises. That costs time for every record, so a file that has been
found sound is read with no such guard in later epochs.
"""

from __future__ import annotations

import json
import os
from typing import Any, Iterator

import tensorflow as tf

from sagemaker_tensorflow.feeding import blocks_from
from trainshed_job.pipes import PipeChannel
from trainshed_job.pipes.stretches import Stretch, explain, stretches

_BUFFER_BYTES = 128 << 10
_no_autograph = tf.autograph.experimental.do_not_convert

# The epoch reaches TensorFlow as pieces. A piece is a vector of strings: these four fields, and then any records that
# Python has read itself. The description is a `Stretch` as JSON, or empty.
_PATH, _OFFSET, _COUNT, _DESCRIPTION, _FIRST_RECORD = range(5)
_WHOLE_FILE = b"-1"  # the count for a file that is known to be sound


def is_open_to(channel: PipeChannel) -> bool:
    """Whether TensorFlow's own reader can take this channel: local TFRecord files, with no record to be skipped."""
    is_plain = channel.record_format == "TFRecord" and not channel.max_corrupted_records_to_skip
    return is_plain and channel.lists_files and hasattr(tf.raw_ops, "TFRecordDatasetV2")


def records_of(channel: PipeChannel) -> Any:
    """A dataset of the channel's records. Each iterator reads the next epoch."""

    def next_epoch() -> Iterator[list[bytes]]:
        """The next epoch's pieces."""
        for piece in stretches(*channel.files()):
            if isinstance(piece, Stretch):
                yield [os.fsencode(piece.path), b"%d" % piece.offset, b"%d" % piece.records, json.dumps(piece).encode()]
            elif isinstance(piece, str):
                yield [os.fsencode(piece), b"0", _WHOLE_FILE, b""]
            else:
                yield [os.devnull.encode(), b"0", b"%d" % len(piece), b"", *piece]

    return blocks_from(next_epoch).flat_map(_records)


@_no_autograph
def _records(piece: Any) -> Any:
    """A dataset of one piece's records."""
    offset = tf.strings.to_number(piece[_OFFSET], tf.int64)
    count = tf.strings.to_number(piece[_COUNT], tf.int64)
    reader = tf.raw_ops.TFRecordDatasetV2(
        filenames=piece[_PATH : _PATH + 1], compression_type="", buffer_size=_BUFFER_BYTES, byte_offsets=[offset]
    )
    native = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string))
    rest = tf.data.Dataset.from_tensors(piece).map(_rest).unbatch()  # reached only if the reader gives too few
    guarded = native.ignore_errors().concatenate(rest).take(count)
    return tf.cond(count < 0, lambda: native, lambda: guarded)


@_no_autograph
def _rest(piece: Any) -> Any:
    """The records that the piece itself holds. For a stretch, which has ended early, this raises the reason."""

    def records_start(description: bytes) -> int:
        if description:
            explain(Stretch(*json.loads(description)))
        return _FIRST_RECORD

    start = tf.numpy_function(records_start, [piece[_DESCRIPTION]], tf.int64)
    return piece[tf.ensure_shape(start, []) :]
