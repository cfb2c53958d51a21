"""Checking AWS's Signature Version 4, in a header or in a presigned address."""

import calendar
import hashlib
import hmac
import re
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote_to_bytes

from starlette.requests import Request

from trainshed.aws_api.access import Access
from trainshed.operations.refusals import ApiError
from trainshed.system.http.access import is_same_secret

UNSIGNED = "UNSIGNED-PAYLOAD"

_ALGORITHM = "AWS4-HMAC-SHA256"
_HEADER = rf"{_ALGORITHM} +Credential=([^,\s]+), *SignedHeaders=([^,\s]+), *Signature=(\w+)"
_SKEW_S = 15 * 60
_LONGEST_EXPIRY_S = 7 * 24 * 3600
_ADVICE = "Run the client through `trainshed exec`, or call trainshed.connect() first."


class Claim(NamedTuple):
    """What a request says of its own signature."""

    key: str
    scope: str  # date/region/service/aws4_request
    headers: list[str]
    signature: str
    time: str
    expires_s: int | None  # if presigned

    @property
    def service(self) -> str:
        return self.scope.split("/")[2]


def is_for_api(request: Request) -> bool:
    """The rest is for the web page, which has a guard of its own."""
    names = [*request.headers, *map(str.lower, request.query_params)]
    is_marked = any(name.startswith(("x-amz", "amz-sdk", "awsaccesskeyid")) for name in names)
    return is_marked or request.headers.get("authorization", "").startswith("AWS")


def claim_of(request: Request) -> Claim:
    query, expires = request.query_params, None
    if match := re.fullmatch(_HEADER, request.headers.get("authorization", "")):
        credential, headers, signature, when = *match.groups(), request.headers.get("x-amz-date", "")
    elif query.get("X-Amz-Algorithm") == _ALGORITHM and re.fullmatch(r"[0-9]{1,7}", query.get("X-Amz-Expires", "")):
        fields = ("Credential", "SignedHeaders", "Signature", "Date")
        credential, headers, signature, when = (query.get(f"X-Amz-{field}", "") for field in fields)
        expires = min(int(query["X-Amz-Expires"]), _LONGEST_EXPIRY_S)
    else:
        raise ApiError("MissingAuthenticationToken", f"The request has no signature of version 4. {_ADVICE}", 403)
    key, _, scope = credential.partition("/")
    if not (
        re.fullmatch(r"[0-9]{8}T[0-9]{6}Z", when) and re.fullmatch(rf"{when[:8]}/[\w-]+/[\w-]+/aws4_request", scope)
    ):
        raise ApiError("IncompleteSignature", "The signature's date or scope is malformed.", 403)
    return Claim(key, scope, headers.split(";"), signature, when, expires)


def declared_hash(request: Request) -> str:
    """Of the body of a request to S3."""
    return request.headers.get("x-amz-content-sha256", UNSIGNED)


def check_claim(claim: Claim, request: Request, access: Access) -> None:
    """All that can be told before the body is read."""
    if not is_same_secret(claim.key, access.key):
        raise ApiError("InvalidAccessKeyId", f"This is not the key of Trainshed's server. {_ADVICE}", 403)
    try:
        age = time.time() - calendar.timegm(time.strptime(claim.time, "%Y%m%dT%H%M%SZ"))
    except ValueError:
        raise ApiError("IncompleteSignature", "The signature's date is malformed.", 403) from None
    if not -_SKEW_S <= age <= (_SKEW_S if claim.expires_s is None else claim.expires_s):
        raise ApiError("RequestTimeTooSkewed", "The signature has expired, or is from the future.", 403)
    must_be_signed = {"host", *(name for name in request.headers if name.startswith("x-amz-"))}
    if left_out := must_be_signed - set(claim.headers):
        raise ApiError("AccessDenied", f"These headers are not signed: {', '.join(sorted(left_out))}.", 403)


def check_signature(claim: Claim, request: Request, access: Access, payload_hash: str) -> None:
    raw_path = request.scope["raw_path"]
    pairs = parse_qsl(request.scope["query_string"].decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    query = sorted((_quoted(name), _quoted(value)) for name, value in pairs if name != "X-Amz-Signature")
    headers = ((name, ",".join(map(_trimmed, request.headers.getlist(name)))) for name in claim.headers)
    try:
        canonical = [
            request.method,
            quote(unquote_to_bytes(raw_path) if claim.service == "s3" else raw_path),  # only S3's is not quoted twice
            "&".join(f"{name}={value}" for name, value in query),
            "".join(f"{name}:{value}\n" for name, value in headers),
            ";".join(claim.headers),
            payload_hash,
        ]
        digest = hashlib.sha256("\n".join(canonical).encode("latin-1")).hexdigest()
    except UnicodeError:
        raise ApiError("IncompleteSignature", "The signed headers are malformed.", 403) from None
    key = f"AWS4{access.secret}".encode()
    for part in (*claim.scope.split("/"), f"{_ALGORITHM}\n{claim.time}\n{claim.scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    if not is_same_secret(claim.signature, key.hex()):
        raise ApiError("SignatureDoesNotMatch", f"The signature does not match the request. {_ADVICE}", 403)


def _trimmed(value: str) -> str:
    """The bytes may be UTF-8, some of which Latin-1 takes for spaces."""
    return b" ".join(value.encode("latin-1").split()).decode("latin-1")


def _quoted(text: str) -> str:
    return quote(text, safe="", encoding="latin-1")
