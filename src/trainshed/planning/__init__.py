"""Turning a job and its hosts into one plan for each host. No I/O."""
