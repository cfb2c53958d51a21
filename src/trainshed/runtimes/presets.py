"""What `framework = ...` installs, so that the framework really imports."""

import os
import platform
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec import Struct

from trainshed.core.spec import split_framework
from trainshed.runtimes.interpreters import OLDEST, Version

TORCH_BACKEND_SWITCH = "TRAINSHED_TORCH_BACKEND"

_NEWEST: Version = (999,)


class Preset(Struct, frozen=True):
    module: str
    distribution: str
    companions: list[str]  # what SageMaker's image of it also has, and scripts take for granted
    pythons: dict[Version, tuple[int, int]]  # first version to have wheels for Python 3.x to 3.y
    pins: dict[Version, list[str]] = {}  # what versions below the key need but do not declare
    uses_gpus: bool = True


PRESETS = {
    "tensorflow": Preset(
        "tensorflow",
        "tensorflow",
        [],
        {(2,): (8, 8), (2, 5): (8, 9), (2, 8): (8, 10), (2, 12): (8, 11), (2, 14): (9, 11), (2, 16): (9, 12)}
        | {(2, 20): (9, 13), (2, 21): (10, 13)},
        {(2, 10): ["protobuf<3.21"], (2, 12): ["numpy<1.24"], (2, 18): ["numpy<2"]},
    ),
    "pytorch": Preset(
        "torch",
        "torch",
        ["numpy"],
        {(1,): (8, 8), (1, 8): (8, 9), (1, 11): (8, 10), (2,): (8, 11), (2, 2): (8, 12), (2, 5): (9, 12)}
        | {(2, 6): (9, 13), (2, 9): (10, 14)},
        {(2, 3): ["numpy<2"]},
    ),
    "sklearn": Preset(
        "sklearn",
        "scikit-learn",
        ["pandas"],
        {(0,): (8, 8), (0, 24): (8, 9), (1, 1): (8, 10), (1, 2): (8, 11), (1, 4): (9, 12), (1, 6): (9, 13)}
        | {(1, 7): (10, 13), (1, 8): (11, 14)},
        {(1, 1): ["numpy<1.24"], (1, 5): ["numpy<2"]},
        uses_gpus=False,
    ),
    "xgboost": Preset(
        "xgboost",
        "xgboost",
        ["pandas", "scikit-learn"],
        {(0,): (8, 11), (2,): (8, 13), (3,): (10, 14)},
        {(1, 6): ["pandas<2"], (2, 1): ["numpy<2"], (2, 1, 4): ["scikit-learn<1.6"]},
    ),
    # MXNet is retired. It fails to import beside NumPy 1.24, and its GPU builds need a system-wide CUDA 11.
    "mxnet": Preset("mxnet", "mxnet", [], {(1,): (8, 11)}, {(1000,): ["numpy<1.24"]}, uses_gpus=False),
}


class Build(Struct, frozen=True):
    """One way to get a framework. The first that resolves is taken."""

    requirements: list[str]
    uv_args: list[str] = []
    notice: str | None = None
    rival: str | None = None  # a distribution with the same files, which must not be installed beside this one
    constraints: list[str] = []


class Framework:
    """A preset, with the version that a job asks for."""

    def __init__(self, framework: str) -> None:
        self.name, version = split_framework(framework)
        self.preset = PRESETS[self.name]
        release = re.match(r"\d+(\.\d+)*", version or "")
        self._version = tuple(map(int, release[0].split("."))) if release else _NEWEST
        # "2.15" means the newest 2.15.x, as SageMaker's framework_version does.
        wildcard = ".*" if release and version == release[0] and len(self._version) < 3 else ""
        self._pin = f"=={version}{wildcard}" if version else ""
        if len(self._version) < 3 and version:
            self._version += (999,)

    @property
    def pythons(self) -> tuple[Version, Version]:
        """The oldest and newest Python for which it has wheels."""
        known = [span for since, span in self.preset.pythons.items() if since <= self._version]
        oldest, newest = known[-1] if known else (OLDEST[1], OLDEST[1])
        return (3, oldest), (3, newest)

    @property
    def has_keras2(self) -> bool:
        return self.name == "tensorflow" and self._version < (2, 16)

    @property
    def basics(self) -> list[str]:
        """The companions and pins that every build of it gets."""
        pins = [pin for below, pins in self.preset.pins.items() if self._version < below for pin in pins]
        return [*self.preset.companions, *pins]

    def builds(self, *, gpu: bool, present: Collection[str], requested: Collection[str]) -> Iterator[Build]:
        """`present` are the distributions that the job inherits, and `requested` those that it names."""
        name = self.preset.distribution
        ordinary = Build([name + self._pin])
        if name in present or sys.platform != "linux":
            yield ordinary
        elif gpu and f"{name}-cpu" not in present:
            yield Build([f"tensorflow[and-cuda]{self._pin}"]) if name == "tensorflow" else ordinary
        elif name == "torch":
            yield from self._cpu_torch(requested)
            yield Build(
                ordinary.requirements, notice="No CPU build of PyTorch was found; taking the ordinary, larger one"
            )
        else:
            if name == "xgboost" or (name == "tensorflow" and platform.machine() == "x86_64"):
                yield Build([f"{name}-cpu{self._pin}"], rival=name, constraints=[name + self._pin])
            yield ordinary

    def _cpu_torch(self, requested: Collection[str]) -> Iterator[Build]:
        from trainshed.runtimes import pip_settings

        settings = pip_settings.read()
        if may_use_torchs_index():
            yield Build([f"torch{self._pin}"], ["--torch-backend=cpu"])
        listing = "\n".join(map(_listing, settings.find_links))
        # The ordinary torchvision and torchaudio do not import beside a CPU build of torch.
        family = [name for name in ("torchvision", "torchaudio") if name in requested]
        wheels = {name: _cpu_versions(name, listing) for name in ("torch", *family)}
        for age in range(min(map(len, wheels.values()))):
            yield Build([f"torch{self._pin}", *(f"{name}=={found[age]}+cpu" for name, found in wheels.items())])


def may_use_torchs_index() -> bool:
    from trainshed.runtimes import pip_settings

    return not pip_settings.read().no_index and os.environ.get(TORCH_BACKEND_SWITCH, "").lower() != "off"


def _cpu_versions(name: str, listing: str) -> list[str]:
    versions = set(re.findall(rf"(?<![\w-]){name}-([\d.]+)(?:\+|%2B)cpu-", listing, re.IGNORECASE))
    return sorted(versions, key=lambda version: tuple(map(int, version.split("."))), reverse=True)


def _listing(find_links: str) -> str:
    """The text in which a find-links location names its files."""
    import urllib.request
    from http.client import HTTPException

    with suppress(OSError, ValueError, HTTPException):
        if os.path.isdir(find_links):
            return "\n".join(os.listdir(find_links))
        with urllib.request.urlopen(find_links if "://" in find_links else f"file:{find_links}", timeout=15) as page:
            return str(page.read().decode(errors="replace"))
    return ""
