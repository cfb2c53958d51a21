"""Keeps arrays of texts small. NumPy pads each text to the length of the longest, which can take far more memory."""

from __future__ import annotations

from itertools import chain
from typing import Any

_HARMLESS_BYTES = 16 << 20
_MOST_GROWTH = 4
_CHARACTER_BYTES = 4
_POINTER_BYTES = 8
_NUMBER_CHARACTERS = 32  # what NumPy sets aside for a number that stands among texts


def are_uneven(value: Any) -> bool:
    """Whether these nested lists hold texts that padding would make both large and several times their size."""
    if not isinstance(value, (list, tuple)):
        return False
    items = value
    kinds = set(map(type, items))
    while kinds and kinds <= {list, tuple}:
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))
    if not any(issubclass(kind, (str, bytes)) for kind in kinds):
        return False
    lengths = [len(item) for item in items if isinstance(item, (str, bytes))]
    width = max(lengths)
    if len(lengths) < len(items):
        width = max(width, _NUMBER_CHARACTERS)
    padded_bytes = len(items) * width * _CHARACTER_BYTES
    own_bytes = len(items) * _POINTER_BYTES + sum(lengths) * _CHARACTER_BYTES
    return padded_bytes > max(_HARMLESS_BYTES, _MOST_GROWTH * own_bytes)


def as_objects(value: Any) -> Any:
    """An array that refers to the texts, and so needs no padding."""
    import numpy

    array = numpy.array(value, dtype=object)
    if any(isinstance(item, (list, tuple, dict)) for item in array.flat):
        raise ValueError("it must have rows of one length")
    return array
