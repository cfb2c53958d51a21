"""The processes that hold a test cluster's machines up. Each ends with its stdin.

machines.py network ADDRESS...                     prints the descriptors of the namespaces, and last the bridge's
machines.py node [FOLDER=TARGET]... -- COMMAND...  covers each target with a folder, or else with an empty tmpfs
machines.py link NAME up|down
machines.py listen ADDRESS DESCRIPTOR              sends a listening socket through that one
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys

from trainshed.sandbox.keeper import sweep
from trainshed.system import linux

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1
IFF_BROADCAST = 0x2
IFF_MULTICAST = 0x1000


def network(*addresses):
    from trainshed.sandbox.network import make_network  # slow to import, and the other commands do without it

    print(*make_network(addresses), flush=True)
    sys.stdin.read()


def node(*args):
    split = args.index("--")
    covers = [cover.split("=") for cover in args[:split]]
    # All are opened first, since one cover may hide another's folder.
    sources = [f"/proc/self/fd/{os.open(folder, os.O_PATH)}" if folder else None for folder, _ in covers]
    for source, (_, target) in zip(sources, covers, strict=True):
        os.makedirs(target, exist_ok=True)
        if source:
            linux.mount(source, target, flags=linux.MS_BIND | linux.MS_REC)
        else:
            linux.mount("tmpfs", target, "tmpfs")
    linux.adopt_orphans()
    subprocess.Popen(args[split + 1 :], stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the orphans
    sys.stdin.read()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sweep()


def link(name, state):
    flags = IFF_BROADCAST | IFF_MULTICAST
    if state == "up":
        flags |= IFF_UP
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", name.encode(), flags))


def listen(address, descriptor):
    server = socket.create_server((address, 0))
    socket.send_fds(socket.socket(fileno=int(descriptor)), [b"!"], [server.fileno()])


if __name__ == "__main__":
    commands = {"network": network, "node": node, "link": link, "listen": listen}
    commands[sys.argv[1]](*sys.argv[2:])
