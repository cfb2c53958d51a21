"""Reads libsvm's text: LABEL[:WEIGHT] [qid:QUERY] INDEX:VALUE ..., with the indexes taken as they are."""

from __future__ import annotations

import re
from array import array
from typing import Any, Iterable

import numpy

from trainshed_job.builtin_xgboost import rows
from trainshed_job.builtin_xgboost.errors import UserError
from trainshed_job.builtin_xgboost.rows import Rows

_MOST_SHOWN = 40  # characters of a bad line
_PAIRS = re.compile(rb"(?:[0-9]{1,9}:[^\s:]+(?:\s+|$))*")


def read(lines: Iterable[bytes], *, has_labels: bool) -> Rows:
    """The rows of these lines. Without `has_labels` a line may still start with a label, which is passed over."""
    table = _Table(has_labels)
    for number, line in enumerate(lines, 1):
        content = line.partition(b"#")[0].strip()
        try:
            if content:
                table.add(content)
        except ValueError:
            shown = content[:_MOST_SHOWN].decode(errors="replace")
            advice = " For CSV, give the content type text/csv." if "," in shown else ""
            raise UserError(f"Line {number} is not libsvm, such as '1 0:0.5 3:2': {shown!r}.{advice}") from None
    return table.rows()


class _Table:
    """The lines that have been read so far."""

    def __init__(self, has_labels: bool) -> None:
        self._has_labels = has_labels
        self._labels = array("f")
        self._weights = array("f")
        self._queries = array("q")
        self._indexes = array("i")
        self._values = array("f")
        self._lengths = array("i")

    def add(self, line: bytes) -> None:
        """Add a line that is not blank. Raises ValueError."""
        first, rest = _split_first(line)
        if self._has_labels or b":" not in first:
            label, has_weight, weight = first.partition(b":")
            self._labels.append(float(label))
            if has_weight:
                self._weights.append(float(weight))
            line = rest
        if line.startswith(b"qid:"):
            query, line = _split_first(line)
            self._queries.append(int(query.partition(b":")[2]))
        if not _PAIRS.fullmatch(line):
            raise ValueError(line)
        numbers = line.replace(b":", b" ").split()
        self._indexes.extend(map(int, numbers[::2]))
        self._values.extend(map(float, numbers[1::2]))
        self._lengths.append(len(numbers) // 2)

    def rows(self) -> Rows:
        features = rows.sparse(self._values, self._indexes, self._lengths)
        if not self._has_labels:
            return Rows(features)
        weights = self._for_all_or_none(self._weights, "a weight")
        return Rows(features, numpy.asarray(self._labels), weights, self._for_all_or_none(self._queries, "a qid"))

    def _for_all_or_none(self, values: array[Any], what: str) -> Any:
        if 0 < len(values) < len(self._lengths):
            raise UserError(f"Only {len(values)} of the {len(self._lengths)} lines have {what}.")
        return numpy.asarray(values) if values else None


def _split_first(line: bytes) -> tuple[bytes, bytes]:
    """The first word of a line, and the rest."""
    first, *rest = line.split(None, 1)
    return first, b"".join(rest)
