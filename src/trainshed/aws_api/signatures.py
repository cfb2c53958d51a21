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
    headers: list[str]  # the names of those that are signed
    signature: str
    time: str  # such as 20240102T030405Z
    expires_s: int | None  # if presigned

    @property
    def service(self) -> str:
        return self.scope.split("/")[2]


def is_for_api(request: Request) -> bool:
    """Whether a client of AWS has sent a request. The rest is for the web page, which has a guard of its own."""
    names = [*request.headers, *map(str.lower, request.query_params)]
    is_marked = any(name.startswith(("x-amz", "amz-sdk", "awsaccesskeyid")) for name in names)
    return is_marked or request.headers.get("authorization", "").startswith("AWS")


def claim_of(request: Request) -> Claim:
    """Read the signature of a request, without checking it."""
    claim = _claim_in_header(request) or _claim_in_query(request)
    if not claim:
        raise ApiError("MissingAuthenticationToken", f"The request has no signature of version 4. {_ADVICE}", 403)
    has_sound_time = re.fullmatch(r"[0-9]{8}T[0-9]{6}Z", claim.time)
    date, _, _ = claim.time.partition("T")
    if not (has_sound_time and re.fullmatch(rf"{date}/[\w-]+/[\w-]+/aws4_request", claim.scope)):
        raise ApiError("IncompleteSignature", "The signature's date or scope is malformed.", 403)
    return claim


def _claim_in_header(request: Request) -> Claim | None:
    match = re.fullmatch(_HEADER, request.headers.get("authorization", ""))
    if not match:
        return None
    credential, headers, signature = match.groups()
    key, _, scope = credential.partition("/")
    return Claim(key, scope, headers.split(";"), signature, request.headers.get("x-amz-date", ""), expires_s=None)


def _claim_in_query(request: Request) -> Claim | None:
    query = request.query_params
    expires = query.get("X-Amz-Expires", "")
    if query.get("X-Amz-Algorithm") != _ALGORITHM or not re.fullmatch(r"[0-9]{1,7}", expires):
        return None
    key, _, scope = query.get("X-Amz-Credential", "").partition("/")
    return Claim(
        key,
        scope,
        headers=query.get("X-Amz-SignedHeaders", "").split(";"),
        signature=query.get("X-Amz-Signature", ""),
        time=query.get("X-Amz-Date", ""),
        expires_s=min(int(expires), _LONGEST_EXPIRY_S),
    )


def declared_hash(request: Request) -> str:
    """The SHA-256 that a request to S3 declares for its body, or `UNSIGNED`."""
    return request.headers.get("x-amz-content-sha256", UNSIGNED)


def check_claim(claim: Claim, request: Request, access: Access) -> None:
    """Refuse a wrong key, an expired signature or unsigned headers: all that shows before the body is read."""
    if not is_same_secret(claim.key, access.key):
        raise ApiError("InvalidAccessKeyId", f"This is not the key of Trainshed's server. {_ADVICE}", 403)
    try:
        age = time.time() - calendar.timegm(time.strptime(claim.time, "%Y%m%dT%H%M%SZ"))
    except ValueError:
        raise ApiError("IncompleteSignature", "The signature's date is malformed.", 403) from None
    max_age = _SKEW_S if claim.expires_s is None else claim.expires_s
    if not -_SKEW_S <= age <= max_age:
        raise ApiError("RequestTimeTooSkewed", "The signature has expired, or is from the future.", 403)
    must_be_signed = {"host", *(name for name in request.headers if name.startswith("x-amz-"))}
    left_out = must_be_signed - set(claim.headers)
    if left_out:
        raise ApiError("AccessDenied", f"These headers are not signed: {', '.join(sorted(left_out))}.", 403)


def check_signature(claim: Claim, request: Request, access: Access, payload_hash: str) -> None:
    """Sign the request as its sender should have, and refuse it if the signatures differ."""
    try:
        digest = hashlib.sha256(_canonical_request(claim, request, payload_hash)).hexdigest()
    except UnicodeError:
        raise ApiError("IncompleteSignature", "The signed headers are malformed.", 403) from None
    signing_key = f"AWS4{access.secret}".encode()
    for part in claim.scope.split("/"):
        signing_key = hmac.digest(signing_key, part.encode(), "sha256")
    string_to_sign = "\n".join([_ALGORITHM, claim.time, claim.scope, digest])
    signature = hmac.digest(signing_key, string_to_sign.encode(), "sha256").hex()
    if not is_same_secret(claim.signature, signature):
        raise ApiError("SignatureDoesNotMatch", f"The signature does not match the request. {_ADVICE}", 403)


def _canonical_request(claim: Claim, request: Request, payload_hash: str) -> bytes:
    """The form of a request that AWS's signature covers. Latin-1 keeps each byte as it came."""
    path = request.scope["raw_path"]
    if claim.service == "s3":  # only S3's path is not quoted twice
        path = unquote_to_bytes(path)
    pairs = parse_qsl(request.scope["query_string"].decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    query = sorted((_quoted(name), _quoted(value)) for name, value in pairs if name != "X-Amz-Signature")
    headers = [(name, ",".join(map(_trimmed, request.headers.getlist(name)))) for name in claim.headers]
    lines = [
        request.method,
        quote(path),
        "&".join(f"{name}={value}" for name, value in query),
        "".join(f"{name}:{value}\n" for name, value in headers),
        ";".join(claim.headers),
        payload_hash,
    ]
    return "\n".join(lines).encode("latin-1")


def _trimmed(value: str) -> str:
    """A header's value with each run of spaces as one.

    It is split as bytes, which may be UTF-8, since Latin-1 takes some of those for spaces.
    """
    return b" ".join(value.encode("latin-1").split()).decode("latin-1")


def _quoted(text: str) -> str:
    return quote(text, safe="", encoding="latin-1")
