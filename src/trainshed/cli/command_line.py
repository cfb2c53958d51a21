"""Taking values out of this process's command line, which every user of the machine can read with `ps`.

The supervisor, the agents and the tuner are forks of the command, so they would show it for as long as a job runs.
"""

import ctypes
import re
import sys
from contextlib import suppress

# All that follows NAME= or an address's scheme: a variable's value, a password, a token in a path or a query.
_VALUE = rb"(=|://)[^\0]+"
# A server that `exec` has started outlives the command that it was started for.
_COMMAND_OF_EXEC = rb"(?s)(\0exec\0)..+"
# Of /proc/PID/stat, as proc(5) numbers them.
_ARG_START_FIELD = 48
_ARG_END_FIELD = 49


def hide_values() -> None:
    """Overwrite each value with a star. `sys.argv` is a copy, and stays as it is."""
    is_exec = sys.argv[1:2] == ["exec"]
    if not (is_exec or any("=" in argument or "://" in argument for argument in sys.argv)):
        return
    with suppress(OSError):  # without /proc, there is no `ps` either
        start, end = _place_on_macos() if sys.platform == "darwin" else _place_on_linux()
        if 0 < start < end:
            pattern = _COMMAND_OF_EXEC if is_exec else _VALUE
            hidden = re.sub(pattern, rb"\1*", ctypes.string_at(start, end - start))
            ctypes.memmove(start, hidden.ljust(end - start, b"\0"), end - start)


def _place_on_linux() -> tuple[int, int]:
    """The addresses at which the arguments start and end."""
    with open("/proc/self/stat", "rb") as file:
        fields_from_third = file.read().rpartition(b")")[2].split()  # the second is a name, which may hold anything
    fields = dict(enumerate(fields_from_third, 3))
    return int(fields[_ARG_START_FIELD]), int(fields[_ARG_END_FIELD])


def _place_on_macos() -> tuple[int, int]:
    """The addresses at which the arguments after the program start and end."""
    system = ctypes.CDLL(None)
    system._NSGetArgc.restype = ctypes.POINTER(ctypes.c_int)
    system._NSGetArgv.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))
    count = system._NSGetArgc()[0]
    addresses = system._NSGetArgv()[0][1:count]
    return addresses[0], addresses[-1] + len(ctypes.string_at(addresses[-1])) + 1
