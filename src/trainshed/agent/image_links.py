"""Links among an image's results. Only the agent can follow them, since they lead into a root that ends with it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.core.plan import HostPlan
from trainshed.core.reporter import Reporter
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.text import some_of
from trainshed.runtimes.containers.root import Root
from trainshed.system.files import copy_file, is_within

_NO_FILES = ("/dev", "/proc", "/sys")


def settle_links(plan: HostPlan, root: Root, reporter: Reporter) -> None:
    """Make the results stand alone, so that no link is later followed among the machine's own files.

    A link to another result becomes a relative one, and a link into a channel or into the image a copy.
    """
    tree = plan.host.tree
    links = {link for output in plan.tree.outputs for link in _links_in(f"{tree}/{output.path}")}
    lost = []
    targets = {link: _resolved(root, OPT_ML + link.removeprefix(tree)) for link in links}
    for link, target in targets.items():
        with suppress(OSError):  # its folder may be closed to us, and then to the archive too
            text = os.readlink(link)
            os.unlink(link)
            if not (target and _replace(link, target, root, tree)):
                lost.append(f"{os.path.relpath(link, tree)} -> {text}")
    if lost:
        reporter.warn(f"These links lead to no file that can be kept, and are left out: {some_of(sorted(lost))}")


def _replace(link: str, target: str, root: Root, tree: str) -> bool:
    """Put at `link` what stands for a path of the image. Returns whether anything can."""
    on_disk = str(root.on_disk(target))
    if is_within(on_disk, tree) and not is_within(on_disk, f"{tree}/input"):
        os.symlink(os.path.relpath(on_disk, os.path.dirname(link)), link)
        return True
    try:
        return _copy(root, target, Path(link), above=())
    except (OSError, RecursionError):
        return False


def _copy(root: Root, path: str, copy: Path, above: tuple[str, ...]) -> bool:
    """Copy a file or a folder of the image, with what its own links lead to. `above` are the folders on the way."""
    holds_the_results = is_within(OPT_ML, path)
    if holds_the_results or path in above or any(is_within(path, folder) for folder in _NO_FILES):
        return False
    source = root.on_disk(path)
    if source.is_file():
        copy_file(source, copy)
        return True
    if not source.is_dir() or copy.is_relative_to(source):
        return False
    copy.mkdir()
    for name in os.listdir(source):
        entry = _resolved(root, f"{path}/{name}")
        if entry:
            _copy(root, entry, copy / name, (*above, path))
    return True


def _resolved(root: Root, path: str) -> str | None:
    """A path of the image with its links followed. None for a loop."""
    with suppress(OSError):
        return root.resolve(path)
    return None


def _links_in(folder: str) -> Iterator[str]:
    """The links at any depth below a folder, or the folder itself if it is one."""
    if os.path.islink(folder):
        yield folder
        return
    for parent, folders, files in os.walk(folder):
        yield from filter(os.path.islink, (f"{parent}/{name}" for name in (*folders, *files)))
