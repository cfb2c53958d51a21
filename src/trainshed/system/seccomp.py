"""Seccomp filters that answer chosen system calls in the kernel's place, for this process and its descendants.

The process needs CAP_SYS_ADMIN in its user namespace, or must have given up new privileges.
"""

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
        "execveat": 322,
        "statx": 332,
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
        "execveat": 281,
        "statx": 291,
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
_FIRST_SHARED_NUMBER = 424  # from Linux 5.1 on, a new call has one number on all processors
_RECENT_WITHOUT_PATHS = {"pidfd_send_signal": 424, "pidfd_open": 434, "close_range": 436, "futex_waitv": 449}

# From linux/filter.h and linux/seccomp.h
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06
_CALL_OFFSET = 0
_PROCESSOR_OFFSET = 4
_ALLOW = 0x7FFF0000
_ANSWER = 0x00050000  # plus the number of the error, which may be 0
_SET_MODE_FILTER = 1
_SPEC_ALLOW = 4  # without it, kernels before 5.16 slow the process down against speculative execution


def skip_calls(names: Iterable[str]) -> None:
    """Make these calls succeed without doing anything."""
    _install([(_JUMP_IF_EQUAL, number, _ANSWER) for number in _numbers_of(names)])


def hide_recent_calls() -> None:
    """Make the calls that take paths and are younger than PRoot 5.1 fail as unknown. Libraries then use older ones."""
    unknown = _ANSWER + errno.ENOSYS
    rules = [(_JUMP_IF_EQUAL, number, unknown) for number in _numbers_of(["execveat", "statx"])]
    rules += [(_JUMP_IF_EQUAL, number, _ALLOW) for number in _RECENT_WITHOUT_PATHS.values()]
    _install([*rules, (_JUMP_IF_AT_LEAST, _FIRST_SHARED_NUMBER, unknown)])


def _numbers_of(names: Iterable[str]) -> list[int]:
    """The numbers of those of the calls that this processor has."""
    processor = os.uname().machine
    if processor not in _NUMBERS:
        raise OSError(errno.ENOSYS, f"seccomp: the calls of {processor} are not known")
    return [_NUMBERS[processor][name] for name in names if name in _NUMBERS[processor]]


def _install(rules: Iterable[tuple[int, int, int]]) -> None:
    """Install a filter. A rule is a comparison, a call's number and an action, and the first that holds counts."""
    # Each step is an operation, how many steps to skip if it holds and if it does not, and an operand.
    program = [
        (_LOAD, 0, 0, _PROCESSOR_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, _AUDIT_CODES[os.uname().machine]),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _CALL_OFFSET),
    ]
    for comparison, number, action in rules:
        program += [(comparison, 0, 1, number), (_RETURN, 0, 0, action)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    (seccomp,) = _numbers_of(["seccomp"])
    linux.system_call("seccomp", seccomp, _SET_MODE_FILTER, _SPEC_ALLOW, header)
