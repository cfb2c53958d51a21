"""Where data lies: a local path, or an `s3://` URI."""

import re

_S3 = "s3://"
# With the bucket before the service's name, or else at the start of the path.
_WEB_ADDRESS = (
    r"https://(?:(?P<bucket>[a-z0-9.-]{3,63})\.)?s3(?:\.dualstack)?(?:[.-][a-z0-9-]{1,30})?\.amazonaws\.com(?:\.cn)?"
    r"(?:/(?P<path>.*))?"
)


def is_uri(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", location) is not None


def is_s3(location: str) -> bool:
    return location.startswith(_S3)


def from_web_address(address: str) -> str:
    """The `s3://` URI of an object that is named by one of S3's `https://` addresses. Any other text stays as it is."""
    found = re.fullmatch(_WEB_ADDRESS, address, re.DOTALL)
    if not found:
        return address
    from urllib.parse import unquote  # a usual job does not load it

    return _S3 + "/".join(filter(None, [found["bucket"], unquote(found["path"] or "")]))


def split_s3(uri: str) -> tuple[str, str]:
    """Split a URI into its bucket and its key.

    As in AWS's tools, nothing is decoded: `%20` and `?` are part of the key.
    """
    bucket, _, key = uri.removeprefix(_S3).partition("/")
    return bucket, key


def fault(location: str) -> str | None:
    """What is wrong with a location, as the end of a sentence about it. Never repeats a password."""
    if not is_uri(location):
        return None
    if re.match(r"\w+://[^/]*@|s3://[^/]*:", location):
        return "must not hold credentials or a port. Give those through AWS's variables or files"
    if not is_s3(location):
        return f"must be a local path or start with {_S3}, not {location.partition('://')[0]}://"
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", split_s3(location)[0]):
        return f"must have the form {_S3}BUCKET/KEY, not {location}"
    return None
