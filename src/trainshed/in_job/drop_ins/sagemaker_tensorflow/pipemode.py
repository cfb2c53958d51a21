"""`PipeModeDataset`. Python reads and verifies a block of records while TensorFlow hands out the one before."""

from __future__ import annotations

import time
from typing import Any, Iterator

import tensorflow as tf

from sagemaker_tensorflow.feeding import records_from
from trainshed_job.pipes import PipeChannel, PipeChannelError, framing
from trainshed_job.pipes.blocks import Block, byte_count


class PipeModeDatasetException(Exception):
    """The channel cannot be read as asked."""


class PipeModeDataset(tf.compat.v1.data.Dataset):
    """The records of a Pipe channel, as scalar strings. Every new iterator reads the next epoch."""

    def __init__(
        self,
        channel: str,
        record_format: str = "RecordIO",
        state_dir: str = "/opt/ml/pipe_state",
        pipe_dir: str = "/opt/ml/input/data",
        config_dir: str = "/opt/ml/input/config",
        benchmark: bool = False,
        benchmark_records_interval: int = 0,
        max_corrupted_records_to_skip: int = 0,
    ) -> None:
        try:
            source = PipeChannel(
                channel,
                record_format,
                max_corrupted_records_to_skip=max_corrupted_records_to_skip,
                state_dir=state_dir,
                pipe_dir=pipe_dir,
                config_dir=config_dir,
            )
        except PipeChannelError as error:
            if record_format not in framing.PARSERS:  # AWS's reader raises TensorFlow's error for this alone
                raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
            raise PipeModeDatasetException(str(error)) from None
        self.channel = channel
        self.record_format = record_format
        self.state_dir = source.state_dir
        self.pipe_dir = source.pipe_dir
        self.benchmark = benchmark
        self.benchmark_records_interval = benchmark_records_interval
        self.max_corrupted_records_to_skip = max_corrupted_records_to_skip
        self.input_data_config = source.input_data_config

        def next_epoch() -> Iterator[Block]:
            if benchmark or benchmark_records_interval:
                return _timed(source.blocks(), channel, benchmark_records_interval, at_end=benchmark)
            return source.blocks()

        self._records = records_from(next_epoch)
        super().__init__()

    @property
    def element_spec(self) -> Any:
        return tf.TensorSpec([], tf.string)

    def _as_variant_tensor(self) -> Any:
        return self._records._variant_tensor

    def _inputs(self) -> list[Any]:
        return [self._records]


def _timed(blocks: Iterator[Block], channel: str, interval: int, *, at_end: bool) -> Iterator[Block]:
    """Pass the blocks on, and print the rate of reading after every `interval` records, and perhaps at the end."""
    began = time.monotonic()
    records = 0
    size = 0

    def report() -> None:
        rate = size / (time.monotonic() - began) / 1e6
        print(f"PipeModeDataset {channel}: {records} records, {size} bytes, {rate:.1f} MB/s")

    try:
        for block in blocks:
            records_before = records
            records += len(block)
            size += byte_count(block)
            if interval and records // interval > records_before // interval:
                report()
            yield block
    finally:
        if at_end:
            report()
