"""The algorithm's errors and warnings."""

import re
import sys


class UserError(ValueError):
    """The job's settings or data are at fault. The message names the cause, so no traceback is shown."""


def warn(text: str) -> None:
    """Write a warning to the job's log."""
    print(f"Warning: {text}", file=sys.stderr, flush=True)


def cause_of(error: Exception) -> str:
    """The message of an error of XGBoost's, on one line, without the time and the stack trace of its C++ code."""
    text = str(error).partition("Stack trace")[0]
    return " ".join(re.sub(r"^\[[0-9:]+\] \S+:[0-9]+: ", "", text).split())
