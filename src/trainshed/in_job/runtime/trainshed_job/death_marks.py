"""Two open files, around all others of this process, by which the supervisor sees what its death has closed."""

from __future__ import annotations

import atexit
import fcntl
import os

_HIGH_DESCRIPTOR = 1000  # under the usual limit of 1,024

_marks: list[tuple[int, os.stat_result]] = []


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
