"""Everything that happens on a host before its processes start."""

import codecs
import os
import shutil
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from trainshed.agent.link import Link
from trainshed.agent.listeners import confine_listeners
from trainshed.agent.own_system import protect_system
from trainshed.agent.own_tmp import give_own_tmp
from trainshed.agent.variables import own_variables, process_variables
from trainshed.channels.gauge import Gauge
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.events import Failed, Output, Progress
from trainshed.core.failure import from_error
from trainshed.core.plan import EntryKind, HostPlan, Process
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.status import Phase
from trainshed.runtimes.api import Runtime, Workspace
from trainshed.runtimes.registry import prepare_runtime
from trainshed.sandbox.api import Sandbox
from trainshed.system import linux, paths
from trainshed.system.files import copy_file

if TYPE_CHECKING:
    from trainshed.agent.warm_process import WarmProcess
    from trainshed.channels.changes import Watch
    from trainshed.channels.delivery import Delivery

_LONGEST_FIRST_LINE = 1024


class Prepared(Struct, frozen=True):
    """A host that is ready to start its processes."""

    runtime: Runtime
    variables: dict[str, str]  # of all its processes
    processes: list[Process]  # the plan's, with an image's entry point where that runs
    listings: dict[str, str]  # for each sharded channel, the fingerprint on which all hosts must agree
    packages: list[str]  # the runtime's versions, if the host has chosen its own Python
    gauge: Gauge
    watches: "list[Watch]"  # over the user's files that channels show with no copy
    warm: "dict[int, WarmProcess]" = {}  # by rank, those that wait at the import of their framework

    def variables_of(self, process: Process, plan: HostPlan) -> dict[str, str]:
        """All variables of one process, whether it starts warm or cold."""
        return self.variables | process.env | own_variables(plan, process)


def prepare(plan: HostPlan, sandbox: Sandbox, link: Link) -> Prepared:
    """Put the tree, the runtime and the channels in place. The caller has entered the sandbox."""
    host = plan.host
    _lay_out_tree(plan)
    runtime = _prepare_runtime(plan, link)
    gauge = Gauge()
    deliveries = _deliver_channels(plan, link, gauge)

    if plan.environment.image:
        from trainshed.agent import image_host  # other jobs do not pay for it

        runtime, variables, processes = image_host.set_up(plan, sandbox, runtime)
        code = f"{OPT_ML}/code"
    else:
        variables = _show_host(plan, sandbox, runtime)
        processes = plan.processes
        code = sandbox.on_disk(f"{host.root}/code")
    watches = [_watch(name, each.live_sources, plan) for name, each in deliveries.items() if each.live_sources]

    packages = runtime.versions().lines() if plan.environment.is_open else []
    _install_projects(runtime, variables, code, host.name, link)
    if plan.environment.image and host.gpus:
        from trainshed.agent import image_gpus  # other jobs do not pay for it

        image_gpus.check(runtime, variables)
    _mark_start(plan)
    if host.network is not None:
        linux.join_network(host.network)  # last, because all before it may need the machine's network
    variables |= confine_listeners(plan, link)
    listings = {name: delivery.fingerprint for name, delivery in deliveries.items() if delivery.fingerprint}
    return Prepared(runtime, variables, processes, listings, packages, gauge, watches)


def _show_host(plan: HostPlan, sandbox: Sandbox, runtime: Runtime) -> dict[str, str]:
    """Have the sandbox show /opt/ml and /tmp, and go to the working folder. Returns the processes' variables."""
    variables = process_variables(plan, runtime)
    variables |= protect_system(plan)
    variables |= sandbox.show_tree(plan.host.tree, {}, plan.addresses)
    variables |= give_own_tmp(plan, sandbox, runtime, variables)
    if plan.tree.mounts:
        from trainshed.agent.local_paths import make_mounts  # few jobs name such paths

        make_mounts(plan, runtime)
    if plan.tree.starts_at_root and plan.host.sandbox.has_opt_ml:
        from trainshed.agent.local_paths import make_own_parent  # training jobs do without

        variables["PWD"] = make_own_parent(plan)
    variables = sandbox.activate(variables)
    os.chdir(sandbox.on_disk(variables["PWD"]))
    return variables


def _lay_out_tree(plan: HostPlan) -> None:
    """Make the folders and the files of the host's /opt/ml, with its own copy of the code."""
    tree = Path(plan.host.tree)
    for folder in plan.tree.folders:
        (tree / folder).mkdir(parents=True, exist_ok=True)  # the checkpoints are there already
    os.mkdir(plan.host.probe_folder)
    for name, text in (plan.tree.config_files | plan.files).items():
        (tree / name).write_text(text)
    shutil.copytree(plan.code, tree / "code", symlinks=True, copy_function=copy_file)
    program = tree / "code" / plan.entry_point
    if plan.entry_kind is EntryKind.PROGRAM or (plan.entry_kind is EntryKind.COMMAND and _is_in(program, tree)):
        _make_runnable(program)
    if plan.tree.links:
        from trainshed.agent.local_paths import make_links  # few jobs name such paths

        make_links(plan)


def _is_in(program: Path, tree: Path) -> bool:
    """Whether a command is a file of the host's own, rather than one of the machine's."""
    return program.is_file() and program.resolve().is_relative_to(tree.resolve())


def _make_runnable(program: Path) -> None:
    """Mend the host's copy of a script that was saved on Windows, or has no execute bit."""
    with program.open("rb") as file:
        is_text = b"\0" not in file.readline(_LONGEST_FIRST_LINE)
    if is_text:
        text = program.read_bytes().removeprefix(codecs.BOM_UTF8)
        first_line = text.partition(b"\n")[0]
        if first_line.endswith(b"\r"):
            text = text.replace(b"\r\n", b"\n")
        program.write_bytes(text)
    program.chmod(0o755)


def _prepare_runtime(plan: HostPlan, link: Link) -> Runtime:
    host = plan.host
    workspace = Workspace(
        code=Path(host.tree, "code"),
        scratch=Path(host.folder, "environment"),
        owner=host.siblings_folder,
        sandbox=host.sandbox,
        is_inside=True,
    )
    return prepare_runtime(plan.environment, workspace, link)


def _deliver_channels(plan: HostPlan, link: Link, gauge: Gauge) -> "dict[str, Delivery]":
    """Put every channel in place. One that fails later, while the script reads it, is reported once."""
    if not plan.channels:
        return {}
    from trainshed.channels.delivery import Delivery  # a job with no channel does without

    failed: set[str] = set()

    def fail_later(name: str, error: Exception) -> None:
        if name not in failed:
            failed.add(name)
            link.send(Failed(from_error(_channel_error(name, error), time.time(), host=plan.host.name)))

    deliveries = {name: Delivery(name, plan, link, partial(fail_later, name), gauge) for name in plan.channels}
    link.send(Progress(Phase.DOWNLOADING, "Putting the channels in place"))
    for name, delivery in deliveries.items():
        try:
            delivery.deliver()
        except (OSError, TrainshedError) as error:
            raise _channel_error(name, error) from None
    return deliveries


def _channel_error(name: str, error: Exception) -> Exception:
    """An expected error, with the name of its channel. Any other is a bug, and keeps its traceback."""
    if isinstance(error, OSError | TrainshedError):
        return TrainshedError(f'Cannot deliver channel "{name}": {explain(error)}')
    return error


def _watch(channel: str, sources: list[str], plan: HostPlan) -> "Watch":
    """Start to watch the user's files of one channel for changes."""
    from trainshed.channels.changes import Watch  # a job with no channel does without

    written = {str(paths.home()), str(paths.cache()), *map(os.path.realpath, plan.destinations)}
    watch = Watch(channel, sources, written, os.path.realpath(plan.source_dir or plan.code))
    watch.start()
    return watch


def _install_projects(runtime: Runtime, variables: dict[str, str], code: str, host_name: str, link: Link) -> None:
    """Install the user's own packages from the host's copy of the code, with pip's output in the job's log."""

    def show(text: str) -> None:
        link.send(Output(time.time(), host_name, None, text))

    if runtime.projects:
        runtime.install_projects(variables, code, link, show)


def _mark_start(plan: HostPlan) -> None:
    """Make the file that tells the script's files from older ones.

    Files are dated in steps of some milliseconds, and the mark must be newer than the copy of the code.
    """
    mark = Path(plan.host.start_mark)
    copied_ns = os.stat(f"{plan.host.tree}/code").st_ctime_ns
    mark.touch()
    while mark.stat().st_ctime_ns == copied_ns:
        time.sleep(0.001)
        mark.touch()
