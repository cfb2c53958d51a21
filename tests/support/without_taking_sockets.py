"""Run a command that may not take other processes' descriptors, as none may in Docker without SYS_PTRACE."""

import ctypes
import errno
import os
import struct
import sys

from trainshed.system import linux

_PIDFD_GETFD = 438
_SET_SECCOMP = 22
_FILTER_MODE = 2
_STEPS = [
    (0x20, 0, 0, 0),  # load the call's number
    (0x15, 0, 1, _PIDFD_GETFD),  # unless it is that one, skip a step
    (0x06, 0, 0, 0x00050000 + errno.EPERM),  # fail
    (0x06, 0, 0, 0x7FFF0000),  # allow
]

if __name__ == "__main__":
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _STEPS))
    linux.forgo_new_privileges()
    header = struct.pack("HP", len(_STEPS), ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), header) == 0
    os.execvp(sys.argv[1], sys.argv[1:])
