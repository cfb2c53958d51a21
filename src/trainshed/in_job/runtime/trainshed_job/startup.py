"""Imported whenever an interpreter of a job starts, before the script."""

import os

if os.environ.get("TRAINSHED_HOSTS"):
    from trainshed_job import host_names

    host_names.install(os.environ["TRAINSHED_HOSTS"])
