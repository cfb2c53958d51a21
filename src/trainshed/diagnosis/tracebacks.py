"""Reading Python's tracebacks as text.

Text is all there is of an error that another process has passed on, as a DataLoader's worker does, and of one that the
script has printed itself.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_HEADER = "Traceback (most recent call last):"
_FRAME = r'File "(?P<path>[^"\n]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?'
_CHAIN_LINK = r"The above exception was the direct cause of the|During handling of the above exception, another"
_FURTHER_MEMBERS = r"\+-{4,} 2 -{4,}"  # of an exception group
# The last stack of a crashed thread that faulthandler has printed.
_NATIVE_CRASH = r"(?s).*\n(?:Current thread|Stack) [^\n]*\(most recent call first\):\n(.*?)(?:\n\n|\Z)"
_RANK_PREFIX = r"(?m)^\[rank\d+\]: ?"  # PyTorch's
# Lines that Hydra and torchrun add after a script's traceback.
_AFTERWORD = r"Set the environment variable HYDRA_FULL_ERROR|\[rank\d+\]:?\[?[WE]\d{3,4} |\[?[WE]\d{3,4} [\d:.]+ "


class Frame(NamedTuple):
    """One line of code that a traceback names."""

    path: str
    line: int
    function: str | None


def frame_to_blame(traceback: str, is_users: Callable[[Frame], bool]) -> Frame | None:
    """The user's own frame that is nearest to where the error arose.

    That is the last one of the last exception, whose message may hold further frames. But where a library has caught
    an error from the user's code and raised its own, it is in the exception before. In a group, the first counts.
    """
    without_further_members = re.split(_FURTHER_MEMBERS, traceback)[0]
    chain = [list(_frames(part)) for part in re.split(_CHAIN_LINK, without_further_members)]
    blamed = None
    for frames in reversed(chain):
        if not frames:
            continue
        was_caught_by_user = is_users(frames[0])
        if blamed and was_caught_by_user:
            break
        blamed = next(filter(is_users, reversed(frames)), blamed)
        was_raised_by_user = is_users(frames[-1])
        if was_raised_by_user:
            break
    return blamed


def frame_of_native_crash(output: str, is_users: Callable[[Frame], bool]) -> Frame | None:
    """The user's innermost frame in the stack that PYTHONFAULTHANDLER has printed, if it has."""
    stack = re.match(_NATIVE_CRASH, output)
    return next(filter(is_users, _frames(stack[1])), None) if stack else None


def final_traceback(output: str) -> str:
    """The traceback with which the output ends, with those that are chained to it. Empty if it ends otherwise.

    A traceback that other output follows is no cause: the script has printed it, and gone on.
    """
    lines = [line for line in output.splitlines() if line.strip() and not re.match(_AFTERWORD, line)]
    text = re.sub(_RANK_PREFIX, "", "\n".join(lines))
    *earlier, last = text.split(_HEADER)
    if not earlier or len(_unindented_lines(last)) != 1:
        return ""
    chain = [last]
    while len(earlier) > 1 and re.search(_CHAIN_LINK, earlier[-1]):
        chain.insert(0, earlier.pop())
    return "".join(_HEADER + part for part in chain)


def before_last_traceback(output: str) -> str:
    """The output up to its last traceback."""
    return output.rpartition(_HEADER)[0]


def last_exception(traceback: str) -> str:
    """The exception's type and message, from the last traceback in a text. Empty if there is none."""
    _, header, rest = traceback.rpartition(_HEADER)
    return "\n".join(_unindented_lines(rest)) if header else ""


def _unindented_lines(text: str) -> list[str]:
    """What a traceback has besides its frames."""
    return [line for line in text.splitlines() if line[:1].strip()]


def _frames(text: str) -> Iterator[Frame]:
    for match in re.finditer(_FRAME, text):
        yield Frame(match["path"], int(match["line"]), match["function"])
