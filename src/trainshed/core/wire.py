"""JSON, one value a line: the only form in which anything crosses a process boundary or is stored.

The standard library does the text and msgspec the types, because msgspec's own JSON has no NaN
(a legal hyperparameter) and no lone surrogates (a legal file name).
"""

import json
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


def encode(value: object) -> bytes:
    """A value as one line of JSON, in ASCII."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode() + b"\n"


def decode(line: bytes | str, kind: type[T]) -> T:
    """The value of this type in a line of JSON. Raises ValueError if there is none."""
    return msgspec.convert(json.loads(line), kind)


class Decoder(Generic[T]):
    """Turns a byte stream, however it is cut, back into values."""

    def __init__(self, kind: Any, *, skip_damaged: bool = False) -> None:
        self._kind = kind
        self._skip_damaged = skip_damaged  # for files, which a power cut or a full disk can tear
        self._unfinished = b""

    def feed(self, data: bytes) -> list[T]:
        """The values in the lines that these bytes complete."""
        if self._skip_damaged:
            return [value for value in self.feed_marking_damage(data) if value is not None]
        return [decode(line, self._kind) for line in self._lines(data)]

    def feed_marking_damage(self, data: bytes) -> list[T | None]:
        """As `feed`, with None for each line that cannot be read."""
        values: list[T | None] = []
        for line in self._lines(data):
            try:
                values.append(decode(line, self._kind))
            except (ValueError, RecursionError, msgspec.ValidationError):
                values.append(None)
        return values

    def _lines(self, data: bytes) -> list[bytes]:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return lines
