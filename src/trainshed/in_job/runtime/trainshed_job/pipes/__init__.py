"""The records of a Pipe channel as plain Python iterators."""

from trainshed_job.pipes.channel import PipeChannel, PipeChannelError
from trainshed_job.pipes.framing import RecordError, read_records

__all__ = ["PipeChannel", "PipeChannelError", "RecordError", "read_records"]
