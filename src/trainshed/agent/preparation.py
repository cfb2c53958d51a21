"""Everything that happens on a host before its processes start."""

import codecs
import os
import shutil
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from trainshed.agent.link import Link
from trainshed.agent.listeners import confine_listeners
from trainshed.agent.own_tmp import give_own_tmp
from trainshed.agent.variables import process_variables
from trainshed.channels.delivery import Delivery
from trainshed.channels.gauge import Gauge
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.events import Failed, Output, Progress
from trainshed.core.failure import from_error
from trainshed.core.plan import EntryKind, HostPlan
from trainshed.core.status import Phase
from trainshed.runtimes import isolation, usage
from trainshed.runtimes.recipe import Recipe, settle
from trainshed.sandbox import namespaces
from trainshed.system import linux, paths
from trainshed.system.files import copy_file

if TYPE_CHECKING:
    from trainshed.channels.changes import Watch


class Prepared(NamedTuple):
    python: str
    variables: dict[str, str]
    cached_environment: str
    listings: dict[str, str]
    packages: list[str]
    gauge: Gauge
    watches: "list[Watch]"


def prepare(plan: HostPlan, link: Link) -> Prepared:
    host = plan.host
    if host.private:
        namespaces.become_host(host.name)
    _lay_out_tree(plan)
    is_own = plan.environment.is_open
    if is_own:
        plan = replace(plan, environment=settle(plan.environment, link.say))
    recipe = Recipe(plan.environment, Path(host.tree, "code"))
    usage.hold(recipe.environment.prefix)
    if not recipe.ready_mark.exists():
        from trainshed.runtimes import builder

        builder.build(recipe, link.say)
    environment, guard = _own_environment(recipe, plan)
    variables = process_variables(plan, environment, recipe) | guard
    gauge = Gauge()
    deliveries = _deliver_channels(plan, link, gauge)
    listings = {name: delivery.fingerprint for name, delivery in deliveries.items() if delivery.fingerprint}
    if host.private:
        namespaces.mount_hosts_file(plan.addresses, Path(host.folder))
        namespaces.mount_opt_ml(host.tree)
    variables = give_own_tmp(plan, recipe, variables)
    watches = [_watch(name, each.live_sources, plan) for name, each in deliveries.items() if each.live_sources]
    os.chdir(plan.workplace)
    packages = recipe.packages() if is_own else []
    prepared = Prepared(
        str(environment.python), variables, str(recipe.environment.prefix), listings, packages, gauge, watches
    )
    if recipe.requirements.projects:
        _install_projects(recipe.requirements.projects, prepared, plan, link)
    _mark_start(plan)
    if host.network is not None:
        linux.join_network(host.network)  # last, because all before it may need the machine's network
    return prepared._replace(variables=variables | confine_listeners(plan, link))


def _lay_out_tree(plan: HostPlan) -> None:
    tree = Path(plan.host.tree)
    for folder in plan.tree.folders:
        (tree / folder).mkdir(parents=True, exist_ok=True)  # the checkpoints are there already
    os.mkdir(plan.host.probe_folder)
    for name, text in (plan.tree.config_files | plan.files).items():
        (tree / name).write_text(text)
    shutil.copytree(plan.code, tree / "code", symlinks=True, copy_function=copy_file)
    if plan.entry_kind is EntryKind.PROGRAM:
        _make_runnable(tree / "code" / plan.entry_point)


def _mark_start(plan: HostPlan) -> None:
    """Files are dated in steps of some milliseconds, and the mark must be newer than the copy of the code."""
    mark = Path(plan.host.start_mark)
    copied_ns = os.stat(f"{plan.host.tree}/code").st_ctime_ns
    mark.touch()
    while mark.stat().st_ctime_ns == copied_ns:
        time.sleep(0.001)
        mark.touch()


def _make_runnable(program: Path) -> None:
    """Mend the host's copy of a script that was saved on Windows, or has no execute bit."""
    with program.open("rb") as file:
        is_text = b"\0" not in file.read(1024).partition(b"\n")[0]
    if is_text:
        text = program.read_bytes().removeprefix(codecs.BOM_UTF8)
        if text.partition(b"\n")[0].endswith(b"\r"):
            text = text.replace(b"\r\n", b"\n")
        program.write_bytes(text)
    program.chmod(0o755)


def _own_environment(recipe: Recipe, plan: HostPlan) -> isolation.OwnEnvironment:
    """The cached environment in a form that the job may change."""
    scratch = Path(plan.host.folder, "environment")
    isolate = isolation.behind_overlays if plan.host.private else isolation.on_a_copy
    return isolate(recipe.environment, recipe.inherited_folders, scratch, plan.host.siblings_folder)


def _deliver_channels(plan: HostPlan, link: Link, gauge: Gauge) -> dict[str, Delivery]:
    def described(name: str, error: Exception) -> Exception:
        is_expected = isinstance(error, OSError | TrainshedError)
        return TrainshedError(f'Cannot deliver channel "{name}": {explain(error)}') if is_expected else error

    def fail(name: str, error: Exception) -> None:
        if name not in failed:
            failed.add(name)
            link.send(Failed(from_error(described(name, error), time.time(), host=plan.host.name)))

    failed: set[str] = set()
    deliveries = {name: Delivery(name, plan, link.send, partial(fail, name), gauge) for name in plan.channels}
    if deliveries:
        link.send(Progress(Phase.DOWNLOADING, "Putting the channels in place"))
    for name, delivery in deliveries.items():
        try:
            delivery.deliver()
        except (OSError, TrainshedError) as error:
            raise described(name, error) from None
    return deliveries


def _watch(channel: str, sources: list[str], plan: HostPlan) -> "Watch":
    from trainshed.channels.changes import Watch

    written = {str(paths.home()), str(paths.cache()), *map(os.path.realpath, plan.destinations)}
    watch = Watch(channel, sources, written, os.path.realpath(plan.source_dir))
    watch.start()
    return watch


def _install_projects(named: list[str], prepared: Prepared, plan: HostPlan, link: Link) -> None:
    from trainshed.runtimes import projects

    def show(text: str) -> None:
        link.send(Output(time.time(), plan.host.name, None, text))

    projects.install(named, prepared.python, prepared.variables, f"{plan.host.root}/code", link.say, show)
