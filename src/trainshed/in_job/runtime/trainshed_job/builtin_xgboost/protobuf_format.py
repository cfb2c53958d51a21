"""Reads recordio-protobuf: RecordIO, in which each record is one row as SageMaker's `Record` message.

A Record maps names to Values, for its features (field 1) and for its label (field 2), and XGBoost uses the name
"values". A Value holds a tensor, whose fields are its values (1), and if it is sparse their indexes (2) and its
shape (3). Reading these few fields here spares each job the protobuf package and a compiled schema.
"""

from __future__ import annotations

from typing import Any, BinaryIO, Iterator, NamedTuple

import numpy

from trainshed_job.builtin_xgboost import rows
from trainshed_job.builtin_xgboost.errors import UserError
from trainshed_job.builtin_xgboost.rows import Rows
from trainshed_job.pipes.framing import RecordError, read_records

_FEATURES, _LABEL = 1, 2  # of a Record
_NAME, _VALUE = 1, 2  # of a map's entry
_FLOAT32, _FLOAT64, _INT32 = 2, 3, 7  # of a Value
_VALUES, _INDEXES, _SHAPE = 1, 2, 3  # of a tensor
_LENGTH_DELIMITED = 2  # the wire type of all of these
_LONGEST_VARINT_BITS = 70
_MAX_WIDTH = 2**31 - 1


class _Tensor(NamedTuple):
    values: Any
    indexes: list[int]
    shape: list[int]

    @property
    def is_sparse(self) -> bool:
        return bool(self.indexes) or not len(self.values)


def read(file: BinaryIO, *, has_labels: bool) -> Rows:
    """The rows in a file. Without `has_labels`, any labels are passed over."""
    tensors = []
    labels = []
    try:
        for record in read_records(file):
            features, label = _row(record)
            if has_labels and (label is None or len(label.values) != 1):
                raise ValueError('it needs a label of one number, under the name "values"')
            tensors.append(features)
            if has_labels and label:
                labels.append(label.values[0])
    except RecordError as error:
        _title, _, fault = str(error).partition(": ")
        raise UserError(f"The data is not RecordIO: {fault}") from None
    except ValueError as error:
        raise UserError(f"Record {len(tensors) + 1} is not a row in recordio-protobuf: {error}.") from None
    return Rows(_features(tensors), numpy.array(labels, numpy.float32) if has_labels else None)


def _features(tensors: list[_Tensor]) -> Any:
    """The rows' tensors as one table, which is sparse if any of them is."""
    lengths = [len(tensor.values) for tensor in tensors]
    values = numpy.concatenate([[], *(tensor.values for tensor in tensors)]).astype(numpy.float32)
    if any(tensor.is_sparse for tensor in tensors):
        indexes = [index for tensor in tensors for index in tensor.indexes or range(len(tensor.values))]
        width = max((size for tensor in tensors for size in tensor.shape[:1]), default=1)
        return rows.sparse(values, indexes, lengths, width)
    for number, length in enumerate(lengths, 1):
        if length != lengths[0]:
            raise UserError(f"Record {number} has {length} features, and record 1 has {lengths[0]}.")
    return values.reshape(len(lengths), max(lengths, default=0))


def _row(record: bytes) -> tuple[_Tensor, _Tensor | None]:
    """A Record's features and its label. Raises ValueError."""
    found = {}
    for field, content in _fields(record):
        if field in (_FEATURES, _LABEL):
            entry = dict(_fields(content))
            if entry.get(_NAME) == b"values":
                found[field] = _tensor(entry.get(_VALUE, b""))
    if _FEATURES not in found:
        raise ValueError('it has no features under the name "values"')
    return found[_FEATURES], found.get(_LABEL)


def _tensor(value: bytes) -> _Tensor:
    """The tensor in a Value."""
    kind, content = next(_fields(value), (None, b""))
    if kind not in (_FLOAT32, _FLOAT64, _INT32):
        raise ValueError("it holds no tensor of numbers")
    parts = dict(_fields(content))
    packed = parts.get(_VALUES, b"")
    if kind == _INT32:  # a negative one is written as its 64 bits
        values = numpy.array(_varints(packed), numpy.uint64).astype(numpy.int64)
    else:
        values = numpy.frombuffer(packed, "<f4" if kind == _FLOAT32 else "<f8")
    tensor = _Tensor(values, _varints(parts.get(_INDEXES, b"")), _varints(parts.get(_SHAPE, b"")))
    if tensor.indexes and len(tensor.indexes) != len(values):
        raise ValueError(f"it has {len(values)} values for {len(tensor.indexes)} indexes")
    if max([0, *tensor.indexes, *tensor.shape]) > _MAX_WIDTH:
        raise ValueError(f"it has more than {_MAX_WIDTH:,} features")
    return tensor


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the content of each field of a message."""
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        length, position = _varint(message, position)
        if key & 0b111 != _LENGTH_DELIMITED or position + length > len(message):
            raise ValueError("it is no Record message")
        yield key >> 3, message[position : position + length]
        position += length


def _varints(packed: bytes) -> list[int]:
    numbers = []
    position = 0
    while position < len(packed):
        number, position = _varint(packed, position)
        numbers.append(number)
    return numbers


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at a position, and the position after it. Each byte has seven of its bits, and says if more follow."""
    number = 0
    shift = 0
    while position < len(data) and shift < _LONGEST_VARINT_BITS:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number % 2**64, position
    raise ValueError("it is no Record message")
