"""Numbers as the user wrote them: `3.10` may be a version and `1234e56` a commit, which a float would rewrite."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_JSON_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|-?Infinity|NaN"


class WrittenFloat(float):
    """A number that remembers how it was written, and is printed so."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text


class _MinusZero(int):
    """The only whole number of JSON's that Python would print in another way."""

    def __repr__(self) -> str:
        return "-0"


def parse(text: str) -> Any:
    """JSON whose numbers remember their spelling, or the text itself if it is not JSON."""
    try:
        return json.loads(text, parse_float=WrittenFloat, parse_constant=WrittenFloat, parse_int=_whole_number)
    except (ValueError, RecursionError):
        return text


def as_json(value: Any) -> str:
    """A value as JSON, with each number as it was written."""
    if isinstance(value, WrittenFloat | _MinusZero) and re.fullmatch(_JSON_NUMBER, repr(value)):
        return repr(value)
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    if isinstance(value, dict):
        entries = (f"{json.dumps(name)}: {as_json(item)}" for name, item in value.items())
        return f"{{{', '.join(entries)}}}"
    return json.dumps(value, default=str)


def to_keep(values: Iterable[Any]) -> list[str]:
    """The JSON of those values that hold a number whose spelling would be lost."""
    return [as_json(value) for value in values if _holds_unusual_number(value)]


def restored(values: Mapping[str, Any], spellings: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """The hyperparameters with their numbers as written. A spelling counts only while it means the present value."""
    result = dict(values)
    for name in values.keys() & spellings.keys():
        for written in map(parse, spellings[name]):
            if json.dumps(written) == json.dumps(values[name]):
                result[name] = written
    return result


def _whole_number(text: str) -> int:
    return _MinusZero() if text == "-0" else int(text)


def _holds_unusual_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_unusual_number, value.values() if isinstance(value, dict) else value))
    if isinstance(value, WrittenFloat):
        return value.text != repr(float(value))
    return isinstance(value, _MinusZero)
