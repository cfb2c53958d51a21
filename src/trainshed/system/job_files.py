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
# A dotted key of TOML with more parts than that limit. Each part is bare, "quoted" or 'quoted'.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = rf"(?m)(?:^|[{{,\[])(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{nesting.MAX_DEPTH + 1}}}"
_CURLY_QUOTE = "[\u2018\u2019\u201c\u201d]"
_NO_BREAK_SPACE = "\u00a0"
_MAX_SHOWN_CHARACTERS = 200
_ESCAPE_ADVICE = (
    " In double quotes a backslash starts an escape: write a regular expression in 'single quotes'"
    " (TOML), or double each backslash."
)


def read_job_file(path: Path) -> dict[str, Any]:
    """Read the table that a file holds. Raises InputError, with the faulty line if there is one."""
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
    import tomllib  # a job that is run from a script has no use for it

    # tomllib's time and memory grow with the square of a key's length, so long keys are looked for first.
    if re.search(_DEEP_KEY, text):
        raise ValueError(_TOO_DEEP)
    return _within_depth(lambda: tomllib.loads(text, parse_float=WrittenFloat))


def _within_depth(parse: Callable[[], T]) -> T:
    """Call a parser, and raise ValueError if what it reads is nested too deeply."""
    try:
        values = parse()
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if nesting.is_too_deep(values):
        raise ValueError(_TOO_DEEP)
    return values


def _parse_json(text: str) -> Any:
    """Parse JSON as strictly as TOML: no key may be given twice."""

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
    line = _faulty_line(complaint, text)
    if "escape" in complaint:
        advice = _ESCAPE_ADVICE
    elif re.search(_CURLY_QUOTE, line):
        advice = " Use straight quotes, not curly ones."
    elif _NO_BREAK_SPACE in line:
        advice = " The line holds a no-break space; type an ordinary one."
    else:
        advice = ""
    return f"{advice}\n    {line}" if line else advice


def _faulty_line(complaint: str, text: str) -> str:
    """The line of the text whose number a parser's message gives, or nothing."""
    found = re.search(r"line (\d+)", complaint)
    lines = text.split("\n")
    if not found or int(found[1]) > len(lines):
        return ""
    return lines[int(found[1]) - 1].strip()[:_MAX_SHOWN_CHARACTERS]
