"""Where data lies: a local path, or an `s3://` URI."""

import re

_S3 = "s3://"


def is_uri(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", location) is not None


def is_s3(location: str) -> bool:
    return location.startswith(_S3)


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
