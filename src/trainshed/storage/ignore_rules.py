"""Applying `.gitignore` and `.trainshedignore`, with git's rules of precedence."""

import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.system.files import read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_FILES = (".gitignore", ".trainshedignore")  # the later one wins, so `!name` there brings a file back


class IgnoreRules:
    """Says which paths below `root` are ignored. Ignore files above it count too, up to the top of its repository."""

    def __init__(self, root: Path, entry_point: str) -> None:
        self._root = root
        self._specs: dict[Path, GitIgnoreSpec | None] = {}
        self._top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        # A repository that ignores the job's own folder (a build folder, a home under git) has no say in it.
        if self._top != root and (self.ignores(".", is_folder=True) or self.ignores(entry_point)):
            self._top = root

    def ignores(self, name: str, *, is_folder: bool = False) -> bool:
        """Whether a path, relative to the root, is ignored. The nearest ignore file that mentions it decides."""
        path = self._root / name
        for folder in path.parents:
            spec = self._spec(folder)
            if spec:
                relative = str(path.relative_to(folder))
                is_ignored = spec.check_file(f"{relative}/" if is_folder else relative).include
                if is_ignored is not None:
                    return is_ignored
            if folder == self._top:
                break
        return False

    def _spec(self, folder: Path) -> "GitIgnoreSpec | None":
        """The patterns of this folder's own ignore files, or None if it has none."""
        if folder not in self._specs:
            texts = [read_text(folder / name) for name in _FILES if os.path.isfile(folder / name)]
            self._specs[folder] = _compile("\n".join(texts).splitlines()) if texts else None
        return self._specs[folder]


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
