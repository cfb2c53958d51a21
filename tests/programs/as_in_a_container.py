"""Run a command that may not take other processes' descriptors nor manage the network, as under Docker's defaults."""

import ctypes
import errno
import os
import struct
import sys

from trainshed.system import linux

PIDFD_GETFD, PR_SET_SECCOMP, FILTER = 438, 22, 2
PR_CAPBSET_DROP, CAP_NET_ADMIN, CAP_NET_RAW = 24, 12, 13
LOAD, JUMP_IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000

steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, PIDFD_GETFD), (RETURN, 0, 0, FAIL | errno.EPERM), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
for capability in (CAP_NET_ADMIN, CAP_NET_RAW):
    assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability) == 0
linux.forgo_new_privileges()
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, FILTER, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
