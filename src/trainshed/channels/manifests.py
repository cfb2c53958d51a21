"""SageMaker's two kinds of manifest, as text."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trainshed.parts.storage.blobs import StorageError
from trainshed.vocabulary import locations
from trainshed.vocabulary.errors import did_you_mean


class Listed(NamedTuple):
    place: str  # where the manifest says it, for errors
    name: str
    parts: tuple[str | bytes, ...]  # locations to read, and values to send as they are


def plain(text: str, source: str) -> Iterator[Listed]:
    """`[{"prefix": "s3://bucket/p/"}, "a", "b"]`."""
    advice = ' If it has one object on each line, set data_type = "AugmentedManifestFile"'
    entries = _json(text, source, 1, advice if text.lstrip().startswith("{") else "")
    first = entries[0] if isinstance(entries, list) and entries else None
    if not isinstance(first, dict) or not isinstance(prefix := first.get("prefix"), str):
        raise StorageError(f'{source} must be a JSON list that starts with {{"prefix": "s3://bucket/folder/"}}')
    for number, suffix in enumerate(entries[1:], 2):
        place = f"{source}, entry {number}"
        if not isinstance(suffix, str) or not suffix:
            raise StorageError(f"{place} must be the name of a file, not {_shown(suffix)}")
        yield Listed(place, suffix, (_location(prefix + suffix, source, place),))


def augmented(text: str, source: str, attributes: Sequence[str]) -> Iterator[Listed]:
    """One object a line. An attribute whose name ends in `-ref` names a file; any other is its own value."""
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():  # files that were joined may have a mark at the start of each
            place = f"{source}, line {number}"
            if not isinstance(values := _json(line, source, number), dict):
                raise StorageError(f"{place} must be a JSON object, not {_shown(values)}")
            yield Listed(place, "", tuple(_attribute(name, values, source, place) for name in attributes))


def _attribute(name: str, values: dict[str, Any], source: str, place: str) -> str | bytes:
    if name not in values:
        raise StorageError(f'{place} has no "{name}".{did_you_mean(name, values)} It has {", ".join(values) or "none"}')
    value = values[name]
    if not name.endswith("-ref"):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="surrogatepass")
    if not isinstance(value, str) or not value:
        raise StorageError(f'{place}: "{name}" must name a file, not {_shown(value)}')
    return _location(value, source, place)


def _location(text: str, source: str, place: str) -> str:
    if fault := locations.fault(text):
        raise StorageError(f"{place}: a location {fault}")
    if "\0" in text or any("\ud800" <= character <= "\udfff" for character in text * (not text.isascii())):
        raise StorageError(f"{place}: {_shown(text, ascii_only=True)} cannot be the name of a file")
    if locations.is_s3(text):
        return text
    if locations.is_s3(source):  # whoever can write to the bucket must not get to read this machine's files
        raise StorageError(f"{place}: a manifest in S3 can name only s3:// locations, not {_shown(text)}")
    return os.path.join(os.path.dirname(source), text)


def _json(text: str, source: str, first_line: int, advice: str = "") -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{source}, line {first_line + error.lineno - 1}"
        raise StorageError(f"{place} is not JSON: {error.msg}, at column {error.colno}.{advice}".rstrip(".")) from None
    except (RecursionError, ValueError):
        raise StorageError(f"{source}, line {first_line} is nested too deeply, or holds too long a number") from None


def _shown(value: Any, *, ascii_only: bool = False) -> str:
    return json.dumps(value, ensure_ascii=ascii_only)[:80]
