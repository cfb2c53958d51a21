"""What a job ran with: the versions of its Python and packages, and the commit of its source."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

EXACT = "--exact "  # begins a line of an `EnvironmentRequest` that holds one of `Versions.lines`

# These also come from archives, so none can hold an option, an address, a path or a variable.
NAME_PATTERN = r"[a-z0-9][a-z0-9-]{0,199}"
VERSION_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.!+-]{0,199}"
_COMMIT_PATTERN = r"[0-9a-f]{40,64}"

Name = Annotated[str, Meta(pattern=rf"\A{NAME_PATTERN}\Z")]

DIRECT = "direct"  # installed from a file or an address, so that an index may have another package of its name
EDITABLE = "editable"  # a folder that its owner works in, whose version says nothing


class Package(Struct, frozen=True, omit_defaults=True):
    """One installed package."""

    version: Annotated[str, Meta(pattern=rf"\A{VERSION_PATTERN}\Z")]
    # Empty for a package from an index, and the commit for one from git.
    origin: Annotated[str, Meta(pattern=rf"\A(|{DIRECT}|{EDITABLE}|{_COMMIT_PATTERN})\Z")] = ""

    @property
    def commit(self) -> str | None:
        return self.origin if is_commit(self.origin) else None

    def __str__(self) -> str:
        return f"{self.version} (commit {self.commit})" if self.commit else self.version


class Versions(Struct, frozen=True):
    """The Python and the packages of an environment."""

    python: Annotated[str, Meta(pattern=r"\A3\.[0-9]{1,3}\.[0-9]{1,3}\Z")]
    packages: dict[Name, Package]

    @property
    def python_version(self) -> tuple[int, ...]:
        return tuple(map(int, self.python.split(".")))

    def lines(self) -> list[str]:
        """`NAME VERSION [ORIGIN]` for Python, and then for each package."""
        packages = (f"{name} {package.version} {package.origin}".strip() for name, package in self.packages.items())
        return [f"python {self.python}", *packages]

    @classmethod
    def from_lines(cls, lines: Iterable[str]) -> "Versions":
        """The inverse of `lines`."""
        (_, python), *packages = map(str.split, lines)
        return cls(python, {name: Package(*rest) for name, *rest in packages})


class GitState(Struct, frozen=True):
    """Where a job's source folder stood in its repository."""

    commit: Annotated[str, Meta(pattern=rf"\A{_COMMIT_PATTERN}\Z")]
    dirty: bool  # whether the code's folder differed from that commit


def is_commit(text: str) -> bool:
    return bool(re.fullmatch(_COMMIT_PATTERN, text))
