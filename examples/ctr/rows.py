"""The rows of a text table, however it was saved: gzip or not, tabs or commas, with or without a header."""

from __future__ import annotations

import csv
import gzip
import io
import json
import zlib
from pathlib import Path
from typing import IO, Callable, Iterator, TypeVar

T = TypeVar("T")
_GZIP_MAGIC = b"\x1f\x8b"


class DataError(Exception):
    """A file is not what its publisher's would be."""


def _opened(path: Path) -> IO[str]:
    """The file as text: unpacked if it is gzipped, and without its byte order mark."""
    with path.open("rb") as file:
        is_packed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    raw = gzip.open(path) if is_packed else path.open("rb")  # noqa: SIM115
    encoding = json.detect_encoding(raw.peek(4))  # it tells UTF-8 from UTF-16 by the first bytes, of any text
    return io.TextIOWrapper(raw, encoding, errors="replace")


def _fields(line: str, width: int) -> list[str]:
    """A line's fields, split at its commonest separator. Empty ones beyond the first `width` are dropped."""
    delimiter = max("\t,;", key=line.count)
    fields = line.rstrip("\n").split(delimiter)
    if '"' in line:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    fields = [field.strip() for field in fields]
    return fields if any(fields[width:]) else fields[:width]


def _is_heading(fields: list[str]) -> bool:
    """Whether these fields can only be a heading.

    A title, a comment or the columns' names. Even a damaged row has a number, or else is very short.
    """
    return not any(field.lstrip("-").replace(".", "").isdigit() for field in fields)


def read_rows(path: Path, width: int, parse: Callable[[list[str]], T]) -> Iterator[T]:
    """Each row of the file, as `parse` makes it from the row's fields. `parse` raises ValueError for a bad one."""
    number = 0
    has_rows = False
    try:
        with _opened(path) as file:
            for number, line in enumerate(file, 1):  # noqa: B007
                fields = _fields(line, width)
                if not any(fields) or line.startswith("|"):  # Adult's files have comments that begin so
                    continue
                if not has_rows and _is_heading(fields):
                    continue
                if len(fields) != width:
                    raise ValueError(f"it has {len(fields)} fields, not {width}")
                has_rows = True
                yield parse(fields)
    except (ValueError, csv.Error) as error:
        raise DataError(f"{path}, line {number}: {error}.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DataError(f"{path} is a damaged or unfinished gzip file, after line {number}.") from None
    if not has_rows:
        raise DataError(f"{path} has no rows.")
