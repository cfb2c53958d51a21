"""The processes between the server and a worker. They put the worker in a sandbox, and leave nothing behind it.

A `Launch` comes as one line on stdin, since its variables are not meant for this Python, nor for `ps`.
From then on stdin is the lifeline: when it closes, the worker is ended, whatever it is doing.
"""

import os
import sys
import threading
from typing import NoReturn

from msgspec import Struct

from trainshed.core import wire
from trainshed.core.plan import SandboxFeatures
from trainshed.core.sagemaker import OPT_ML
from trainshed.runtimes.api import RunningProcess
from trainshed.runtimes.registry import AnyRuntime
from trainshed.sandbox import keeper
from trainshed.sandbox.api import Sandbox
from trainshed.sandbox.registry import sandbox_of
from trainshed.system import linux, processes

SHELL_SIGNALS = 128  # a launcher exits as a shell would, with this added to the signal that ended the worker

_LIFELINE = 0
_STDERR = 2


class Launch(Struct, frozen=True):
    """All that it takes to start one worker."""

    sandbox: SandboxFeatures
    runtime: AnyRuntime
    argv: list[str]
    variables: dict[str, str]  # without the runtime's own
    import_path: list[str]
    model_folder: str
    tree: str  # shown as /opt/ml, with the model's folder inside, if the sandbox can
    link: int  # an inherited socket, over which the worker gets its requests
    is_isolated: bool  # whether the worker has no network


def model_dir(sandbox: SandboxFeatures, model_folder: str) -> str:
    """Where a worker sees the model's folder."""
    return f"{OPT_ML}/model" if sandbox.has_opt_ml else model_folder


def main() -> None:
    """Be the keeper of one worker's sandbox."""
    processes.reset_signals()
    linux.set_process_name("trainshed-model")
    launch = wire.decode(sys.stdin.readline(), Launch)
    sandbox = sandbox_of(launch.sandbox)
    _exit_as_a_shell(keeper.keep(sandbox, lambda: _run_worker(launch, sandbox)))


def _run_worker(launch: Launch, sandbox: Sandbox) -> NoReturn:
    """Do all that happens inside the sandbox, whose first process this is."""
    linux.die_with_parent()  # the server knows only the keeper, and takes its end for the worker's
    sandbox.enter(os.uname().nodename)
    if launch.is_isolated:
        from trainshed.sandbox import network  # pyroute2 is slow to import, and exists only on Linux

        network.disconnect()
    runtime = launch.runtime.enter()
    variables = runtime.variables(launch.variables, launch.import_path)
    variables |= sandbox.show_tree(launch.tree, {"model": launch.model_folder}, {})
    variables = sandbox.activate(variables)
    os.chdir(sandbox.on_disk(model_dir(launch.sandbox, launch.model_folder)))

    worker = runtime.start(launch.argv, variables, _STDERR, keep=[launch.link])
    os.close(launch.link)
    threading.Thread(target=_kill_when_lifeline_closes, args=[worker], daemon=True).start()
    status = worker.wait()
    keeper.sweep()
    _exit_as_a_shell(status)


def _kill_when_lifeline_closes(worker: RunningProcess) -> None:
    os.read(_LIFELINE, 1)
    worker.kill()


def _exit_as_a_shell(status: int) -> NoReturn:
    os._exit(status if status >= 0 else SHELL_SIGNALS - status)


if __name__ == "__main__":
    main()
