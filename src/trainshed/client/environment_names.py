"""What a cached environment holds, in a few words."""

import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from trainshed.core.text import some_of
from trainshed.runtimes import versions
from trainshed.runtimes.presets import PRESETS

_MOST_WORDS = 5
_INSTALLERS = ("pip", "setuptools", "wheel")  # in every environment


def environment_name(prefix: Path) -> str:
    """Its Python and its main packages: the framework, and then those that no other package has brought in."""
    sites = [str(site) for site in prefix.glob("lib/*/site-packages")]
    packages = versions.installed(sites)
    preset = PRESETS.get(prefix.name.partition("-")[0])
    framework = [name for name in packages if preset and name in (preset.distribution, f"{preset.distribution}-cpu")]
    left_out = {*framework, *_INSTALLERS, *_dependencies(sites)}
    main = framework + [name for name in packages if name not in left_out]
    words = [f"Python {_python_version(prefix)}", *(f"{name} {packages[name].version}" for name in main)]
    return some_of(words, _MOST_WORDS) if main else f"{words[0]}, with no packages of its own"


def _python_version(prefix: Path) -> str:
    """The version in pyvenv.cfg, or else what the folder's name has of it, as in a build that was cut off."""
    with suppress(OSError):
        found = re.search(r"(?m)^version\w* = (\S+)", (prefix / "pyvenv.cfg").read_text(errors="replace"))
        if found:
            return found[1]
    return prefix.name.partition("-")[2].partition("-")[0]


def _dependencies(sites: list[str]) -> set[str]:
    """The names of the packages that others in these folders require, other than for an extra."""
    names: set[str] = set()
    for distribution in metadata.distributions(path=sites):
        with suppress(OSError, ValueError, TypeError):  # an environment may be half built or half removed
            for requirement in distribution.requires or []:
                if "extra" not in requirement.partition(";")[2]:
                    names.add(canonicalize_name(re.split(r"[^\w.-]", requirement)[0]))
    return names
