"""Writing the XML of S3, IAM and STS, and reading that of S3's requests."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any
from xml.parsers.expat import ExpatError

import xmltodict
from starlette.responses import Response

from trainshed.operations.refusals import ApiError

# XML 1.0 has no way to write these, though a key or a message may hold them.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def xml(root: str, content: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A response of one XML document. In `content`, a list repeats its element, and None leaves it out."""
    text = xmltodict.unparse({root: content}, preprocessor=_as_written)
    return Response(text, status, headers, "application/xml")


def iso_time(at: float) -> str:
    """A time as AWS's XML has it: 2024-01-02T03:04:05.678Z."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_xml(body: bytes, repeated: Collection[str]) -> Any:
    """The root element of a client's document. Elements with a name in `repeated` always come as a list."""
    try:
        text = body.decode()
        # Only a DOCTYPE can declare entities, which may expand without end or name other files.
        # NULs would hide one from this search, since the parser takes them for a sign of UTF-16.
        if "<!DOCTYPE" in text or "\0" in text:
            raise _malformed()
        document = xmltodict.parse(
            text,
            force_list=repeated,
            xml_attribs=False,
            strip_whitespace=False,  # a key may begin or end with a space
            postprocessor=lambda _, name, value: (name.rpartition(":")[2], value),  # without a namespace's prefix
        )
    except (ExpatError, ValueError):
        raise _malformed() from None
    (root,) = document.values()
    return root


def children(element: Any, name: str) -> list[Any]:
    """An element's children of a name that `parse_xml` was told is repeated."""
    return element.get(name, []) if isinstance(element, dict) else []


def child_text(element: Any, name: str) -> str:
    """The text of an element's one child of this name. It is empty if there is no such child."""
    child = element.get(name) if isinstance(element, dict) else None
    if not isinstance(child, str | None):
        raise _malformed()
    return child or ""


def _malformed() -> ApiError:
    return ApiError("MalformedXML", "The body is not the XML that this operation takes.")


def _as_written(name: str, value: Any) -> tuple[str, Any] | None:
    """Leave an element out if it is None, and replace the characters of its text that cannot be written."""
    if value is None:
        return None
    if isinstance(value, list):
        return name, [_writable(item) for item in value]
    return name, _writable(value)


def _writable(value: Any) -> Any:
    return _UNWRITABLE.sub("\ufffd", value) if isinstance(value, str) else value
