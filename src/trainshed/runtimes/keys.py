"""Cache keys."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

# `hashlib` loads OpenSSL, which would add 2% to every job. CPython has a SHA-256 of its own, which will do for keys.
try:
    _sha256 = import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
except ImportError:
    _sha256 = import_module("hashlib").sha256


def digest(parts: object) -> str:
    """A short name for any value that JSON can hold."""
    return str(_sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20])


def content_digest(path: Path) -> str:
    import hashlib  # it is quicker for whole files

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: str | Path) -> tuple[int, int, int] | None:
    """A value that changes when the file does. None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
