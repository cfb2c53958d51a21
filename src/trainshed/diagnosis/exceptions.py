"""What a failed process's exception says, and where in the user's code it arose."""

import re

from trainshed.core.failure import Crash, SourceLine
from trainshed.core.text import as_shown, without_escapes
from trainshed.diagnosis import tracebacks
from trainshed.diagnosis.user_code import UserCode

_MAX_LINE_LENGTH = 400

# What TensorFlow says of its own workings before it comes to the cause.
_TENSORFLOW_PREAMBLE = (
    r"\{\{function_node \S+\}\} |Error in user-defined function passed to .*? iterator: Iterator::\S+ "
)

# How PyTorch begins an exception whose message is another's traceback.
_PASSED_ON = r"\S+: (?:Caught \w+ in (?P<worker>.+)\.\n|\s*-- Process (?P<number>\d+) terminated with the following)"
# How Keras wraps what a layer has raised.
_IN_A_KERAS_LAYER = (
    r"(?s)(?P<type>\S+: )Exception encountered when calling (?P<layer>[^\n]+)\.\n\s*"
    r"(?P<cause>.+?)\n\n(?:Arguments|Call arguments) received"
)
# Exceptions that say no more than that a child process has failed.
_CHILD_HAS_FAILED = r"subprocess\.CalledProcessError|torch\.distributed\.\S*ChildFailedError"


def source_of(traceback: str | None, output: str, own_words: str, code: UserCode) -> SourceLine | None:
    """The user's line that is to blame, by the traceback of an uncaught exception.

    Without one, it is by a traceback that ends the output, or that the script has written to its failure file.
    """
    output = without_escapes(output)
    if traceback:
        frame = tracebacks.frame_to_blame(without_escapes(traceback), code.holds)
    else:
        frame = (
            tracebacks.frame_to_blame(tracebacks.final_traceback(output), code.holds)
            or tracebacks.frame_to_blame(own_words, code.holds)
            or tracebacks.frame_of_native_crash(output, code.holds)
        )
    return code.source_line(frame) if frame else None


def child_traceback(crash: Crash, output: str) -> str:
    """The traceback of the child process whose failure this crash only reports. Empty for any other crash."""
    if not re.match(_CHILD_HAS_FAILED, crash.exception):
        return ""
    return tracebacks.final_traceback(tracebacks.before_last_traceback(without_escapes(output)))


def last_words(output: str) -> str:
    """The exception of a traceback that ends the output, or else its last line."""
    exception = tracebacks.last_exception(tracebacks.final_traceback(without_escapes(output)))
    lines = visible_lines(exception or output)
    return lines[-1].strip() if lines else ""


def gist(exception: str) -> str:
    """An exception in one line. For one that only passes on that of a worker or a layer, it is that one."""
    passed_on = re.match(_PASSED_ON, exception)
    original = tracebacks.last_exception(exception)
    if passed_on and original:
        return f"{_first_words(original)} (in {passed_on['worker'] or 'process ' + passed_on['number']})"
    in_layer = re.match(_IN_A_KERAS_LAYER, exception)
    if in_layer:
        return f"{_first_words(in_layer['type'] + in_layer['cause'])} (in {in_layer['layer']})"
    return _first_words(exception)


def _first_words(exception: str) -> str:
    """An exception's first line, and one more where that only announces the rest, as TensorFlow's do."""
    lines = visible_lines(re.sub(_TENSORFLOW_PREAMBLE, "", exception))
    first, *rest = (line.strip() for line in lines)
    details = [line for line in rest if not line.startswith("[[")]  # TensorFlow names its graph's nodes so
    if not (first.endswith(":") and details):
        return first
    # After a bare "ValueError:" the message begins. After an announcement, the cause comes last.
    is_only_the_type = " " not in first
    return f"{first} {details[0] if is_only_the_type else details[-1]}"


def visible_lines(output: str) -> list[str]:
    """The lines that a terminal would show, cut short, without control characters and without the blank ones."""
    lines = []
    for printed in output.split("\n"):
        shown = as_shown(printed.rstrip()).rstrip()
        line = re.sub(r"[\x00-\x08\x0b-\x1f]", "", shown[:_MAX_LINE_LENGTH])
        if line.strip():
            lines.append(line)
    return lines
