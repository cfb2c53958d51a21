"""SageMaker's two kinds of manifest, as text."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trainshed.core import locations, nesting
from trainshed.core.errors import did_you_mean
from trainshed.core.text import size_text
from trainshed.storage.transfers.blobs import StorageError

MAX_BYTES = 1_000_000_000
MAX_ENTRIES = 20_000_000
MAX_LINE_LENGTH = 16_000_000  # of an augmented manifest

_MAX_SHOWN_CHARACTERS = 80
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can hold half of a pair, and UTF-8 cannot


class Listed(NamedTuple):
    """One entry of a manifest."""

    place: str  # where the manifest says it, for errors
    name: str
    parts: tuple[str | bytes, ...]  # locations to read, and values to send as they are


def check_size(size: int, source: str) -> None:
    """Refuse a manifest of more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise StorageError(f"the manifest {source} has {size_text(size)}, and the limit is {size_text(MAX_BYTES)}")


def check_start(start: bytes, source: str) -> None:
    """Refuse a data file that was named as a manifest by mistake, before all of it is read."""
    if bytes(8) in start:  # no encoding of text has so many zeros in a row
        raise StorageError(f"the manifest {source} is not text")


def plain(text: str, source: str) -> Iterator[Listed]:
    """The entries of a ManifestFile, such as `[{"prefix": "s3://bucket/p/"}, "a", "b"]`."""
    _check_count(text.count(","), source)
    advice = ' If it has one object on each line, set data_type = "AugmentedManifestFile"'
    entries = _json(text, source, 1, advice if text.lstrip().startswith("{") else "")
    first = entries[0] if isinstance(entries, list) and entries else None
    prefix = first.get("prefix") if isinstance(first, dict) else None
    if not isinstance(prefix, str):
        raise StorageError(f'{source} must be a JSON list that starts with {{"prefix": "s3://bucket/folder/"}}')
    for number, suffix in enumerate(entries[1:], 2):
        place = f"{source}, entry {number}"
        if not isinstance(suffix, str) or not suffix:
            raise StorageError(f"{place} must be the name of a file, not {_shown(suffix)}")
        yield Listed(place, suffix, (_location(prefix + suffix, source, place),))


def augmented(text: str, source: str, attributes: Sequence[str]) -> Iterator[Listed]:
    """The entries of an AugmentedManifestFile, which has one JSON object on each line."""
    _check_count(text.count("\n"), source)
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise StorageError(f"{source}, line {number} is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        content = line.lstrip("\ufeff").strip()  # files that were joined may have a mark at the start of each
        if not content:
            continue
        place = f"{source}, line {number}"
        values = _json(content, source, number)
        if not isinstance(values, dict):
            raise StorageError(f"{place} must be a JSON object, not {_shown(values)}")
        yield Listed(place, "", tuple(_attribute(name, values, source, place) for name in attributes))


def _check_count(entries: int, source: str) -> None:
    if entries > MAX_ENTRIES:
        raise StorageError(f"the manifest {source} has more than the limit of {MAX_ENTRIES:,} entries")


def _attribute(name: str, values: dict[str, Any], source: str, place: str) -> str | bytes:
    """An attribute whose name ends in `-ref` gives the location of a file. Any other gives its own value's bytes."""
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
    """The URI or the path that an entry names. A relative path starts at the manifest."""
    fault = locations.fault(text)
    if fault:
        raise StorageError(f"{place}: a location {fault}")
    if "\0" in text or (not text.isascii() and _SURROGATE.search(text)):
        raise StorageError(f"{place}: {_shown(text, ascii_only=True)} cannot be the name of a file")
    if locations.is_s3(text):
        return text
    if locations.is_s3(source):  # whoever can write to the bucket must not get to read this machine's files
        raise StorageError(f"{place}: a manifest in S3 can name only s3:// locations, not {_shown(text)}")
    return os.path.join(os.path.dirname(source), text)


def _json(text: str, source: str, first_line: int, advice: str = "") -> Any:
    """Parse text that begins at this line of the manifest. `advice` is added to an error of syntax."""
    try:
        value = json.loads(text)
        may_be_too_deep = text.count("[") + text.count("{") > nesting.MAX_DEPTH  # far quicker than a walk
        if may_be_too_deep and nesting.is_too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        place = f"{source}, line {first_line + error.lineno - 1}"
        raise StorageError(f"{place} is not JSON: {error.msg}, at column {error.colno}.{advice}".rstrip(".")) from None
    except RecursionError:
        fault = f"is nested too deeply: the limit is {nesting.MAX_DEPTH} levels"
        raise StorageError(f"{source}, line {first_line} {fault}") from None
    except ValueError:
        raise StorageError(f"{source}, line {first_line} holds too long a number") from None
    return value


def _shown(value: Any, *, ascii_only: bool = False) -> str:
    """The start of a value, for an error."""
    return json.dumps(value, ensure_ascii=ascii_only)[:_MAX_SHOWN_CHARACTERS]
