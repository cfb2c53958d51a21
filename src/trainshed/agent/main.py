"""An agent is two processes. The keeper makes the namespaces and outlives the worker, which does the rest.

With namespaces, the worker is the host's PID 1, and the kernel ends every process of the host with it.
Without them, each of the two adopts orphans and sweeps up, so that either may be killed.
"""

import time

from trainshed.agent.link import Link
from trainshed.agent.linked_inputs import copy_linked_inputs
from trainshed.agent.pmi import remove_shared_memory
from trainshed.agent.preparation import Prepared, prepare
from trainshed.agent.workload import Workload
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.events import Failed, Finished, Ready, Start
from trainshed.core.failure import from_error
from trainshed.core.plan import HostPlan
from trainshed.sandbox import namespaces, temporary
from trainshed.sandbox.leftovers import sweep
from trainshed.system import linux, processes


def main(_: list[str]) -> None:
    processes.reset_signals()
    link = Link()
    if (plan := link.receive_plan()) is None:
        return
    linux.set_process_name("trainshed-keep")
    linux.adopt_orphans()
    try:
        if plan.host.private:
            namespaces.unshare_host()
    except OSError as error:
        cause = TrainshedError(f"Cannot make the host's namespaces: {explain(error)}")
        link.send(Failed(from_error(cause, time.time(), host=plan.host.name)))
        return
    processes.wait_for(processes.fork(lambda: _work(plan, link)))
    sweep(plan.host.folder, private=False)
    temporary.remove_link(plan.host)
    if any(process.uses_mpi for process in plan.processes):
        remove_shared_memory(plan)


def _work(plan: HostPlan, link: Link) -> None:
    linux.set_process_name("trainshed-agent")
    linux.adopt_orphans()
    cut_short = True
    has_started = False
    try:
        with link.exit_on_any_command():
            prepared = prepare(plan, link)
        link.send(Ready(prepared.cached_environment, prepared.listings, prepared.packages))
        has_started = link.receive() == Start()
        if has_started:
            cut_short = Workload(plan, prepared, link).run()
            _check_channels(prepared, link, cut_short=cut_short)
    except Exception as error:
        link.send(Failed(from_error(error, time.time(), host=plan.host.name)))
    sweep(plan.host.folder, private=plan.host.private)
    if has_started:
        copy_linked_inputs(plan)
    link.send(Finished(cut_short))


def _check_channels(prepared: Prepared, link: Link, *, cut_short: bool) -> None:
    """Raise if a channel's data was lost under the script. A host that is being stopped only warns of it."""
    for watch in prepared.watches:
        try:
            watch.check(link.warn)
        except TrainshedError as error:
            if not cut_short:
                raise
            link.warn(str(error))
