"""Horovod's names for errors."""

from trainshed_job.collectives.errors import CollectiveError

HorovodInternalError = CollectiveError
