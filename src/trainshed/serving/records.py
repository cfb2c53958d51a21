"""A file of inputs, cut into the bodies of requests without being read whole."""

import ast
import codecs
import csv
import io
import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainshed.vocabulary.errors import InputError
from trainshed.vocabulary.text import size_text

CSV, JSON_LINES, NPY = "text/csv", "application/jsonlines", "application/x-npy"
TYPES = {".csv": CSV, ".jsonl": JSON_LINES, ".ndjson": JSON_LINES, ".json": "application/json", ".npy": NPY}
TYPES |= {".libsvm": "text/libsvm", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png"}

_PIECE_BYTES = 1 << 20
_LARGEST_BYTES = 100_000_000  # of what cannot be cut; SageMaker's limit for batch transform
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Piece(NamedTuple):
    place: str  # for errors
    body: bytes
    position: int  # in the file, after it
    lines: Sequence[int] = ()  # that its rows start on

    def explained(self, cause: str) -> str:
        """An error of the model's, which counts the rows from the start of the piece."""

        def line(found: re.Match[str]) -> str:
            return f"line {self.lines[int(found[1]) - 1]}" if int(found[1]) <= len(self.lines) else found[0]

        return f"{self.place}: " + re.sub(r"\b(?:Row|row|Line) ([1-9][0-9]{0,8})(?= has| must| is not)", line, cause)


def pieces(
    path: Path, content_type: str, rows: int, has_header: bool | None, say: Callable[[str], None]
) -> Iterator[Piece]:
    with path.open("rb") as file:
        if content_type in (CSV, JSON_LINES, "text/libsvm"):
            encoding = "utf-16" if file.peek(2)[:2] in _WIDE_MARKS else "utf-8-sig"
            records = _records(path, text := io.TextIOWrapper(file, encoding, newline=""), is_csv=content_type == CSV)
            first = list(islice(records, 2))
            if content_type == CSV and first and (_looks_like_header(first) if has_header is None else has_header):
                say(f"{path.name}: its first row is taken for a header, and the columns in their order")
                del first[0]
            yield from _grouped(path, chain(first, records), rows, text.buffer.tell)
        elif content_type == NPY and (layout := _npy_layout(file)):
            yield from _npy_pieces(path, file, rows, *layout)
        elif (size := path.stat().st_size) > _LARGEST_BYTES:
            raise InputError(
                f"{path} is over {size_text(_LARGEST_BYTES)}, and only CSV, JSON Lines and NPY can be cut."
            )
        else:
            yield Piece(str(path), path.read_bytes(), size)


def _records(path: Path, text: io.TextIOWrapper, *, is_csv: bool) -> Iterator[tuple[int, str]]:
    """With the line that each starts on. A quoted field of CSV may hold line ends.

    A row of empty fields counts, unless only such rows follow: spreadsheets pad with them.
    """
    number, taken, held = 0, list[str](), list[tuple[int, str]]()

    def lines() -> Iterator[str]:
        nonlocal number
        while line := text.readline(_LARGEST_BYTES):
            number += 1
            taken.append(line)
            yield line

    csv.field_size_limit(_LARGEST_BYTES)
    try:
        for _ in csv.reader(lines(), strict=True) if is_csv else lines():
            if (record := "".join(taken).rstrip("\r\n")).strip():
                held.append((number - len(taken) + 1, record))
                if not is_csv or record.strip(" \t,"):
                    yield from held
                    held.clear()
            taken.clear()
    except csv.Error as error:
        raise InputError(f"{path}, line {number - len(taken) + 1}, is not CSV: {error}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 after line {number}. Save it as that.") from None


def _looks_like_header(first: list[tuple[int, str]]) -> bool:
    """No number in the first row, and some in the second."""

    def is_number(field: str) -> bool:
        try:
            return math.isfinite(float(field))
        except ValueError:
            return False

    return [any(map(is_number, re.split(r'[,;\t"]', record))) for _, record in first] == [False, True]


def _grouped(path: Path, records: Iterator[tuple[int, str]], rows: int, tell: Callable[[], int]) -> Iterator[Piece]:
    for first, record in records:
        group, size = {first: record}, len(record)
        while len(group) < rows and size < _PIECE_BYTES and (following := next(records, None)):
            group[following[0]], size = following[1], size + len(following[1])
        place = f"{path}, line {first}" if len(group) == 1 else f"{path}, lines {first} to {max(group)}"
        yield Piece(place, "".join(f"{line}\n" for line in group.values()).encode(), tell(), list(group))


def _npy_layout(file: BinaryIO) -> tuple[dict[str, object], int, tuple[int, ...]] | None:
    """Its header, its count of rows and their shape. None unless it lies row after row."""
    try:
        magic, length = struct.unpack("<8sH", file.read(10))
        header = ast.literal_eval(file.read(length).decode())
        count, *shape = map(int, header["shape"])
        is_plain = magic == b"\x93NUMPY\x01\x00" and not header["fortran_order"] and "O" not in header["descr"]
    except (struct.error, ValueError, SyntaxError, KeyError, TypeError, RecursionError):
        return None
    return (header, count, tuple(shape)) if is_plain and count > 0 else None


def _npy_pieces(
    path: Path, file: BinaryIO, rows: int, header: dict[str, object], count: int, shape: tuple[int, ...]
) -> Iterator[Piece]:
    row_bytes = (path.stat().st_size - file.tell()) // count
    rows = max(1, min(rows, _PIECE_BYTES // max(1, row_bytes)))
    for first in range(0, count, rows):
        taken = min(rows, count - first)
        text = f"{header | {'shape': (taken, *shape)}}\n".encode()
        body = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text + file.read(taken * row_bytes)
        yield Piece(f"{path}, rows {first + 1} to {first + taken}", body, file.tell())
