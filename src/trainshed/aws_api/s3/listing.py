"""S3's two ways of listing a bucket."""

import base64
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import quote

from trainshed.aws_api.markup import iso_time
from trainshed.aws_api.s3.store import Entry, ObjectStore
from trainshed.operations.refusals import ApiError

PARAMETERS = {"list-type", "prefix", "delimiter", "max-keys", "encoding-type", "fetch-owner"}
PARAMETERS |= {"marker", "start-after", "continuation-token"}

_PAGE = 1000


def list_objects(store: ObjectStore, bucket: str, query: Mapping[str, str]) -> dict[str, Any]:
    def shown(text: bytes) -> str:
        return quote(text) if query.get("encoding-type") == "url" else text.decode()

    store.check_bucket(bucket)
    prefix, delimiter, marker, start = (
        query.get(n, "").encode() for n in ("prefix", "delimiter", "marker", "start-after")
    )
    try:
        most, resumed = int(query.get("max-keys", _PAGE)), base64.urlsafe_b64decode(query.get("continuation-token", ""))
        rows = list(
            islice(
                _walk(store, bucket, prefix, delimiter, resumed or start or marker), min(most, _PAGE) + 1 * (most >= 0)
            )
        )
    except ValueError:
        raise ApiError("InvalidArgument", "max-keys or continuation-token is malformed.") from None
    rows, is_cut = rows[: min(most, _PAGE)], len(rows) > min(most, _PAGE) > 0
    answer = {
        "Name": bucket,
        "Prefix": shown(prefix),
        "Delimiter": shown(delimiter) or None,
        "MaxKeys": most,
        "EncodingType": query.get("encoding-type"),
        "IsTruncated": is_cut,
        "Contents": [
            {
                "Key": shown(key),
                "LastModified": iso_time(int(e.modified_at)),
                "ETag": e.etag,
                "Size": e.size,
                "StorageClass": "STANDARD",
            }
            for key, e in rows
            if e
        ],
        "CommonPrefixes": [{"Prefix": shown(key)} for key, entry in rows if not entry],
    }
    if query.get("list-type") != "2":
        return answer | {"Marker": shown(marker), "NextMarker": shown(rows[-1][0]) if is_cut else None}
    return answer | {
        "KeyCount": len(rows),
        "StartAfter": shown(start) or None,
        "ContinuationToken": query.get("continuation-token"),
        "NextContinuationToken": base64.urlsafe_b64encode(rows[-1][0]).decode() if is_cut else None,
    }


def _walk(
    store: ObjectStore, bucket: str, prefix: bytes, delimiter: bytes, after: bytes
) -> Iterator[tuple[bytes, Entry | None]]:
    """Keys with their entries, and common prefixes with none. What lies below one of those is leapt over."""
    position, count = after, 1
    while entries := store.entries(bucket, prefix, position, count):
        count = min(4 * count, _PAGE)
        for entry in entries:
            if delimiter and (cut := entry.key.find(delimiter, len(prefix))) >= 0:
                if (common := entry.key[: cut + len(delimiter)]) > after:
                    yield common, None
                position, count = common + b"\xff", 1
                break
            yield (position := entry.key), entry
