"""Telling the user's own files from those of libraries."""

import filecmp
import linecache
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from glob import escape, glob

from trainshed.core.failure import SourceLine
from trainshed.diagnosis.tracebacks import Frame

_INSTALLED = r".*/(?:site|dist)-packages/(.+)"
_IN_AN_ENVIRONMENT = r"(?:^|/)(?:site-packages|dist-packages|lib/python3\.\d+)/"
# Where the source of a package lies that the job has installed from its own code.
_PROJECT_FOLDERS = ("", "src/", ".trainshed-packages/*/", ".trainshed-packages/*/src/")
_COPY_OF_A_PROJECT = r"^\.trainshed-packages/\d+/"
_MAX_TEXT_LENGTH = 200


class UserCode:
    """The files in the folders that hold a job's code on one host. The first folder is the working folder.

    `on_disk` tells where this process finds a path that the job's processes use.
    """

    def __init__(self, folders: Sequence[str], on_disk: Callable[[str], str]) -> None:
        self._on_disk = on_disk
        self._folders = [os.path.realpath(on_disk(folder)) for folder in folders]

    def holds(self, frame: Frame) -> bool:
        return self._name_of(frame.path) is not None

    def source_line(self, frame: Frame) -> SourceLine:
        """A frame that `holds` has accepted, with its file's name in the source folder and the text of its line."""
        name = self._name_of(frame.path)
        assert name
        text = linecache.getline(self._real_path(frame.path), frame.line).strip()
        function = None if frame.function == "<module>" else frame.function
        return SourceLine(name, frame.line, function, text[:_MAX_TEXT_LENGTH])

    def _name_of(self, path: str) -> str | None:
        """A file's path from the folder of code that it belongs to, or None if it is not the user's."""
        if not self._folders or not path.isprintable():  # any message may hold what looks like a frame
            return None
        real = self._real_path(path)
        if not os.path.isfile(real):  # such as <string>, or a Cython source
            return None
        for folder in self._folders:
            name = real.removeprefix(f"{folder}/")
            if name != real and not re.search(_IN_AN_ENVIRONMENT, name):
                return re.sub(_COPY_OF_A_PROJECT, "", name)
        installed = re.fullmatch(_INSTALLED, real)
        return self._source_of(real, installed[1]) if installed else None

    def _source_of(self, installed: str, name_in_site: str) -> str | None:
        """The name of the user's file of which an installed one is a copy, if there is one."""
        working_folder = self._folders[0]
        for project in _PROJECT_FOLDERS:
            for name in glob(project + escape(name_in_site), root_dir=working_folder):
                with suppress(OSError):
                    if filecmp.cmp(installed, os.path.join(working_folder, name), shallow=False):
                        return re.sub(_COPY_OF_A_PROJECT, "", name)
        return None

    def _real_path(self, path: str) -> str:
        return os.path.realpath(os.path.join(self._folders[0], self._on_disk(path)))
