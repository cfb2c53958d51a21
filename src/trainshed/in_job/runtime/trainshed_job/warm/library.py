"""Calls of the C library, and of ours from native/warm, which the standby has preloaded."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Sequence

_SET_MODE_FILTER = 1
_FILTER_STEP_BYTES = 8
_CAPABILITY_VERSION = 0x20080522
_CAPABILITY_SETS_BYTES = 24

_process = ctypes.CDLL(None, use_errno=True)


def is_preloaded() -> bool:
    """Whether our library is there. The loader only warns if it cannot preload one."""
    return hasattr(_process, "trainshed_show_as")


def write_read_names_to(descriptor: int) -> None:
    """Have the name of each variable that native code reads written to a file. -1 ends that."""
    ctypes.c_int.in_dll(_process, "trainshed_read_names").value = descriptor


def show_as(command: Sequence[str], variables: dict[str, str]) -> None:
    """Make /proc, and so `ps`, show this command and these variables for this process."""
    words = b"".join(os.fsencode(word) + b"\0" for word in command)
    texts = words + b"".join(os.fsencode(f"{name}={value}") + b"\0" for name, value in variables.items())
    _checked(_process.trainshed_show_as(texts, ctypes.c_size_t(len(words)), ctypes.c_size_t(len(texts))), "prctl")


def skip_destructors() -> None:
    """Have this process end without the destructors of the native libraries that it has loaded so far."""
    _checked(_process.trainshed_skip_destructors(), "on_exit")


def keep_destructors() -> None:
    """Undo `skip_destructors`."""
    ctypes.c_int.in_dll(_process, "trainshed_needs_destructors").value = 1


def join_namespace(descriptor: int) -> None:
    _checked(_process.setns(descriptor, 0), "setns")


def install_filter(call: int, flags: int, program: bytes) -> int:
    """Install a filter of seccomp, whose number as a system call is `call`. Returns the filter's listener."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _FILTER_STEP_BYTES, ctypes.addressof(code))
    return _checked(_process.syscall(*map(ctypes.c_long, (call, _SET_MODE_FILTER, flags)), header), "seccomp")


def drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    _checked(_process.capset(header, bytes(_CAPABILITY_SETS_BYTES)), "capset")


def _checked(result: int, what: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result
