"""Unsigned reads of public buckets, kept in the download cache. Nothing here can write, and nothing holds a key."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from typing import Any

import botocore.session
import urllib3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from trainshed.aws_api.s3.store import Entry
from trainshed.core.sagemaker import REGION
from trainshed.operations.refusals import ApiError
from trainshed.storage.transfers.blobs import PART_BYTES, Blob
from trainshed.storage.transfers.download_cache import DownloadCache

BLOCK_BYTES = PART_BYTES  # as large as the ranges in which boto3 downloads

_FRESH_S = 600  # for so long, a head or a listing is not asked for again
_UNREACHABLE = "PublicBucketUnreachable"
_KEPT_HEADERS = ("content-type", "content-encoding", "content-disposition", "content-language", "cache-control")
_CONFIG = Config(
    signature_version=UNSIGNED,
    ignore_configured_endpoint_urls=True,  # the server's own variables lead to the server
    retries={"mode": "standard", "total_max_attempts": 3},
    connect_timeout=5,
    read_timeout=15,  # so that all tries end before our own client gives up
    max_pool_connections=40,
)
_connecting = threading.Lock()


class PublicClient:
    """Reads from AWS, or from the S3 at `endpoint`. Safe to share between threads. Its errors are `ApiError`."""

    def __init__(self, endpoint: str | None) -> None:
        style = Config(s3={"addressing_style": "path" if endpoint else "auto"})
        with _connecting:  # botocore's loaders are not made for threads
            session = botocore.session.Session()
            self._client = session.create_client("s3", REGION, endpoint_url=endpoint, config=_CONFIG.merge(style))
        self._cache = DownloadCache(f"public {self._client.meta.endpoint_url}", may_link=False)

    def head_bucket(self, bucket: str) -> None:
        self._remembered(f"s3://{bucket}", "bucket", lambda: bool(self._client.head_bucket(Bucket=bucket)))

    def head(self, bucket: str, key: str) -> Entry:
        def ask() -> list[Any]:
            answer = self._client.head_object(Bucket=bucket, Key=key)
            sent = answer["ResponseMetadata"]["HTTPHeaders"]
            headers = {name: sent[name] for name in sent if name in _KEPT_HEADERS or name.startswith("x-amz-meta-")}
            return [answer["ContentLength"], answer["ETag"], answer["LastModified"].timestamp(), json.dumps(headers)]

        return Entry(key.encode(), "", *self._remembered(f"s3://{bucket}/{key}", "head", ask))

    def walk(self, bucket: str, prefix: bytes, delimiter: bytes, after: bytes) -> Iterator[tuple[bytes, Entry | None]]:
        """The keys above `after` with their entries, and common prefixes with none, in order."""
        options = {"Prefix": prefix, "Delimiter": delimiter, "StartAfter": after}
        request = {name: text.decode(errors="replace") for name, text in options.items() if text}
        while True:
            page = self._page(bucket, request)
            rows: dict[bytes, Entry | None] = dict.fromkeys(name.encode() for name in page["prefixes"])
            rows |= {key.encode(): Entry(key.encode(), "", *rest) for key, *rest in page["objects"]}
            yield from ((key, rows[key]) for key in sorted(rows) if key > after)
            if not page["next"]:
                return
            request["ContinuationToken"] = page["next"]

    def read(self, bucket: str, entry: Entry, start: int, end: int) -> bytes:
        """An object's bytes from `start` up to `end`, or to the end of the block that `start` lies in."""
        uri = f"s3://{bucket}/{entry.key.decode()}"
        first = start - start % BLOCK_BYTES
        size = min(BLOCK_BYTES, entry.size - first)
        block = Blob(uri, size, f"{entry.etag} from {first}")
        wanted = slice(start - first, min(end - first, size))
        with suppress(OSError), self._cache.open(block) as file:
            file.seek(wanted.start)
            return file.read(wanted.stop - wanted.start)
        request = {"Bucket": bucket, "Key": entry.key.decode(), "IfMatch": entry.etag}
        with self._explained(uri):
            answer = self._client.get_object(**request, Range=f"bytes={first}-{first + size - 1}")
            with closing(answer["Body"]) as body:
                content: bytes = body.read(size + 1)
        if len(content) != size:
            raise ApiError(_UNREACHABLE, f"{uri}: the server did not send the range that was asked for.", 424)
        self._cache.write(block, content)
        return content[wanted]

    def _page(self, bucket: str, request: dict[str, str]) -> Any:
        def ask() -> dict[str, Any]:
            answer = self._client.list_objects_v2(Bucket=bucket, **request)
            objects = [
                [each["Key"], each["Size"], each["ETag"], each["LastModified"].timestamp(), "{}"]
                for each in answer.get("Contents", [])
            ]
            prefixes = [each["Prefix"] for each in answer.get("CommonPrefixes", [])]
            return {"objects": objects, "prefixes": prefixes, "next": answer.get("NextContinuationToken")}

        return self._remembered(f"s3://{bucket}/{request.get('Prefix', '')}", json.dumps(request), ask)

    def _remembered(self, uri: str, question: str, ask: Callable[[], Any]) -> Any:
        """The answer to a question about `uri`: from the cache while it is fresh, or when no new one can be had."""
        name = Blob(uri, etag=question)
        asked_at, answer = -math.inf, None
        with suppress(OSError, ValueError), self._cache.open(name) as file:
            asked_at, answer = json.load(file)
        if 0 <= time.time() - asked_at < _FRESH_S:
            return answer
        try:
            with self._explained(uri):
                answer = ask()
        except ApiError as error:
            if error.code != _UNREACHABLE or answer is None:
                raise
        self._cache.write(name, json.dumps([time.time(), answer]).encode())
        return answer

    @contextmanager
    def _explained(self, uri: str) -> Iterator[None]:
        """Turn botocore's errors into ours. None has a status of 5xx, which our own clients would retry for minutes."""
        try:
            yield
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status == HTTPStatus.PRECONDITION_FAILED:
                self._cache.forget(Blob(uri, etag="head"))
                raise ApiError("PreconditionFailed", f"{uri} has just been replaced. Read it again.", status) from None
            if error.response["Error"].get("Code") == "NoSuchBucket":
                raise ApiError("NoSuchBucket", "There is no public bucket of that name.", status) from None
            if status == HTTPStatus.NOT_FOUND:
                raise ApiError("NoSuchKey", "The specified key does not exist.", status) from None
            if status == HTTPStatus.FORBIDDEN:
                raise ApiError("NotPublic", f"{uri} is not public, and Trainshed sends no keys.", status) from None
            raise ApiError(_UNREACHABLE, f"Cannot read the public {uri}: {error}", 424) from None
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            reason = type(error).__name__  # its text may hold the password of a proxy
            raise ApiError(_UNREACHABLE, f"Cannot reach the public {uri} ({reason}).", 424) from None
