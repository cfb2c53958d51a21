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


def is_open_to(channel: PipeChannel) -> bool:
    is_plain = channel.record_format == "TFRecord" and not channel.max_corrupted_records_to_skip
    return is_plain and channel.lists_files and hasattr(tf.raw_ops, "TFRecordDatasetV2")


def records_of(channel: PipeChannel) -> Any:
    def next_epoch() -> Iterator[list[bytes]]:
        """Each is a path, an offset, a count and a description; then any records that Python has read itself."""
        for piece in stretches(*channel.files()):
            if isinstance(piece, Stretch):
                yield [os.fsencode(piece.path), b"%d" % piece.offset, b"%d" % piece.records, json.dumps(piece).encode()]
            elif isinstance(piece, str):
                yield [os.fsencode(piece), b"0", b"-1", b""]
            else:
                yield [os.devnull.encode(), b"0", b"%d" % len(piece), b"", *piece]

    return blocks_from(next_epoch).flat_map(_records)


@_no_autograph
def _records(piece: Any) -> Any:
    offset, count = (tf.strings.to_number(piece[index], tf.int64) for index in (1, 2))
    reader = tf.raw_ops.TFRecordDatasetV2(
        filenames=piece[:1], compression_type="", buffer_size=_BUFFER_BYTES, byte_offsets=[offset]
    )
    native = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string))
    guarded = native.ignore_errors().concatenate(tf.data.Dataset.from_tensors(piece).map(_rest).unbatch()).take(count)
    return tf.cond(count < 0, lambda: native, lambda: guarded)


@_no_autograph
def _rest(piece: Any) -> Any:
    def records_start(description: bytes) -> int:
        return explain(Stretch(*json.loads(description))) if description else 4

    return piece[tf.ensure_shape(tf.numpy_function(records_start, [piece[3]], tf.int64), []) :]
