"""The fault campaign in short: each fault once, on each engine that can meet it."""

import subprocess
import sys

import pytest

from support import cluster, s3
from support.shed import REPOSITORY


@pytest.mark.timeout(600)
def test_every_job_ends_in_a_true_state_and_loses_nothing():
    if reason := cluster.obstacle():
        pytest.skip(reason)
    s3.program()
    command = [sys.executable, REPOSITORY / "benchmarks/faults.py", "--trials", "12"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("trial ") == 12
