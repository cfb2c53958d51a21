"""A root that one host or one worker may change with no harm to the cached image: an overlay, or else a copy."""

import os
import subprocess
from pathlib import Path

from trainshed.core.errors import TrainshedError, explain
from trainshed.core.reporter import Reporter
from trainshed.images.image import Image
from trainshed.runtimes import working_copies
from trainshed.runtimes.containers.root import Root
from trainshed.sandbox.overlay import Overlay
from trainshed.storage.transfers.meter import Meter

_MODE_OF_A_ROOT = 0o755


def mounted(image: Image, scratch: Path, reporter: Reporter) -> Root:
    """A root in `scratch`, for a process that has namespaces."""
    folder = scratch / "root"
    folder.mkdir(parents=True)
    overlay = Overlay(scratch)
    overlay.upper.chmod(_MODE_OF_A_ROOT)
    try:
        overlay.mount(image.root, str(folder))
    except OSError as error:
        reporter.warn(f"The image is copied, since no overlay could be put on it ({explain(error)})")
        with Meter("Copying the image", 0, reporter):
            _copy(image, folder)
    return Root(str(folder), str(scratch))


def borrowed(image: Image, scratch: Path, reporter: Reporter) -> Root:
    """A root for PRoot: a working copy, which is kept beside the image and put right for the next job."""
    scratch.mkdir(parents=True)
    cached = Path(image.root)
    with Meter("Copying the image", 0, reporter):
        if os.access(cached.parent, os.W_OK):
            return Root(str(working_copies.borrow(cached, str(scratch), cached.with_name("copies"))), str(scratch))
        _copy(image, scratch / "root")
    return Root(str(scratch / "root"), str(scratch))


def _copy(image: Image, folder: Path) -> None:
    """Copy a root with its owners and hard links, which Python's own functions would lose."""
    command = ["cp", "-a", f"{image.root}/.", str(folder)]
    copying = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if copying.returncode:
        cause = copying.stderr.decode(errors="replace").partition("\n")[0]
        raise TrainshedError(f"Cannot copy the image to {folder}: {cause}")
    folder.chmod(_MODE_OF_A_ROOT)
