"""Additions: small folders with packages of AWS's image, which jobs import after those of their environment.

An addition changes no version that is there already, and is cached with the environment. So scripts with different
imports share one copy of the framework.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from trainshed.core.plan import EnvironmentRequest
from trainshed.core.provenance import Package
from trainshed.core.reporter import Reporter
from trainshed.runtimes import usage, versions
from trainshed.runtimes.image_packages import requirement_for
from trainshed.runtimes.interpreters import Interpreter
from trainshed.runtimes.keys import digest
from trainshed.runtimes.presets import Framework
from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.system import paths


class Base(Struct, frozen=True):
    """What an addition goes on top of."""

    prefix: str  # of the cached environment
    interpreter: Interpreter
    framework: str
    date: str | None  # as of which packages are taken
    folders: list[str]  # all that the job imports packages from already

    @property
    def area(self) -> Path:
        """The folder of the environment's additions."""
        return usage.additions_of(Path(self.prefix))

    def addition(self, requirements: Sequence[str]) -> VirtualEnv:
        """The addition that meets these requirements. It may not be built yet."""
        return VirtualEnv(self.area / digest([versions.records(self.folders), sorted(requirements)]), self.interpreter)

    def requirements_for(self, modules: Iterable[str]) -> list[str]:
        """The requirements for those of the image's modules that are in none of the folders."""
        lacking = [module for module in modules if not self._has(module)]
        framework = Framework(self.framework)
        return sorted({framework.matched(requirement_for(module)) for module in lacking})

    def _has(self, module: str) -> bool:
        return any(os.path.exists(f"{folder}/{module}{end}") for folder in self.folders for end in ("", ".py"))


def for_request(base: Base, request: EnvironmentRequest, reporter: Reporter | None) -> list[str]:
    """The site folders of the additions with a job's recorded versions, and with what its code imports.

    With a reporter, those that are missing are built. Without one, they are left out.
    """
    exact = versions.exact_of(request)
    unmet = versions.unmet(versions.binding(exact.packages), versions.installed(base.folders)) if exact else {}
    sites = _for_recorded(base, unmet, reporter) if unmet else []

    base = replace(base, folders=[*base.folders, *sites])
    requirements = base.requirements_for(request.imports)
    if not requirements:
        return sites
    addition = base.addition(requirements)
    if reporter and not is_ready(addition):
        from trainshed.runtimes import addition_builder  # a usual job has nothing to build

        addition_builder.try_to_build(base, requirements, reporter)
    return [*sites, str(addition.site)] if is_ready(addition) else sites


def is_ready(addition: VirtualEnv) -> bool:
    return (addition.prefix / paths.READY_MARK).exists()


def _for_recorded(base: Base, packages: dict[str, Package], reporter: Reporter | None) -> list[str]:
    """The site folder of an addition that holds just these packages. As a rule it is the one that the job ran with."""
    with suppress(OSError):
        for prefix in sorted(base.area.iterdir()):
            addition = VirtualEnv(prefix, base.interpreter)
            if is_ready(addition) and versions.installed([addition.site]) == packages:
                return [str(addition.site)]
    if not reporter:
        return []
    from trainshed.runtimes import addition_builder  # a usual job has nothing to build

    return [str(addition_builder.build_recorded(base, packages, reporter).site)]
