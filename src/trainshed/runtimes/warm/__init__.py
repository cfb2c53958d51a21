"""Standbys: processes that hold a loaded framework, and fork for jobs. Their own code is in `in_job`'s `warm`."""
