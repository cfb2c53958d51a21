"""A container's ports: its own and its endpoint's alone, and otherwise as it would expect them."""

import socket
import subprocess
import sys

import pytest

from trainshed.sandbox import socket_calls
from trainshed.sandbox.private_ports import PrivatePorts

from support import without_taking_sockets

# Its argument is a port that the machine has, with a listener.
CONTAINER = """
import errno, os, socket, sys
taken = int(sys.argv[1])

def error_of(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port))

def meet(server, address):
    with socket.create_connection(address) as client, server.accept()[0] as accepted:
        client.sendall(b"hi")
        assert accepted.recv(2) == b"hi"
        accepted.close()
        assert client.recv(1) == b""

assert error_of(taken) == 0
assert error_of(8080) == errno.ECONNREFUSED
with socket.create_server(("", taken)) as own:
    meet(own, ("localhost", taken))
    meet(own, own.getsockname())
    with socket.socket() as second:
        try:
            second.bind(("", taken))
        except OSError as error:
            assert error.errno == errno.EADDRINUSE
            second.bind(("", 81))
        assert second.getsockname()[0] == own.getsockname()[0]
        assert second.getsockname() != own.getsockname()
assert error_of(taken) == errno.ECONNREFUSED

shared = [socket.create_server(("", 9000), reuse_port=True) for _ in range(2)]
assert shared[0].getsockname() == shared[1].getsockname()
with socket.create_server(("", 0)) as any_port:
    assert any_port.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\\0"
with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as flagged:
    assert not os.get_blocking(flagged.fileno()) and not flagged.get_inheritable()

has_ipv6 = socket.has_dualstack_ipv6()
family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
server = socket.create_server(("", 8080), family=family, dualstack_ipv6=has_ipv6)
print(flush=True)
server.accept()[0].sendall(b"served")
"""
ENDPOINT = """
import socket, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from trainshed.sandbox import ports
from trainshed.sandbox.private_ports import PrivatePorts

def start():
    assert ports.hand_calls_to(private) is None
    return subprocess.Popen([sys.executable, "-c", *sys.argv[1:]], stdout=subprocess.PIPE)

private = PrivatePorts([8080])
container = ThreadPoolExecutor().submit(start).result()
try:
    assert container.stdout.readline()
    ours, place = private.socket_for(8080)
    with socket.socket() as stranger:
        stranger.settimeout(0.2)
        assert stranger.connect_ex(place) != 0
    ours.connect(place)
    print(ours.recv(10).decode())
finally:
    container.kill()
"""


@pytest.mark.parametrize("prefix", [[], [without_taking_sockets.__file__, sys.executable]], ids=["taken", "made"])
def test_a_containers_ports_are_its_own_and_let_in_only_its_endpoint(prefix):
    if socket_calls.obstacle(takes_sockets=False) or not PrivatePorts([]).keeps_other_users_out:
        pytest.skip("needs seccomp's notifications and TCP's signatures")
    with socket.create_server(("127.0.0.1", 0)) as machines:
        command = [sys.executable, *prefix, "-c", ENDPOINT, CONTAINER, str(machines.getsockname()[1])]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("served\n", "")
