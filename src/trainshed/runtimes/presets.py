"""What `framework = ...` installs, so that the framework really imports.

A usual job reads the table too, and would pay for importing `packaging`. So releases are plain tuples here, and what
only a build needs is imported where it is used.
"""

import os
import platform
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from trainshed.core.spec import split_framework
from trainshed.runtimes import cuda_libraries, eras, pip_settings
from trainshed.runtimes.eras import Era
from trainshed.runtimes.interpreters import Version

TORCH_BACKEND_SWITCH = "TRAINSHED_TORCH_BACKEND"
BUILT_FOR_TORCH = ("torchvision", "torchaudio")  # their ordinary builds do not import beside a CPU build of torch

_FULL_RELEASE = 3  # numbers
_LISTING_PATIENCE_S = 15


class Preset(Struct, frozen=True):
    """What is known of one framework."""

    module: str
    distribution: str
    eras: dict[Version, Era]
    companions: list[str] = []  # what every release gets: SageMaker's image has it, and scripts take it for granted
    pins: dict[Version, list[str]] = {}  # what the releases below this one need but do not declare
    uses_gpus: bool = True
    gpu_distribution: str | None = None  # without whose build for these GPUs a job that has them is refused
    has_torch: bool = False
    fallback_python: int = 0  # its wheels also suit any Python up to 3.x, although those of its time do not


PRESETS = {
    "tensorflow": Preset(
        module="tensorflow",
        distribution="tensorflow",
        eras=eras.TENSORFLOW,
        gpu_distribution="tensorflow",
        pins={
            (2,): ["gast<0.3"],
            (2, 4): ["h5py<3"],
            (2, 10): ["protobuf<3.21"],
            (2, 12): ["numpy<1.24"],
            (2, 18): ["numpy<2"],
        },
    ),
    "pytorch": Preset(
        module="torch",
        distribution="torch",
        eras=eras.PYTORCH,
        companions=["numpy"],
        # PyTorch 1.10 cannot be imported without pkg_resources, and its TensorBoard writer needs an old distutils.
        pins={(1, 11): ["setuptools<59.6"], (2, 3): ["numpy<2"]},
        gpu_distribution="torch",
        has_torch=True,
    ),
    # transformers looks for its optional packages when it is imported, so they cannot be added later.
    "huggingface": Preset(
        module="transformers",
        distribution="transformers",
        eras=eras.HUGGINGFACE,
        companions=["datasets", "accelerate", "sentencepiece", "protobuf", "pillow"],
        pins={(4, 39): ["numpy<2"]},
        gpu_distribution="torch",
        has_torch=True,
    ),
    "sklearn": Preset(
        module="sklearn",
        distribution="scikit-learn",
        eras=eras.SKLEARN,
        companions=["pandas"],
        pins={(1, 1): ["numpy<1.24"], (1, 5): ["numpy<2"]},
        uses_gpus=False,
    ),
    "xgboost": Preset(
        module="xgboost",
        distribution="xgboost",
        eras=eras.XGBOOST,
        companions=["pandas", "scikit-learn"],
        # XGBoost 1.5 cannot be imported without pkg_resources.
        pins={(1, 6): ["pandas<2", "setuptools<81"], (2, 1): ["numpy<2"], (2, 1, 4): ["scikit-learn<1.6"]},
        fallback_python=11,
    ),
    # MXNet is retired. It fails to import beside NumPy 1.24, and its GPU builds need a system-wide CUDA 11.
    "mxnet": Preset(
        module="mxnet",
        distribution="mxnet",
        eras=eras.MXNET,
        companions=["numpy<1.24"],
        uses_gpus=False,
        fallback_python=11,
    ),
}


class Build(Struct, frozen=True):
    """One way to get a framework. The first that resolves is taken."""

    requirements: list[str]
    uv_args: list[str] = []
    notice: str | None = None  # for the user, if this one is taken
    rival: str | None = None  # a distribution with the same files, which must not be installed beside this one
    constraints: list[str] = []
    libraries: list[str] = []  # requirements that are taken as they are today, even beside an old framework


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
        begun = [era for since, era in self.preset.eras.items() if not self._is_older_than(since)]
        self.era = begun[-1] if begun else next(iter(self.preset.eras.values()))

    @property
    def pythons(self) -> tuple[Version, Version]:
        """The oldest and newest Python for which it and its companions have wheels."""
        oldest, newest = self.era.pythons
        return (3, oldest), (3, newest)

    @property
    def has_keras2(self) -> bool:
        """Whether it brings Keras 2 with it."""
        return self.name == "tensorflow" and self._is_older_than((2, 16))

    @property
    def has_own_s3_client(self) -> bool:
        """Whether it is a TensorFlow that reads and writes s3:// paths without tensorflow-io."""
        return self.name == "tensorflow" and self._is_older_than((2, 6))

    def matched(self, requirement: str) -> str:
        """A requirement for one of the image's packages, narrowed to the versions that go with this release."""
        choices = eras.MATCHED.get((self.name, requirement), {})
        begun = [choice for since, choice in choices.items() if not self._is_older_than(since)]
        return begun[-1] if begun else requirement

    @property
    def basics(self) -> list[str]:
        """The companions and pins that every build of it gets."""
        basics = list(self.preset.companions)
        for release, pins in self.preset.pins.items():
            if self._is_older_than(release):
                basics += pins
        return basics

    def companion_pins(self, left_to_the_job: Collection[str]) -> list[str]:
        """The versions of the companions that go with this release, but for those that the job has or names."""
        return [f"{name}=={version}" for name, version in self.era.versions.items() if name not in left_to_the_job]

    def builds(self, *, gpu: bool, present: Collection[str], requested: Collection[str]) -> Iterator[Build]:
        """The ways to get it, the best first.

        `present` are the distributions that the job inherits, and `requested` those that it names.
        """
        name = self.preset.distribution
        ordinary = name + self._specifier
        if self.preset.has_torch:
            wanted = [ordinary] if name == "torch" else [ordinary, "torch"]
            wanted += self.companion_pins({*present, *requested})
            if gpu or "torch" in present or sys.platform != "linux":
                yield Build(wanted)
            else:
                yield from _cpu_torch(wanted, requested)
                yield Build(wanted, notice="No CPU build of PyTorch was found; taking the ordinary, larger one")
        elif name in present or sys.platform != "linux":
            yield Build([ordinary])
        elif gpu and f"{name}-cpu" not in present:
            yield self._tensorflow_with_cuda() if name == "tensorflow" else Build([ordinary])
        else:
            if self._has_cpu_build():
                yield Build([f"{name}-cpu{self._specifier}"], rival=name, constraints=[ordinary])
            yield Build([ordinary])

    def _tensorflow_with_cuda(self) -> Build:
        """TensorFlow with CUDA's libraries. For a release before 2.5, the index has none."""
        if not self._is_older_than((2, 15)):
            return Build([f"tensorflow[and-cuda]{self._specifier}"])
        has_libraries = platform.machine() == "x86_64" and not self._is_older_than((2, 5))
        return Build([f"tensorflow{self._specifier}"], libraries=cuda_libraries.CUDA_11 if has_libraries else [])

    def _has_cpu_build(self) -> bool:
        """Whether the index has a smaller distribution of it, whose name ends in -cpu."""
        if self.name == "tensorflow":
            return platform.machine() == "x86_64" and not self._is_older_than((2, 1))
        return self.name == "xgboost"

    def _is_older_than(self, release: Version) -> bool:
        """Whether even the newest release that the job's version stands for is below this one."""
        return self._release < release[: len(self._release)]


def _cpu_torch(wanted: list[str], requested: Collection[str]) -> Iterator[Build]:
    """`wanted` with PyTorch's builds for the CPU: from its own index, and then from pip's find-links, newest first."""
    if may_use_torchs_index():
        yield Build(wanted, ["--torch-backend=cpu"])
    listing = "\n".join(map(_listing, pip_settings.read().find_links))
    family = ["torch", *(name for name in BUILT_FOR_TORCH if name in requested)]
    for versions in zip(*(_cpu_versions(name, listing) for name in family), strict=False):
        yield Build([*wanted, *(f"{name}=={version}+cpu" for name, version in zip(family, versions, strict=True))])


def torch_variant(texts: Iterable[str]) -> str | None:
    """The build of PyTorch's own index, such as cpu or cu126, that ends one of these versions or pins."""
    found = re.search(r"\+(cpu|cu\d+)\b", " ".join(texts))
    return found[1] if found else None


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
