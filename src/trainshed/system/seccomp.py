"""A seccomp filter that makes chosen system calls succeed without doing anything."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable

from trainshed.system import linux

_AUDIT_CODES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS = {
    "x86_64": {
        "seccomp": 317,
        "chown": 92,
        "fchown": 93,
        "lchown": 94,
        "fchownat": 260,
        "setuid": 105,
        "setgid": 106,
        "setreuid": 113,
        "setregid": 114,
        "setgroups": 116,
        "setresuid": 117,
        "setresgid": 119,
        "setfsuid": 122,
        "setfsgid": 123,
    },
    "aarch64": {
        "seccomp": 277,
        "fchownat": 54,
        "fchown": 55,
        "setregid": 143,
        "setgid": 144,
        "setreuid": 145,
        "setuid": 146,
        "setresuid": 147,
        "setresgid": 149,
        "setfsuid": 151,
        "setfsgid": 152,
        "setgroups": 159,
    },
}

# From linux/filter.h and linux/seccomp.h
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_RETURN = 0x06
_CALL_OFFSET = 0
_PROCESSOR_OFFSET = 4
_ALLOW = 0x7FFF0000
_FAIL_WITH_NO_ERROR = 0x00050000
_SET_MODE_FILTER = 1
_SPEC_ALLOW = 4  # without it, kernels before 5.16 slow the process down against speculative execution


def skip_calls(names: Iterable[str]) -> None:
    """Make these calls return 0 in this process and its descendants. It needs CAP_SYS_ADMIN in its user namespace."""
    processor = os.uname().machine
    if processor not in _NUMBERS:
        raise OSError(errno.ENOSYS, f"seccomp: the calls of {processor} are not known")
    known = _NUMBERS[processor]
    numbers = [known[name] for name in names if name in known]
    count = len(numbers)
    # Each step is an operation, how many steps to skip if it holds and if it does not, and an operand.
    program = [
        (_LOAD, 0, 0, _PROCESSOR_OFFSET),
        (_JUMP_IF_EQUAL, 0, count + 1, _AUDIT_CODES[processor]),
        (_LOAD, 0, 0, _CALL_OFFSET),
        *((_JUMP_IF_EQUAL, count - index, 0, number) for index, number in enumerate(numbers)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _FAIL_WITH_NO_ERROR),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    linux.system_call("seccomp", known["seccomp"], _SET_MODE_FILTER, _SPEC_ALLOW, header)
