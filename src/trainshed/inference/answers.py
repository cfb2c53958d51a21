"""The model's answer to a piece of a file: checked for one answer a row, and made safe for a spreadsheet."""

import csv
import io
import json
import re
from typing import Any

from trainshed.core.errors import InputError
from trainshed.core.text import counted, spreadsheet_text
from trainshed.inference.records import CSV, Piece, media_type
from trainshed.inference.tables.table import as_line
from trainshed.inference.worker import JSON, Answer

# A quick first look: any sign that can begin a formula, but for the minus of a plain number.
_MAY_HOLD_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9]*+\.?[0-9]++(?:e-?[0-9]++)?(?:[,\n]|$))")


def checked(piece: Piece, answer: Answer) -> str | None:
    """The text to write, with a line end, or None if the answer is no text. Raises unless each row has an answer."""
    kind = media_type(answer.content_type)
    if not kind.startswith(("text/", JSON)):
        return None
    text = answer.body.decode(errors="surrogateescape")
    if text and not text.endswith("\n"):
        text += "\n"
    if piece.rows is None:
        return text
    if kind == CSV:
        rows = _csv_rows(text)
        has_all_in_one_row = piece.rows > 1 and len(rows) == 1 and len(rows[0]) == piece.rows
        if has_all_in_one_row:  # as SageMaker's XGBoost answers
            return "".join(f"{as_line([cell])}\n" for cell in rows[0])
        count = len(rows)
    elif piece.rows == 1:
        count = 0 if text.strip() in ("", "[]") else 1
    elif kind == JSON:
        count = _count_in_json(text, piece.rows)
    else:
        count = text.count("\n")
    if count != piece.rows:
        raise InputError(
            f"{piece.place}: the model gave {counted(count, 'answer')} for {counted(piece.rows, 'row')}."
            " Its handlers must neither expect a header nor write one. If they take one row at a time, add --rows 1."
        )
    return text


def without_formulas(text: str) -> str:
    """CSV in which each cell that a spreadsheet would run is marked as text. It is unchanged if there is none."""
    if not _MAY_HOLD_FORMULA.search(text):
        return text
    rows = _csv_rows(text)
    safe_rows = [list(map(spreadsheet_text, row)) for row in rows]
    return text if safe_rows == rows else "".join(f"{as_line(row)}\n" for row in safe_rows)


def _csv_rows(text: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text, newline="")))


def _count_in_json(text: str, expected: int) -> int:
    """How many answers a JSON text holds: `expected` if any of its lists is that long, and else its longest."""
    try:
        lengths = _list_lengths(json.loads(text))
    except (ValueError, RecursionError):  # a handler that names no type is taken to give what was asked for
        return text.count("\n")
    return expected if expected in lengths else max(lengths, default=1)


def _list_lengths(value: Any) -> list[int]:
    """The lengths of the lists that may have an entry for each row, as in {"predictions": [...]}."""
    if isinstance(value, dict):
        return [length for item in value.values() for length in _list_lengths(item)]
    if isinstance(value, list):
        return [len(value)]
    return []
