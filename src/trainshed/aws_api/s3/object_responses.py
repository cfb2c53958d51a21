"""An object on its way out: conditions, ranges and headers."""

import json
import re
from email.utils import formatdate, parsedate_to_datetime

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from trainshed.aws_api.s3.store import Entry, OpenObject
from trainshed.operations.refusals import ApiError

# The web page has the same origin, so an object that a browser opens must not run.
INERT_HEADERS = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}

# The parameters with which a request sets a header of its own response.
_OVERRIDES = r"response-(content-(?:type|language|disposition|encoding)|expires|cache-control)"


def respond(opened: OpenObject, request: Request) -> Response:
    """Answer GetObject or HeadObject."""
    entry = opened.entry
    _check_preconditions(entry, request.headers)
    if _client_has_it(entry, request.headers):
        return Response(status_code=304, headers={"etag": entry.etag})

    headers = _headers(entry, request)
    asked_range = byte_range(request.headers.get("range"), entry.size)
    start, end = asked_range or (0, entry.size)
    headers["content-length"] = str(end - start)
    if asked_range:
        headers["content-range"] = f"bytes {start}-{end - 1}/{entry.size}"
    status = 206 if asked_range else 200
    if request.method == "HEAD":
        return Response(None, status, headers)
    return StreamingResponse(opened.blocks(start, end), status, headers)


def check_match(entry: Entry, etags: str | None) -> None:
    """Refuse a request whose If-Match header names only other versions of the object."""
    if etags and not _matches(entry, etags):
        raise ApiError("PreconditionFailed", "The object has another ETag.", 412)


def byte_range(header: str | None, size: int) -> tuple[int, int] | None:
    """The start of what a Range header asks for, and the first byte after it. None stands for the whole object.

    As in S3, a range that is malformed is passed over.
    """
    match = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", header or "")
    if not match:
        return None
    first, last = match.groups()
    if first and last and int(first) <= int(last):
        start, end = int(first), min(size, int(last) + 1)
    elif first and not last:
        start, end = int(first), size
    elif last and not first:  # so many bytes at the end
        start, end = max(0, size - int(last)), size
    else:
        return None
    if start >= end:
        raise ApiError("InvalidRange", "The requested range is not satisfiable.", 416)
    return start, end


def _headers(entry: Entry, request: Request) -> dict[str, str]:
    """The headers that were stored with an object, and those that the request puts in their place."""
    headers = {
        "content-type": "binary/octet-stream",
        **json.loads(entry.headers),
        **INERT_HEADERS,
        "accept-ranges": "bytes",
        "etag": entry.etag,
        "last-modified": formatdate(int(entry.modified_at), usegmt=True),
    }
    headers.pop("x-amz-tagging", None)
    for name, value in request.query_params.items():
        override = re.fullmatch(_OVERRIDES, name)
        if override and value.isascii() and value.isprintable():
            headers[override[1]] = value
    return headers


def _check_preconditions(entry: Entry, asked: Headers) -> None:
    """Refuse a request for another version. Here and in `_client_has_it`, an ETag overrules a date."""
    if "if-match" in asked:
        check_match(entry, asked["if-match"])
        return
    since = _timestamp(asked.get("if-unmodified-since", ""))
    if since is not None and int(entry.modified_at) > since:
        raise ApiError("PreconditionFailed", "The object has been modified since.", 412)


def _client_has_it(entry: Entry, asked: Headers) -> bool:
    """Whether the request says that its sender holds this version already."""
    if "if-none-match" in asked:
        return _matches(entry, asked["if-none-match"])
    since = _timestamp(asked.get("if-modified-since", ""))
    return since is not None and int(entry.modified_at) <= since


def _matches(entry: Entry, etags: str) -> bool:
    return any(etag.strip(' "') in ("*", entry.etag.strip('"')) for etag in etags.split(","))


def _timestamp(date: str) -> float | None:
    """The time that a header gives, or None if it gives none."""
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None
