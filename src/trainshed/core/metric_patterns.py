"""What can be known about a metric's pattern without running it."""

import re
from collections.abc import Iterator
from typing import Any

MAX_LENGTH = 2000
MAX_DEPTH = 50
MAX_EXPANDED_SIZE = 10_000  # compiling writes out each repeat, so `(a{1000}){1000}` would take a million steps

_parser: Any = re._parser  # type: ignore[attr-defined]


def fault(pattern: str) -> str | None:
    """What keeps the pattern from being used, as the end of a sentence about it."""
    if len(pattern) > MAX_LENGTH:
        return f"is longer than {MAX_LENGTH:,} characters"
    try:
        groups = re.compile(pattern).groups
        size = _expanded_size(_parser.parse(pattern), 0)
    except RecursionError:
        return f"is nested more than {MAX_DEPTH} levels deep"
    except (re.error, OverflowError, ValueError) as error:
        return f"is not a regular expression: {error}"
    if not groups:
        return "needs parentheses around the number, as in 'loss=(\\S+)'"
    if size > MAX_EXPANDED_SIZE:
        return f"has more than {MAX_EXPANDED_SIZE:,} parts when its repeats are written out"
    return None


def required_texts(pattern: str) -> list[str]:
    """Texts that every match holds, the longest first. A line that lacks one need not be searched."""
    parsed = _parser.parse(pattern)
    if parsed.state.flags & re.IGNORECASE:
        return []
    letters = "".join(chr(value) if str(kind) == "LITERAL" else "\n" for kind, value in parsed)
    runs = [run for run in letters.split("\n") if run]
    return sorted(runs, key=len, reverse=True)


def for_regex_package(pattern: str) -> str:
    """The pattern with its literal braces escaped: `regex` would read `{e}` or `{s}` as a wish for fuzzy matching."""
    escape_or_repeat = r"\\N\{[^}]*\}|\\.|\{[0-9]+\}|\{[0-9]*,[0-9]*\}"
    return re.sub(rf"({escape_or_repeat})|\{{", lambda found: found[1] or r"\{", pattern)


def _expanded_size(parsed: Any, depth: int) -> int:
    """How many parts a parsed pattern has once its repeats are written out."""
    if depth > MAX_DEPTH:
        raise RecursionError
    size = 0
    for kind, value in parsed:
        inner = sum(_expanded_size(part, depth + 1) for part in _subpatterns(value))
        copies = value[0] + 1 if str(kind).endswith("_REPEAT") else 1  # the required ones, and one for the rest
        size += copies * max(1, inner)
    return size


def _subpatterns(value: Any) -> Iterator[Any]:
    """The patterns nested directly in one item of a parsed pattern."""
    if isinstance(value, _parser.SubPattern):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _subpatterns(item)
