"""Stopping other processes at calls such as `bind` and `connect`, and answering for them, with seccomp's notifications.

This needs Linux 5.7, and neither privileges nor namespaces. Unlike a preloaded library, it also covers static programs.
"""

import ctypes
import errno
import fcntl
import os
import re
import socket
import struct
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trainshed.system import linux


class _Processor(Struct, frozen=True):
    """The numbers that differ between kinds of processor."""

    audit_code: int
    seccomp: int
    calls: dict[int, str]


class Filter(Struct, frozen=True):
    """All that a process needs to put itself under a filter."""

    system_call: int
    flags: int
    program: bytes


# fmt: off
_X86_64_CALLS = {
    257: "openat", 262: "newfstatat",  # first, since the filter tries them in this order
    49: "bind", 50: "listen", 42: "connect", 41: "socket",
    83: "mkdir", 258: "mkdirat", 82: "rename", 264: "renameat", 316: "renameat2", 86: "link", 265: "linkat",
    2: "open", 4: "stat", 6: "lstat", 332: "statx", 21: "access", 269: "faccessat", 439: "faccessat2",
    87: "unlink", 263: "unlinkat", 84: "rmdir", 88: "symlink", 266: "symlinkat", 89: "readlink", 267: "readlinkat",
    90: "chmod", 268: "fchmodat", 92: "chown", 94: "lchown", 260: "fchownat", 280: "utimensat",
    91: "fchmod", 93: "fchown", 190: "fsetxattr", 199: "fremovexattr",
}
_ARM64_CALLS = {
    56: "openat", 79: "newfstatat",
    200: "bind", 201: "listen", 203: "connect", 198: "socket",
    34: "mkdirat", 38: "renameat", 276: "renameat2", 37: "linkat",
    291: "statx", 48: "faccessat", 439: "faccessat2", 35: "unlinkat", 36: "symlinkat", 78: "readlinkat",
    53: "fchmodat", 54: "fchownat", 88: "utimensat",
    52: "fchmod", 55: "fchown", 7: "fsetxattr", 16: "fremovexattr",
}
# fmt: on
# These are intercepted in every program. The others are so frequent that only static programs' are.
_OF_EVERY_PROGRAM = ("bind", "listen", "connect", "socket", "mkdir", "rename", "link")  # and their variants
_OWN_CALL = 0x74736864  # the unused last argument of a call that the preloaded library makes; see native/library.h
_PROCESSORS = {
    "x86_64": _Processor(0xC000003E, 317, _X86_64_CALLS),
    "aarch64": _Processor(0xC00000B7, 277, _ARM64_CALLS),
}
_OLDEST_LINUX = (5, 7)
_OLDEST_THAT_GIVES = (5, 9)  # a descriptor to a caller
_OLDEST_THAT_DEFERS_SIGNALS = (5, 19)
_STATIC_CODE_END = 1 << 32  # a static program's code lies in the first 4 GiB, where no shared library does
_TRACING_NEEDS_PRIVILEGE = 2  # a value of Yama's ptrace_scope. Above it, nobody may trace
_SYS_PIDFD_OPEN = 434
_SYS_PIDFD_GETFD = 438

# From linux/filter.h and linux/seccomp.h
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_RETURN = 0x06
_CALL_OFFSET = 0
_PROCESSOR_OFFSET = 4
_INSTRUCTION_HIGH_OFFSET = 12  # the upper half of the address from which the call comes
_LAST_ARGUMENT_OFFSET = 56
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_SET_MODE_FILTER = 1
_SPEC_ALLOW = 4  # without it, kernels before 5.16 slow the process down against speculative execution
_NEW_LISTENER = 8
_WAIT_KILLABLE = 32  # without it, a signal makes the caller repeat a call that we have carried out already
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_DESCRIPTOR = 0x40182103
_CONTINUE = 1
_STEP = struct.Struct("HBBI")
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, call, processor, instruction, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_NEW_DESCRIPTOR = struct.Struct("QIIII")  # id, flags, ours, their number, their flags

_ADDRESS_BYTES = {socket.AF_INET: 16, socket.AF_INET6: 24}  # the least that the kernel takes


def obstacle(*, takes_sockets: bool = True) -> str | None:
    """Why calls cannot be intercepted here, or None. `takes_sockets` is for reaching those that the callers make."""
    system = os.uname()
    if sys.platform != "linux" or system.machine not in _PROCESSORS:
        return "that needs Linux on x86-64 or ARM64"
    release = _linux_release()
    if release < _OLDEST_LINUX:
        return "that needs Linux 5.7"
    with suppress(OSError):
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_bytes())
        if scope > _TRACING_NEEDS_PRIVILEGE or (
            scope == _TRACING_NEEDS_PRIVILEGE and not linux.may_trace_any_process()
        ):
            return f"kernel.yama.ptrace_scope is {scope}"
    if not takes_sockets:
        return None if release >= _OLDEST_THAT_GIVES else "that needs Linux 5.9"
    try:
        with socket.socket() as own:
            os.close(_copy_descriptor(os.getpid(), own.fileno()))
    except OSError as error:
        return f"{error.strerror}; a container needs --cap-add SYS_PTRACE"
    return None


def filter_for(names: Collection[str]) -> Filter:
    """The filter that stops a process at those calls."""
    processor = _PROCESSORS[os.uname().machine]
    program = b"".join(_STEP.pack(*step) for step in _filter_program(processor, names))
    flags = _NEW_LISTENER | _SPEC_ALLOW
    if _linux_release() >= _OLDEST_THAT_DEFERS_SIGNALS:
        flags |= _WAIT_KILLABLE
    return Filter(processor.seccomp, flags, program)


def intercept(names: Collection[str] = ("bind", "listen", "connect")) -> int:
    """Stop this thread, and all that it starts from now on, at those calls. Returns the descriptor for `receive`."""
    chosen = filter_for(names)
    code = ctypes.create_string_buffer(chosen.program)
    header = struct.pack("HP", len(chosen.program) // _STEP.size, ctypes.addressof(code))
    arguments = (_SET_MODE_FILTER, chosen.flags, header)
    try:
        return linux.system_call("seccomp", chosen.system_call, *arguments)
    except PermissionError:
        linux.forgo_new_privileges()  # what the kernel asks of a process that has none
        return linux.system_call("seccomp", chosen.system_call, *arguments)


def _linux_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)))


def _filter_program(processor: _Processor, names: Collection[str]) -> list[tuple[int, int, int, int]]:
    """The filter's steps. Each is an operation, how many steps to skip if it holds and if not, and an operand."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    unless_own = [(_LOAD, 0, 0, _LAST_ARGUMENT_OFFSET), (_JUMP_IF_EQUAL, 0, 1, _OWN_CALL), allow, notify]
    if_static = [(_LOAD, 0, 0, _INSTRUCTION_HIGH_OFFSET), (_JUMP_IF_EQUAL, 1, 0, 0), allow, notify]
    program = [(_LOAD, 0, 0, _PROCESSOR_OFFSET), (_JUMP_IF_EQUAL, 1, 0, processor.audit_code), allow]
    program.append((_LOAD, 0, 0, _CALL_OFFSET))
    for number, name in processor.calls.items():
        if name in names:
            verdict = unless_own if name.startswith(_OF_EVERY_PROGRAM) else if_static
            program += [(_JUMP_IF_EQUAL, 0, len(verdict), number), *verdict]
    return [*program, allow]


class Call:
    """A call in which a thread waits until it gets `proceed` or `finish`."""

    def __init__(self, source: int, notification: bytes) -> None:
        self._source = source
        self._id, self.thread, _, self.number, _, instruction, *self.arguments = _NOTIFICATION.unpack(notification)
        self.is_static = instruction < _STATIC_CODE_END  # it comes from a static program
        self.name = _PROCESSORS[os.uname().machine].calls[self.number]
        self.known_socket: int | None = None  # a descriptor of ours for the caller's socket, if we have one already

    def address(self) -> tuple[str, int] | None:
        """The IP address and port given to `bind` or `connect`. None for any other kind of address."""
        _, pointer, length, *_ = self.arguments
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            data = os.pread(memory, min(length, max(_ADDRESS_BYTES.values())), pointer)
        finally:
            os.close(memory)
        family = int.from_bytes(data[:2], sys.byteorder)
        if family not in _ADDRESS_BYTES or len(data) < _ADDRESS_BYTES[socket.AddressFamily(family)]:
            return None
        port = int.from_bytes(data[2:4], "big")  # as in sockaddr_in and sockaddr_in6
        packed = data[4:8] if family == socket.AF_INET else data[8:24]
        return socket.inet_ntop(family, packed), port

    def open_socket(self) -> socket.socket:
        """The caller's own socket, through a new descriptor."""
        if self.known_socket is not None:
            return socket.socket(fileno=os.dup(self.known_socket))
        status = Path(f"/proc/{self.thread}/status").read_bytes()
        process = int(status.partition(b"\nTgid:")[2].split()[0])
        descriptor = _copy_descriptor(process, ctypes.c_int(self.arguments[0]).value)
        try:
            return socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise

    def proceed(self) -> None:
        """Let the kernel carry the call out as it was made."""
        self._respond(0, _CONTINUE)

    def finish(self, error_number: int, value: int = 0) -> None:
        """End the call with this error, or if that is 0, with success and this value."""
        self._respond(-error_number, 0, value)

    def give(self, descriptor: int, flags: int) -> None:
        """End the call with a copy of one of our descriptors as its result. `flags` may be O_CLOEXEC."""
        request = bytearray(_NEW_DESCRIPTOR.pack(self._id, 0, descriptor, 0, flags))
        self._respond(0, 0, fcntl.ioctl(self._source, _ADD_DESCRIPTOR, request))

    def _respond(self, error: int, flags: int, value: int = 0) -> None:
        with suppress(FileNotFoundError):  # the caller was killed or interrupted meanwhile
            fcntl.ioctl(self._source, _SEND, _RESPONSE.pack(self._id, value, error, flags))


def receive(source: int) -> Call | None:
    """Take a call from a source that is readable. None if the caller has gone meanwhile."""
    notification = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(source, _RECEIVE, notification)
    except OSError as error:
        if error.errno not in (errno.EINTR, errno.ENOENT):
            raise
        return None
    return Call(source, bytes(notification))


def _copy_descriptor(process: int, descriptor: int) -> int:
    """A descriptor of our own for a file that another process has open."""
    handle = linux.system_call("pidfd_open", _SYS_PIDFD_OPEN, process, 0)
    try:
        return linux.system_call("pidfd_getfd", _SYS_PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)
