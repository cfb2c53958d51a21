"""What `framework = ...` installs, so that the framework really imports.

A warm job reads the table too, and would pay for importing `packaging`. So releases are plain tuples here, and what
only a build needs is imported where it is used.
"""

import os
import platform
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec import Struct

from trainshed.core.spec import split_framework
from trainshed.runtimes import pip_settings
from trainshed.runtimes.interpreters import OLDEST, Version

TORCH_BACKEND_SWITCH = "TRAINSHED_TORCH_BACKEND"

_FULL_RELEASE = 3  # numbers
_LISTING_PATIENCE_S = 15


class Preset(Struct, frozen=True):
    """What is known of one framework."""

    module: str
    distribution: str
    pythons: dict[Version, tuple[int, int]]  # from this release on, it has wheels for Python 3.x to 3.y
    companions: list[str] = []  # what every release gets: SageMaker's image has it, and scripts take it for granted
    pins: dict[Version, list[str]] = {}  # what the releases below this one need but do not declare
    uses_gpus: bool = True


PRESETS = {
    "tensorflow": Preset(
        module="tensorflow",
        distribution="tensorflow",
        pythons={
            (2,): (8, 8),
            (2, 5): (8, 9),
            (2, 8): (8, 10),
            (2, 12): (8, 11),
            (2, 14): (9, 11),
            (2, 16): (9, 12),
            (2, 20): (9, 13),
            (2, 21): (10, 13),
        },
        pins={(2, 10): ["protobuf<3.21"], (2, 12): ["numpy<1.24"], (2, 18): ["numpy<2"]},
    ),
    "pytorch": Preset(
        module="torch",
        distribution="torch",
        pythons={
            (1,): (8, 8),
            (1, 8): (8, 9),
            (1, 11): (8, 10),
            (2,): (8, 11),
            (2, 2): (8, 12),
            (2, 5): (9, 12),
            (2, 6): (9, 13),
            (2, 9): (10, 14),
        },
        companions=["numpy"],
        pins={(2, 3): ["numpy<2"]},
    ),
    "sklearn": Preset(
        module="sklearn",
        distribution="scikit-learn",
        pythons={
            (0,): (8, 8),
            (0, 24): (8, 9),
            (1, 1): (8, 10),
            (1, 2): (8, 11),
            (1, 4): (9, 12),
            (1, 6): (9, 13),
            (1, 7): (10, 13),
            (1, 8): (11, 14),
        },
        companions=["pandas"],
        pins={(1, 1): ["numpy<1.24"], (1, 5): ["numpy<2"]},
        uses_gpus=False,
    ),
    "xgboost": Preset(
        module="xgboost",
        distribution="xgboost",
        pythons={(0,): (8, 11), (2,): (8, 13), (3,): (10, 14)},
        companions=["pandas", "scikit-learn"],
        pins={(1, 6): ["pandas<2"], (2, 1): ["numpy<2"], (2, 1, 4): ["scikit-learn<1.6"]},
    ),
    # MXNet is retired. It fails to import beside NumPy 1.24, and its GPU builds need a system-wide CUDA 11.
    "mxnet": Preset(
        module="mxnet",
        distribution="mxnet",
        pythons={(1,): (8, 11)},
        companions=["numpy<1.24"],
        uses_gpus=False,
    ),
}


class Build(Struct, frozen=True):
    """One way to get a framework. The first that resolves is taken."""

    requirements: list[str]
    uv_args: list[str] = []
    notice: str | None = None  # for the user, if this one is taken
    rival: str | None = None  # a distribution with the same files, which must not be installed beside this one
    constraints: list[str] = []


class Framework:
    """A preset, with the version that a job asks for. "2.15" means the newest 2.15.x, as on SageMaker."""

    def __init__(self, framework: str) -> None:
        self.name, version = split_framework(framework)
        self.preset = PRESETS[self.name]
        self._specifier = f"=={version}" if version else ""
        self._release: Version = ()  # as many of its numbers as the job gives
        numbers = re.match(r"\d+(\.\d+)*", version or "")
        if numbers:
            self._release = tuple(map(int, numbers[0].split(".")))
            if version == numbers[0] and len(self._release) < _FULL_RELEASE:
                self._specifier += ".*"

    @property
    def pythons(self) -> tuple[Version, Version]:
        """The oldest and newest Python for which it has wheels."""
        spans = [span for since, span in self.preset.pythons.items() if not self._is_older_than(since)]
        if not spans:
            return OLDEST, OLDEST
        oldest, newest = spans[-1]
        return (3, oldest), (3, newest)

    @property
    def has_keras2(self) -> bool:
        """Whether it brings Keras 2 with it."""
        return self.name == "tensorflow" and self._is_older_than((2, 16))

    @property
    def basics(self) -> list[str]:
        """The companions and pins that every build of it gets."""
        basics = list(self.preset.companions)
        for release, pins in self.preset.pins.items():
            if self._is_older_than(release):
                basics += pins
        return basics

    def builds(self, *, gpu: bool, present: Collection[str], requested: Collection[str]) -> Iterator[Build]:
        """The ways to get it, the best first.

        `present` are the distributions that the job inherits, and `requested` those that it names.
        """
        name = self.preset.distribution
        ordinary = name + self._specifier
        if name in present or sys.platform != "linux":
            yield Build([ordinary])
        elif gpu and f"{name}-cpu" not in present:
            yield Build([f"tensorflow[and-cuda]{self._specifier}" if name == "tensorflow" else ordinary])
        elif name == "torch":
            yield from self._cpu_torch(requested)
            yield Build([ordinary], notice="No CPU build of PyTorch was found; taking the ordinary, larger one")
        else:
            if name == "xgboost" or (name == "tensorflow" and platform.machine() == "x86_64"):
                yield Build([f"{name}-cpu{self._specifier}"], rival=name, constraints=[ordinary])
            yield Build([ordinary])

    def _is_older_than(self, release: Version) -> bool:
        """Whether even the newest release that the job's version stands for is below this one."""
        return self._release < release[: len(self._release)]

    def _cpu_torch(self, requested: Collection[str]) -> Iterator[Build]:
        """PyTorch's builds for the CPU: from its own index, and then from pip's find-links, newest first."""
        torch = f"torch{self._specifier}"
        if may_use_torchs_index():
            yield Build([torch], ["--torch-backend=cpu"])
        listing = "\n".join(map(_listing, pip_settings.read().find_links))
        # The ordinary torchvision and torchaudio do not import beside a CPU build of torch.
        family = ["torch", *(name for name in ("torchvision", "torchaudio") if name in requested)]
        for versions in zip(*(_cpu_versions(name, listing) for name in family), strict=False):
            yield Build([torch, *(f"{name}=={version}+cpu" for name, version in zip(family, versions, strict=True))])


def may_use_torchs_index() -> bool:
    """Whether the user's settings allow a look at PyTorch's own package index."""
    return not pip_settings.read().no_index and os.environ.get(TORCH_BACKEND_SWITCH, "").lower() != "off"


def _cpu_versions(name: str, listing: str) -> list[str]:
    """The versions of a distribution of which a listing names a CPU build, newest first."""
    from packaging.version import parse

    versions = set(re.findall(rf"(?<![\w-]){name}-([\d.]+)(?:\+|%2B)cpu-", listing, re.IGNORECASE))
    return sorted(versions, key=parse, reverse=True)


def _listing(find_links: str) -> str:
    """The text in which a find-links location names its files."""
    import urllib.request
    from http.client import HTTPException

    with suppress(OSError, ValueError, HTTPException):
        if os.path.isdir(find_links):
            return "\n".join(os.listdir(find_links))
        url = find_links if "://" in find_links else f"file:{find_links}"
        with urllib.request.urlopen(url, timeout=_LISTING_PATIENCE_S) as page:
            return str(page.read().decode(errors="replace"))
    return ""
