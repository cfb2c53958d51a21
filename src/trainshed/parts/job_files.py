"""Reading a job file, TOML or JSON, into loose values."""

import json
import re
from pathlib import Path
from typing import Any

from trainshed.parts.files import read_text
from trainshed.vocabulary.errors import InputError, explain
from trainshed.vocabulary.spec_parsing import WrittenFloat

SUFFIXES = (".toml", ".json")

_ESCAPE_ADVICE = (
    " In double quotes a backslash starts an escape: write a regular expression in 'single quotes'"
    " (TOML), or double each backslash."
)


def read_job_file(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
    except OSError as error:
        raise InputError(f"Cannot read the job file: {explain(error)}") from None
    language = path.suffix[1:].upper()
    try:
        values = _parse_json(text) if language == "JSON" else _parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {language}: {error}.{_advice(str(error), text)}") from None
    if not isinstance(values, dict):
        raise InputError(f'{path} must hold one object, such as {{"entry_point": "train.py"}}.')
    return values


def _parse_toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text, parse_float=WrittenFloat)


def _parse_json(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:
                raise ValueError(f'the key "{key}" is given twice')
            table[key] = value
        return table

    return json.loads(text, parse_float=WrittenFloat, object_pairs_hook=without_repeats)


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
