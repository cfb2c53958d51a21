"""Giving a host its own temporary folder, and choosing what it still sees of the machine's /tmp."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from trainshed.core.errors import InputError
from trainshed.core.plan import HostPlan
from trainshed.runtimes import pip_settings
from trainshed.runtimes.recipe import Recipe
from trainshed.sandbox import temporary
from trainshed.sandbox.temporary import TMP
from trainshed.system import linux, paths

_SHELLS_OWN = ("OLDPWD", "_")  # variables that tell where the user has been, and nothing of the job
_PATH_FILES = (".pth", ".egg-link", "_finder.py")  # by which packages are installed in editable form


def give_own_tmp(plan: HostPlan, recipe: Recipe, variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of the job's processes, with the TMPDIR that goes with it."""
    host = plan.host
    if plan.in_place:
        return dict(variables)
    if not (host.private and os.path.isdir(TMP)):
        return {**variables, "TMPDIR": plan.env.get("TMPDIR") or temporary.link(host)}
    variables = {**variables, "TMPDIR": plan.env.get("TMPDIR") or TMP}
    texts = [*_settings(plan), *_needs(plan, recipe)]
    texts += [value for name, value in variables.items() if name not in _SHELLS_OWN]
    real_paths = [os.path.realpath(text) for text in set(texts) if os.path.isabs(text) and os.path.exists(text)]
    if any(channel.mode == "Pipe" for channel in plan.channels.values()):
        # The threads that feed pipes keep the machine's /tmp, to which links and manifests may lead.
        linux.unshare(linux.CLONE_NEWNS)
    temporary.mount(host, temporary.names_in([*texts, *real_paths]), kept=temporary.names_in(_settings(plan)))
    return variables


def _settings(plan: HostPlan) -> Iterator[str]:
    """The texts that the user has given to the script."""
    yield from plan.env.values()
    yield from plan.tree.settings
    for process in plan.processes:
        yield from process.argv


def _needs(plan: HostPlan, recipe: Recipe) -> Iterator[str]:
    """Texts with the paths that the job, its Python, its pip and this agent depend on."""
    yield from (plan.host.folder, plan.code, plan.source_dir, *plan.destinations)
    yield from (channel.source for channel in plan.channels.values())
    yield from (str(paths.home()), str(paths.cache()), str(recipe.environment.prefix))
    yield from (sys.prefix, sys.base_prefix, *sys.path)
    yield from (plan.environment.python, recipe.interpreter.base_executable, *plan.environment.requirements)
    for folder in recipe.inherited_folders:
        yield folder
        yield from _path_files(folder)
    with suppress(InputError):  # a job that runs no pip does not depend on its settings, and pip will say what is wrong
        pip = pip_settings.read()
        yield from (*pip.find_links, *pip.uv_defaults().values(), *pip.certificates().values())
    yield from (f"{TMP}/nvidia-mps", f"{TMP}/krb5cc_{os.getuid()}")  # where CUDA and Kerberos look by default


def _path_files(folder: str) -> Iterator[str]:
    """The texts of the files that add other folders to this one's packages."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_PATH_FILES):
                with suppress(OSError):
                    yield os.fsdecode(Path(folder, name).read_bytes())
