"""Applying `.gitignore` and `.trainshedignore`, with git's rules of precedence."""

import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from trainshed.system.files import read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_FILES = (".gitignore", ".trainshedignore")  # the later one wins, so `!name` there brings a file back


class _Patterns(Struct, frozen=True):
    """The patterns of one folder's ignore files."""

    spec: "GitIgnoreSpec"
    files: list[Path]  # the one that each pattern is from


class IgnoreRules:
    """Says which paths below `root` are ignored. Ignore files above it count too, up to the top of its repository."""

    def __init__(self, root: Path, entry_point: str) -> None:
        self._root = root
        self._patterns: dict[Path, _Patterns | None] = {}
        self._top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        # A repository that ignores the job's own folder (a build folder, a home under git) has no say in it.
        if self._top != root and (self.ignoring_file(".", is_folder=True) or self.ignoring_file(entry_point)):
            self._top = root

    def ignoring_file(self, name: str, *, is_folder: bool = False) -> str | None:
        """The ignore file that ignores a path, or None. Both are relative to the root.

        The nearest ignore file that mentions the path decides.
        """
        path = self._root / name
        for folder in path.parents:
            if folder not in self._patterns:
                self._patterns[folder] = _read_patterns(folder)
            patterns = self._patterns[folder]
            if patterns:
                relative = str(path.relative_to(folder))
                match = patterns.spec.check_file(f"{relative}/" if is_folder else relative)
                if match.index is not None:
                    return os.path.relpath(patterns.files[match.index], self._root) if match.include else None
            if folder == self._top:
                break
        return None


def _read_patterns(folder: Path) -> _Patterns | None:
    """The patterns of this folder's own ignore files, or None if it has none."""
    found = None
    for file in (folder / name for name in _FILES):
        if os.path.isfile(file):
            spec = _compile(read_text(file).splitlines())
            files = [file] * len(spec)
            found = _Patterns(found.spec + spec, found.files + files) if found else _Patterns(spec, files)
    return found


def _compile(lines: list[str]) -> "GitIgnoreSpec":
    """Compile the lines of an ignore file. As in git, a line that is no valid pattern is skipped."""
    from pathspec import GitIgnoreSpec  # slow to import, and needed only where there is an ignore file

    with warnings.catch_warnings(action="ignore"):
        try:
            return GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error):
            if len(lines) <= 1:
                return GitIgnoreSpec([])
            # Compile each line by itself, so that only the invalid ones are lost.
            return GitIgnoreSpec([pattern for line in lines for pattern in _compile([line]).patterns])
