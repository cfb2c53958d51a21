"""Trainshed's replacement for Horovod: the same API, built on `trainshed_job.collectives`.

Public names and signatures are Horovod's, so its documentation describes them, and docs/horovod.md lists the
differences. An argument that is accepted and never used is there because scripts pass it.
"""

__version__ = "0.28.1"  # the release whose API this is
