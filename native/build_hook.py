"""Compiles the libraries in C when Trainshed is built or installed, with the C compiler of the `ziglang` wheel."""

import importlib.util
import itertools
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROCESSORS = ("x86_64", "aarch64")
OLDEST_GLIBC = "2.17"
# Each library's folder of sources, and the package that it goes into.
LIBRARIES = {
    "native": "src/trainshed/sandbox",
    "native/collectives": "src/trainshed/in_job/runtime/trainshed_job/collectives",
    "native/embeddings": "src/trainshed/in_job/runtime/trainshed_job/embeddings",
    "native/pipes": "src/trainshed/in_job/runtime/trainshed_job/pipes",
    "native/warm": "src/trainshed/in_job/runtime/trainshed_job/warm",
}
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-O2", "-s", "-shared", "-fPIC"),
    *("-Wall", "-Werror", "-Wno-deprecated-declarations"),
    "-ffp-contract=off",  # a product is rounded before it is added, as in NumPy, on every processor
    *("-fvisibility=hidden", "-Wl,-Bsymbolic"),  # calls within the library must not go to another preloaded one
    # The headers say that paths are never NULL, but the C library takes that, and some programs count on it.
    *("-fno-delete-null-pointer-checks", "-Wno-tautological-pointer-compare", "-Wno-pointer-bool-conversion"),
    # Zig would spend most of the build on a runtime that the library does not call. If it ever does, linking fails.
    *("-rtlib=none", "-Wl,-z,defs"),
    "-ldl",
]


class LibrariesHook(BuildHookInterface):
    """Gives a wheel the libraries for each processor, so that one wheel serves every machine."""

    def initialize(self, version, build_data):
        if importlib.util.find_spec("ziglang") is None:
            self.app.display_warning("Without ziglang, which only Linux needs, no libraries in C are built.")
            return
        processors = [platform.machine()] if version == "editable" else PROCESSORS
        with tempfile.TemporaryDirectory() as cache:
            for (sources, package), processor in itertools.product(LIBRARIES.items(), processors):
                library = f"{package}/libtrainshed-{processor}.so"
                compile_library(Path(self.root, sources), Path(self.root, library), processor, cache)
                build_data["artifacts"].append(f"/{library}")


def compile_library(folder: Path, library: Path, processor: str, cache: str) -> None:
    """Build a library in one step, since running jobs may have the old one loaded."""
    sources = sorted(folder.glob("*.c"))
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=".build-") as scratch:
        built = Path(scratch, library.name)
        target = f"{processor}-linux-gnu.{OLDEST_GLIBC}"
        command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *sources, *FLAGS, "-o", built]
        caches = {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}  # and none in the user's home
        subprocess.run(command, env=os.environ | caches, check=True)
        built.replace(library)
