"""Writing the XML of S3, IAM and STS."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from xml.sax.saxutils import escape

from starlette.responses import Response


def xml(root: str, content: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A list repeats its element, and None leaves it out."""
    text = f'<?xml version="1.0" encoding="UTF-8"?>\n{_element(root, content)}'
    return Response(text.encode(errors="replace"), status, headers, "application/xml")


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _element(name: str, value: Any) -> str:
    if value is None or isinstance(value, list):
        return "".join(_element(name, item) for item in value or ())
    if isinstance(value, Mapping):
        inner = "".join(map(_element, value, value.values()))
    else:
        inner = str(value).lower() if isinstance(value, bool) else escape(str(value), {"\r": "&#13;"})
    return f"<{name}>{inner}</{name}>"
