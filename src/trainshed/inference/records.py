"""A file of inputs, cut into the bodies of requests without being read whole."""

import ast
import codecs
import io
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainshed.core.errors import InputError
from trainshed.core.text import size_text
from trainshed.inference.tables.settings import Choices, ModelInput
from trainshed.inference.tables.table import Table
from trainshed.system.files import marked_encoding

CSV, JSON_LINES, NPY = "text/csv", "application/jsonlines", "application/x-npy"
TYPES = {".csv": CSV, ".jsonl": JSON_LINES, ".ndjson": JSON_LINES, ".json": "application/json", ".npy": NPY}
TYPES |= {".tsv": CSV, ".libsvm": "text/libsvm", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png"}

_PIECE_BYTES = 1 << 20
_LARGEST_BYTES = 100_000_000  # of what cannot be cut; SageMaker's limit for batch transform
_SYNONYMS = dict.fromkeys(("application/jsons", "application/jsonl", "application/x-ndjson"), JSON_LINES)
_SYNONYMS |= {"text/tab-separated-values": CSV}


class Piece(NamedTuple):
    place: str  # for errors
    body: bytes
    content_type: str
    position: int  # in the file, after it
    rows: int | None = None  # None if they cannot be counted
    lines: Sequence[int] = ()  # that its rows start on

    def explained(self, cause: str) -> str:
        """An error of the model's, which counts the rows from the start of the piece."""

        def line(found: re.Match[str]) -> str:
            return f"line {self.lines[int(found[1]) - 1]}" if int(found[1]) <= len(self.lines) else found[0]

        return f"{self.place}: " + re.sub(r"\b(?:Row|row|Line) ([1-9][0-9]{0,8})(?= has| must| is not)", line, cause)


def media_type(content_type: str) -> str:
    """A content type without its parameters, and under its usual name."""
    plain = content_type.partition(";")[0].strip().lower()
    return _SYNONYMS.get(plain, plain)


def pieces(
    path: Path, content_type: str, rows: int, choices: Choices, model: ModelInput, note: Callable[[str], None]
) -> Iterator[Piece]:
    """The requests for a file. `note` gets each conclusion about how it is written."""
    kind = media_type(content_type)
    with path.open("rb") as file:
        if kind in (CSV, JSON_LINES, "text/libsvm"):
            text = io.TextIOWrapper(file, _encoding(file, content_type, note), newline="")
            records, sent_type = _records(path, _lines(path, text), kind, choices, model, note)
            yield from _grouped(path, records, sent_type, rows, file.tell)
        elif kind == NPY and (layout := _npy_layout(file)):
            yield from _npy_pieces(path, file, rows, *layout)
        elif (size := path.stat().st_size) > _LARGEST_BYTES:
            raise InputError(
                f"{path} is over {size_text(_LARGEST_BYTES)}, and only CSV, JSON Lines and NPY can be cut."
            )
        else:
            yield Piece(str(path), path.read_bytes(), content_type, size)


def _encoding(file: BinaryIO, content_type: str, note: Callable[[str], None]) -> str:
    """The declared charset, or else what `files.decode_text` would take, found without holding the file in memory."""
    declared = re.search(r'(?i)charset="?([\w-]+)', content_type)
    if declared:
        try:
            " ".encode(declared[1])
        except LookupError:
            raise InputError(f'--content-type names the charset "{declared[1]}", which is unknown.') from None
        return "utf-8-sig" if codecs.lookup(declared[1]).name == "utf-8" else declared[1]
    encoding = marked_encoding(file.read(4))
    file.seek(0)
    try:
        for _ in codecs.iterdecode(iter(lambda: file.read(_PIECE_BYTES), b""), encoding):
            pass
    except UnicodeError:
        if encoding == "utf-8-sig":
            note("it is not UTF-8, and is read as Windows-1252. --content-type 'TYPE; charset=NAME' names another")
            encoding = "cp1252"
    file.seek(0)
    return encoding


def _lines(path: Path, text: io.TextIOWrapper) -> Iterator[str]:
    number, previous = 0, ""
    try:
        while line := text.readline(_LARGEST_BYTES):
            # Python's csv module ends lines with CR CR LF on Windows, unless its caller takes care.
            is_rest_of_line_end = line == "\r\n" and previous.endswith("\r")
            previous = line
            if is_rest_of_line_end:
                continue
            number += 1
            if "\0" in line:
                raise InputError(f"{path}, line {number}, holds a NUL, so it is not text. Save it as UTF-8.")
            if len(line) == _LARGEST_BYTES:
                raise InputError(f"{path}, line {number}, is over {size_text(_LARGEST_BYTES)}.")
            yield line
    except UnicodeError:
        raise InputError(f"{path} is not {text.encoding} after line {number}. Save it as UTF-8.") from None


def _records(
    path: Path, lines: Iterator[str], kind: str, choices: Choices, model: ModelInput, note: Callable[[str], None]
) -> tuple[Iterator[tuple[int, str]], str]:
    """The records with the line that each starts on, and the content type to send them as."""
    if kind != CSV:
        numbered = islice(enumerate(lines, 1), choices.skip_lines, None)
        return ((number, line.rstrip("\r\n")) for number, line in numbered if line.strip()), kind
    table = Table(str(path), lines, choices, model, note)
    if model.has_handler or not table.text_columns:
        return table.records(), CSV
    # Otherwise a row's answer could depend on which rows share its request.
    return table.records(), f"{CSV}; text-columns={'+'.join(map(str, table.text_columns))}"


def _grouped(
    path: Path, records: Iterator[tuple[int, str]], content_type: str, rows: int, tell: Callable[[], int]
) -> Iterator[Piece]:
    for first, record in records:
        group, size = {first: record}, len(record)
        while len(group) < rows and size < _PIECE_BYTES and (following := next(records, None)):
            group[following[0]], size = following[1], size + len(following[1])
        place = f"{path}, line {first}" if len(group) == 1 else f"{path}, lines {first} to {max(group)}"
        body = "".join(f"{line}\n" for line in group.values()).encode()
        yield Piece(place, body, content_type, tell(), len(group), list(group))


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
        # A flat array may be one row of many values.
        yield Piece(f"{path}, rows {first + 1} to {first + taken}", body, NPY, file.tell(), taken if shape else None)
