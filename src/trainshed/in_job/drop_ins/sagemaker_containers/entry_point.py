"""The one function of the toolkit's launcher that scripts call."""

import json
import os
import socket


def _wait_hostname_resolution() -> None:
    """Return once the name of each host resolves. Here that is so before any script starts."""
    for host in json.loads(os.environ["SM_HOSTS"]):
        socket.gethostbyname(host)
