"""Trainshed's stand-in for Horovod: its API, as thin faces on `trainshed_job.collectives`."""

__version__ = "0.28.1"  # the release whose API this is
