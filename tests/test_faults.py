"""The fault campaign in short: each fault once, on one of the engines that can meet it."""

import subprocess
import sys

import pytest

from support import cluster, s3
from support.shed import REPOSITORY, long


@pytest.mark.timeout(600)
@pytest.mark.parametrize("trials", ["0 3 4 6 7 9 10", long("1 2 5 8 11")], ids=["each fault", "on the other engine"])
def test_every_job_ends_in_a_true_state_and_loses_nothing(trials):
    if reason := cluster.obstacle():
        pytest.skip(reason)
    s3.program()
    command = [sys.executable, REPOSITORY / "benchmarks/faults.py", "--only", *trials.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("trial ") == len(trials.split())
