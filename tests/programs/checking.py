"""Helpers for the programs in this folder, which run as the ranks of a job.

Importing a framework takes long, so each program holds many checks.
"""

import sys
from contextlib import contextmanager

import numpy as np


def close(actual, expected, tolerance=1e-5):
    """Assert that two arrays are equal within the tolerance."""
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=tolerance, atol=tolerance)


@contextmanager
def raises(*words, kind=Exception):
    """Assert that the block raises an error of this kind, whose message holds all these words."""
    try:
        yield
    except kind as error:
        if not all(word in str(error) for word in words):
            raise
    else:
        raise AssertionError(f"nothing was raised that says {words}")


def run_checks(namespace):
    """Run the functions named `check_*`; with arguments, those whose names hold one of them."""
    wanted = sys.argv[1:] or [""]
    for name, check in list(namespace.items()):
        if name.startswith("check_") and any(word in name for word in wanted):
            check()
            print("PASSED", name)
