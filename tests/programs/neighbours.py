"""Two machines on a link with no way out. Run under `unshare --map-root-user`: `neighbours.py COMMAND...`.

The command runs on the first. For each line "KNOCK PORT..." that it prints, the second tries those ports of the first,
and a line "OPEN PORT..." names the ones that answered. The file `knocked` is then made. Other lines are passed on.
"""

import socket
import subprocess
import sys
from pathlib import Path

from trainshed.sandbox.network import make_network
from trainshed.system import linux

OURS = "10.66.0.1"
NEIGHBOUR = "10.66.0.2"


def answers(address, port):
    """Whether something accepts a connection at this port."""
    with socket.socket() as probe:
        probe.settimeout(2)  # a filter drops the packet, where a closed port answers
        return probe.connect_ex((address, port)) == 0


# These listeners stay open for the command to try: one on the other machine, and two on its own.
ours, neighbour, _ = make_network([OURS, NEIGHBOUR])
linux.join_network(neighbour)
index = socket.create_server((NEIGHBOUR, 443))
linux.join_network(ours)
services = [socket.create_server(("127.0.0.1", 9000)), socket.create_server(("", 9001))]
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True) as command:
    linux.join_network(neighbour)
    for line in command.stdout:
        print(line, end="")
        if "KNOCK" in line:
            ports = sorted({int(word) for word in line.partition("KNOCK")[2].split()})
            print("OPEN", *(port for port in ports if answers(OURS, port)))
            Path("knocked").touch()
sys.exit(command.returncode)
