"""Reading a job file, TOML or JSON, into loose values."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from trainshed.core import nesting
from trainshed.core.errors import InputError, explain
from trainshed.core.spellings import WrittenFloat
from trainshed.system.files import read_text, require_regular_file

SUFFIXES = (".toml", ".json")
MAX_BYTES = 1_000_000

T = TypeVar("T")

_TOO_DEEP = f"it is nested deeper than the limit of {nesting.MAX_DEPTH} levels"
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = rf"(?m)(?:^|[{{,\[])(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{nesting.MAX_DEPTH + 1}}}"
_ESCAPE_ADVICE = (
    " In double quotes a backslash starts an escape: write a regular expression in 'single quotes'"
    " (TOML), or double each backslash."
)


def read_job_file(path: Path) -> dict[str, Any]:
    try:
        require_regular_file(path)
        text = read_text(path, MAX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the job file: {explain(error)}") from None
    language = path.suffix[1:].upper()
    try:
        values = _parse_json(text) if language == "JSON" else parse_toml(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid {language}: {error}.{_advice(str(error), text)}") from None
    if not isinstance(values, dict):
        raise InputError(f'{path} must hold one object, such as {{"entry_point": "train.py"}}.')
    return values


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raises ValueError for what is wrong with it, too deep a nesting included."""
    import tomllib

    # tomllib's time and memory grow with the square of a key's length, so long keys are looked for first.
    if re.search(_DEEP_KEY, text):
        raise ValueError(_TOO_DEEP)
    return _within_depth(lambda: tomllib.loads(text, parse_float=WrittenFloat))


def _within_depth(parse: Callable[[], T]) -> T:
    try:
        values = parse()
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if nesting.is_too_deep(values):
        raise ValueError(_TOO_DEEP)
    return values


def _parse_json(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:
                raise ValueError(f'the key "{key}" is given twice')
            table[key] = value
        return table

    return _within_depth(lambda: json.loads(text, parse_float=WrittenFloat, object_pairs_hook=without_repeats))


def _advice(complaint: str, text: str) -> str:
    """The line that the parser complains of, and the likely slip in it."""
    number = re.search(r"line (\d+)", complaint)
    lines = text.split("\n")
    line = lines[int(number[1]) - 1].strip()[:200] if number and int(number[1]) <= len(lines) else ""
    if "escape" in complaint:
        advice = _ESCAPE_ADVICE
    elif re.search("[\u2018\u2019\u201c\u201d]", line):
        advice = " Use straight quotes, not curly ones."
    elif "\u00a0" in line:
        advice = " The line holds a no-break space; type an ordinary one."
    else:
        advice = ""
    return f"{advice}\n    {line}" if line else advice
