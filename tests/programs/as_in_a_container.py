"""Run a command that may not take other processes' descriptors nor manage the network, as under Docker's defaults."""

import ctypes
import errno
import os
import struct
import sys

from trainshed.system import linux

PIDFD_GETFD = 438  # the system call's number
PR_SET_SECCOMP = 22
SECCOMP_MODE_FILTER = 2
PR_CAPBSET_DROP = 24
CAP_NET_ADMIN = 12
CAP_NET_RAW = 13
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06  # BPF's instructions
FAIL, ALLOW = 0x50000, 0x7FFF0000  # seccomp's verdicts

# A seccomp filter that refuses this one system call.
steps = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, PIDFD_GETFD),
    (RETURN, 0, 0, FAIL | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
for capability in (CAP_NET_ADMIN, CAP_NET_RAW):
    assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability) == 0
linux.forgo_new_privileges()
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
