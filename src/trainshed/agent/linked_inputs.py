"""Links from the job's product to channels, which only the agent can follow, since their mounts end with the host."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.core.outputs import Role
from trainshed.core.plan import HostPlan
from trainshed.sandbox import preload
from trainshed.sandbox.registry import sandbox_of
from trainshed.system import trees
from trainshed.system.files import copy_file, is_within, remove_tree


def copy_linked_inputs(plan: HostPlan) -> None:
    """Replace each link in the product that leads into a channel, or the folder of a job in place, by a copy."""
    host = plan.host
    products = [output.path for output in plan.tree.outputs if output.role is Role.PRODUCT]
    if not any(link for product in products for link in _links_in(f"{host.tree}/{product}")):
        return
    if preload.is_active():  # only a process with the library sees where they lead
        command = [sys.executable, "-P", "-m", __name__, host.root, plan.working_folder, *products]
        variables = preload.activate(os.environ)
        subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)
    else:
        _copy_targets(sandbox_of(host.sandbox).on_disk(host.root), plan.working_folder, *products)


def _copy_targets(given_root: str, working_folder: str, *products: str) -> None:
    root = os.path.realpath(given_root)
    # A link may also lead to the folder of all channels. The second folder shows the targets of channels' own links.
    inputs = [f"{root}/input/data", f"{root}/input/linked"]
    if working_folder and not is_within(working_folder, given_root):
        inputs.append(os.path.realpath(working_folder))
    links = [link for product in products for link in _links_in(f"{root}/{product}")]
    for link in links:
        target = os.path.realpath(link)
        is_input = any(is_within(target, folder) for folder in inputs)
        # The folder of a job in place may hold Trainshed's home, and so the tree itself.
        holds_the_tree = is_within(root, target)
        is_the_scripts_own = is_within(target, root) and not is_within(target, f"{root}/input")
        if is_input and not holds_the_tree and not is_the_scripts_own:
            _replace_by_copy(link, target)


def _links_in(folder: str) -> Iterator[str]:
    """The links at any depth below a folder, or the folder itself if it is one."""
    if os.path.islink(folder):
        yield folder
        return
    pending = [folder]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir():
                    pending.append(entry.path)


def _replace_by_copy(link: str, target: str) -> None:
    """Put a copy of its target in a link's place. If that fails the link stays, and the supervisor warns of it."""
    copy = Path(link).with_name(f".copy-{os.urandom(4).hex()}")
    try:
        if os.path.isdir(target):
            trees.copy(trees.walk(target), copy)
            os.unlink(link)
            copy.rename(link)
        elif os.path.isfile(target):
            copy_file(target, copy)
            copy.replace(link)
    except (OSError, RecursionError):
        with suppress(OSError):
            if copy.is_dir():
                remove_tree(copy)
            else:
                copy.unlink()


if __name__ == "__main__":
    _copy_targets(*sys.argv[1:])
