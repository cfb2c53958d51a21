"""The process between the server and a worker. It gives the worker a real /opt/ml/model, and leaves nothing behind it.

Its arguments are the model's folder, the tree to show as /opt/ml or nothing, "isolated" or nothing, and the worker's
command. The worker's variables come on stdin, since they are not meant for this Python.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

from trainshed.runtimes import isolation
from trainshed.sandbox import namespaces
from trainshed.sandbox.leftovers import sweep
from trainshed.system import linux, processes


def main(args: list[str]) -> None:
    processes.reset_signals()
    linux.set_process_name("trainshed-model")
    link, folder, tree, isolated, *command = args
    variables = json.loads(sys.stdin.readline())
    if not tree:
        _run(int(link), command, variables, folder)
    namespaces.unshare_host()
    if isolated:
        _leave_network()

    def inside() -> None:
        linux.die_with_parent()
        namespaces.become_host(os.uname().nodename)
        linux.mount(folder, f"{tree}/model", flags=linux.MS_BIND | linux.MS_REC)
        isolation.replace_guard(variables, Path(tree).parent)
        namespaces.mount_opt_ml(tree)
        _run(int(link), command, variables, variables["SM_MODEL_DIR"])

    child = processes.fork(inside)
    os.close(int(link))
    sys.exit(processes.wait_for(child))


def _leave_network() -> None:
    """Move into a network that has only a loopback of its own. Requests come over an inherited socket."""
    from pyroute2 import IPRoute

    linux.unshare(linux.CLONE_NEWNET)
    with closing(IPRoute()) as routes:
        routes.link("set", index=1, state="up")


def _run(link: int, command: list[str], variables: dict[str, str], folder: str) -> None:
    """Exits as a shell reports the worker's end. A closed stdin ends the worker, whatever it is doing."""
    linux.adopt_orphans()
    worker = subprocess.Popen(
        command,
        env=variables,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=2,
        pass_fds=[link],
        preexec_fn=linux.die_with_parent,  # noqa: PLW1509
    )
    os.close(link)

    def watch_lifeline() -> None:
        os.read(0, 1)
        worker.kill()

    threading.Thread(target=watch_lifeline, daemon=True).start()
    status = worker.wait()
    sweep("", private=True)
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main(sys.argv[1:])
