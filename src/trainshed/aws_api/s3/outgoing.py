"""An object on its way out: conditions, ranges and headers."""

import json
import re
from contextlib import suppress
from email.utils import formatdate, parsedate_to_datetime

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from trainshed.aws_api.s3.store import Entry, Reading
from trainshed.operations.refusals import ApiError

# The web page has the same origin, so an object that a browser opens must not run.
INERT = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}

_OVERRIDES = r"response-(content-(?:type|language|disposition|encoding)|expires|cache-control)"


def respond(reading: Reading, request: Request) -> Response:
    entry, asked = reading.entry, request.headers
    headers = {"content-type": "binary/octet-stream", **json.loads(entry.headers), **INERT, "accept-ranges": "bytes"}
    headers |= {"etag": entry.etag, "last-modified": formatdate(int(entry.modified_at), usegmt=True)}
    headers.pop("x-amz-tagging", None)
    for name, value in request.query_params.items():
        if (match := re.fullmatch(_OVERRIDES, name)) and value.isascii() and value.isprintable():
            headers[match[1]] = value
    check_match(entry, asked.get("if-match"))
    if "if-match" not in asked and _is_newer(entry, asked.get("if-unmodified-since")):
        raise ApiError("PreconditionFailed", "The object has been modified since.", 412)
    if (
        _matches(entry, asked["if-none-match"])
        if "if-none-match" in asked
        else _is_newer(entry, asked.get("if-modified-since")) is False
    ):
        return Response(status_code=304, headers={"etag": entry.etag})
    start, end = (part := span(asked.get("range"), entry.size)) or (0, entry.size)
    headers["content-length"] = str(end - start)
    if part:
        headers["content-range"] = f"bytes {start}-{end - 1}/{entry.size}"
    if request.method == "HEAD":
        return Response(None, 206 if part else 200, headers)
    return StreamingResponse(reading.blocks(start, end), 206 if part else 200, headers)


def check_match(entry: Entry, etags: str | None) -> None:
    if etags and not _matches(entry, etags):
        raise ApiError("PreconditionFailed", "The object has another ETag.", 412)


def span(header: str | None, size: int) -> tuple[int, int] | None:
    """As in S3, a range that is malformed is passed over."""
    match = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", header or "")
    first, last = match.groups() if match else ("", "")
    if not (first or last) or (first and last and int(first) > int(last)):
        return None
    start, end = (int(first), min(size, int(last or size) + 1)) if first else (max(0, size - int(last)), size)
    if start >= end:
        raise ApiError("InvalidRange", "The requested range is not satisfiable.", 416)
    return start, end


def _matches(entry: Entry, etags: str) -> bool:
    return any(etag.strip(' "') in ("*", entry.etag.strip('"')) for etag in etags.split(","))


def _is_newer(entry: Entry, date: str | None) -> bool | None:
    with suppress(ValueError):
        return int(entry.modified_at) > parsedate_to_datetime(date or "").timestamp()
    return None
