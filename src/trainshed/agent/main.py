"""The agent's life: receive the plan, prepare the host inside its sandbox, run the processes, and clear up."""

import os
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.agent.link import Link
from trainshed.agent.linked_inputs import copy_linked_inputs
from trainshed.agent.own_system import tell_of_changes
from trainshed.agent.pmi import remove_shared_memory
from trainshed.agent.preparation import Prepared, prepare
from trainshed.agent.workload import Workload
from trainshed.core.errors import TrainshedError
from trainshed.core.events import Failed, Finished, Ready, Start
from trainshed.core.failure import from_error
from trainshed.core.plan import HostPlan
from trainshed.sandbox import keeper, plain_paths, temporary
from trainshed.sandbox.api import Sandbox
from trainshed.sandbox.registry import sandbox_of
from trainshed.system import linux, nvidia_driver, processes
from trainshed.system.paths import CONSOLE_VARIABLE

if TYPE_CHECKING:
    from socket import socket

    from trainshed.agent.memory_limit import MemoryLimit


def main(_: list[str]) -> None:
    """Be the keeper of one host's sandbox."""
    processes.reset_signals()
    link = Link()
    plan = link.receive_plan()
    if plan is None:
        return
    linux.set_process_name("trainshed-keep")
    if plan.environment.image and not plan.host.sandbox.has_namespaces:
        # No other sandbox reaches into an image, so the agent must rely on nothing that one gives.
        plan = replace(plan, host=replace(plan.host, sandbox=plain_paths.FEATURES))
    if plan.host.gpus:
        nvidia_driver.load_unified_memory()
    sandbox = sandbox_of(plan.host.sandbox)
    limit = _memory_limit(plan)
    try:
        keeper.keep(sandbox, lambda: _run_host(plan, sandbox, link, limit), plan.host.folder)
    except TrainshedError as error:
        link.send(Failed(from_error(error, time.time(), host=plan.host.name)))
        return
    finally:
        if limit:
            limit.close()  # in case the agent was killed
    temporary.remove_link(plan.host)
    if any(process.uses_mpi for process in plan.processes):
        remove_shared_memory(plan)


def _memory_limit(plan: HostPlan) -> "MemoryLimit | None":
    if plan.memory is None:
        return None
    from trainshed.agent.memory_limit import limit_of  # other jobs do not pay for it

    return limit_of(plan.memory)


def _run_host(plan: HostPlan, sandbox: Sandbox, link: Link, limit: "MemoryLimit | None") -> None:
    """Do all that happens inside the sandbox, whose first process this is."""
    linux.set_process_name("trainshed-agent")
    cut_short = True
    started: Prepared | None = None
    try:
        with link.exit_on_any_command():
            consoles = _connect_to_console(plan)
            sandbox.enter(plan.host.name)
            prepared = prepare(plan, sandbox, link)
            ready = Ready(prepared.runtime.cached_folder, prepared.listings, prepared.packages)
            if plan.standbys:
                from trainshed.agent.warm_start import start_warm  # other jobs do not pay for it

                warm = start_warm(plan, plan.standbys, prepared, limit)
                prepared = replace(prepared, warm=warm.processes)
                ready = replace(ready, start=warm.start, keep=warm.keep)
        link.send(ready)
        if link.receive() == Start():
            started = prepared
            cut_short = Workload(plan, prepared, link, consoles, limit).run()
            _check_channels(prepared, link, cut_short=cut_short)
    except Exception as error:
        link.send(Failed(from_error(error, time.time(), host=plan.host.name)))
    keeper.sweep(plan.host.folder)
    if limit:
        limit.close()
    if started and plan.environment.image:
        from trainshed.agent import image_host  # other jobs do not pay for it

        image_host.finish(plan, started.runtime, link)
    elif started:
        copy_linked_inputs(plan)
        tell_of_changes(plan, link)
    link.send(Finished(cut_short))


def _connect_to_console(plan: HostPlan) -> "dict[int, socket]":
    """Each rank's connection to the user's console, if the job is interactive."""
    address = os.environ.pop(CONSOLE_VARIABLE, None)  # a job that the script submits must not inherit it
    if not address:
        return {}
    from trainshed.agent.terminal import connect_to_console  # few jobs are

    return connect_to_console(address, plan)


def _check_channels(prepared: Prepared, link: Link, *, cut_short: bool) -> None:
    """Raise if a channel's data was lost under the script. A host that is being stopped only warns of it."""
    for watch in prepared.watches:
        try:
            watch.check(link)
        except TrainshedError as error:
            if not cut_short:
                raise
            link.warn(str(error))
