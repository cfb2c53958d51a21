"""Two open files, around all others of this process, by which the supervisor sees what its death has closed."""

from __future__ import annotations

import atexit
import fcntl
import os
import sys

TYPE_CHECKING = False  # importing typing would slow every interpreter's start
if TYPE_CHECKING:
    from typing import Callable

_HIGH_DESCRIPTOR = 1000  # under the usual limit of 1,024

_marks: list[tuple[int, os.stat_result]] = []


class _AfterSite:
    """The .pth file that runs us holds the lowest descriptor. `site` has closed it when it looks for sitecustomize."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(self, name: str, *_: object) -> None:
        if name == "sitecustomize":
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            self._action()


def install(folder: str) -> None:
    def renew() -> None:
        _drop()
        try:
            stem = f"{folder}/{os.getpid()}"
            for name, lowest in ((f"{stem}.low", 3), (f"{stem}.high", _HIGH_DESCRIPTOR)):
                opened = os.open(name, os.O_WRONLY | os.O_CREAT)
                os.unlink(name)
                _marks.append((opened, os.fstat(opened)))
                if opened < lowest:
                    _marks[-1] = (fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, lowest), _marks[-1][1])
                    os.close(opened)
        except OSError:
            _drop()

    renew()
    sys.meta_path.insert(0, _AfterSite(renew))
    os.register_at_fork(after_in_child=renew)
    atexit.register(_drop)  # what is left open at an orderly exit is finished


def _drop() -> None:
    while _marks:
        descriptor, status = _marks.pop()
        try:
            if os.path.samestat(os.fstat(descriptor), status):  # the script may have closed it, and opened another
                os.close(descriptor)
        except OSError:
            pass
