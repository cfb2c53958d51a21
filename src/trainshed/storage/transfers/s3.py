"""Listing, reading and writing S3."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing, suppress
from http import HTTPStatus
from itertools import groupby
from pathlib import Path

from boto3.s3.transfer import TransferConfig

from trainshed.core.locations import split_s3
from trainshed.core.text import size_text
from trainshed.storage.transfers import encryption, s3_client
from trainshed.storage.transfers.blobs import PART_BYTES, Blob, Part, TooLargeError
from trainshed.storage.transfers.parallel import THREADS, ahead
from trainshed.storage.transfers.s3_client import S3Error

_CHUNK_BYTES = 1 << 20
_COPY_PART_BYTES = 256 << 20
_KEYS_IN_A_PAGE = 1000
_KEYS_FOR_A_REQUEST = 30  # listing this many keys costs as much as asking for one

_DEFAULT_ATTEMPTS = 5
_FEWEST_ATTEMPTS = 2
_FIRST_PAUSE_S = 0.05
_PAUSE_GROWTH = 4
_LONGEST_PAUSE_S = 20


class S3:
    """A connection to S3, whose errors are `S3Error`. Safe to share between threads. Close it before a fork."""

    def __init__(self, kms_key: str | None = None) -> None:
        self._encryption = encryption.write_options(kms_key)
        self._client = s3_client.connect()
        self.endpoint: str = self._client.meta.endpoint_url
        self._attempts: int = self._client.meta.config.retries.get("total_max_attempts", _DEFAULT_ATTEMPTS)

    def close(self) -> None:
        self._client.close()

    def listing(self, prefix: str, *, after: str = "") -> Iterator[Blob]:
        """The objects whose URIs begin with `prefix`, fetched a page at a time. With `after`, only later keys."""
        return (blob for blob, _ in self.dated_listing(prefix, after=after))

    def dated_listing(self, prefix: str, *, after: str = "") -> Iterator[tuple[Blob, str]]:
        """Like `listing`, but each object comes with the time at which it was written, in ISO 8601."""
        bucket, key = split_s3(prefix)
        options = {"StartAfter": after} if after else {}
        with self._explained(prefix):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key, **options):
                for entry in page.get("Contents", ()):
                    blob = Blob(f"s3://{bucket}/{entry['Key']}", entry["Size"], entry.get("ETag", ""))
                    yield blob, entry.get("LastModified", "")

    def find(self, uri: str) -> Blob | None:
        """The present version of an object, or None if there is no such object."""
        bucket, key = split_s3(uri)
        if not key:
            return None
        try:
            with self._explained(uri):
                answer = self._client.head_object(Bucket=bucket, Key=key)
        except S3Error as error:
            if error.status != HTTPStatus.NOT_FOUND or error.code == "NoSuchBucket":
                raise
            return None
        return Blob(uri, answer["ContentLength"], answer.get("ETag", ""))

    def find_all(self, uris: Collection[str]) -> dict[str, Blob]:
        """Find those of these objects that exist, by their URIs.

        They are taken from a listing for as long as that is quicker than asking for each.
        """
        found: dict[str, Blob] = {}
        for _, of_one_bucket in groupby(sorted(uris), lambda uri: split_s3(uri)[0]):
            with suppress(S3Error):  # reading may be allowed where listing is not
                found |= self._find_by_listing(list(of_one_bucket))
        rest = ahead(self.find, [uri for uri in uris if uri not in found])
        return found | {blob.location: blob for blob in rest if blob}

    def read(self, part: Part) -> bytes:
        return b"".join(self.chunks(part))

    def read_all(self, uri: str, max_bytes: int) -> bytes:
        """The content of an object. One of more than `max_bytes` is refused before it is read."""
        bucket, key = split_s3(uri)
        with self._explained(uri):  # unlike a HEAD, a GET that fails says why
            answer = self._client.get_object(Bucket=bucket, Key=key or "/")
            answer["Body"].close()
        size = answer["ContentLength"]
        if size > max_bytes:
            raise TooLargeError(f"{uri} has {size_text(size)}, and the limit is {size_text(max_bytes)}")
        return self.read(Part(Blob(uri, size, answer.get("ETag", "")), 0, size))

    def chunks(self, part: Part) -> Iterator[bytes]:
        """Yield a range's bytes. A read that breaks goes on from where it broke, in the same version of the object."""
        failures = 0
        while part.start < part.end:
            try:
                for chunk in self._get(part):
                    yield chunk
                    part = part._replace(start=part.start + len(chunk))
                    failures = 0
            except S3Error as error:
                failures += 1
                self.back_off(error, failures)

    def back_off(self, error: S3Error, failures: int) -> None:
        """Wait before another try, or raise the error if another would not help or there have been too many.

        botocore's own retries are not enough, since they come from one small quota for all threads.
        """
        if not error.is_transient or failures >= max(_FEWEST_ATTEMPTS, self._attempts):
            raise error
        time.sleep(min(_FIRST_PAUSE_S * _PAUSE_GROWTH ** (failures - 1), _LONGEST_PAUSE_S))

    def upload(self, path: Path, uri: str, on_progress: Callable[[int], None]) -> None:
        """Upload a file, in parallel parts if it is large. The object appears whole or not at all."""
        with self._explained(uri):
            options = {"ExtraArgs": dict(self._encryption), "Config": _in_parts(PART_BYTES), "Callback": on_progress}
            self._client.upload_file(str(path), *split_s3(uri), **options)

    def write(self, uri: str, content: bytes, *, only_if_absent: bool = False) -> None:
        """Store a small object. With `only_if_absent`, one that exists is an error with the status 412."""
        bucket, key = split_s3(uri)
        options = {"IfNoneMatch": "*"} if only_if_absent else {}
        with self._explained(uri):
            self._client.put_object(Bucket=bucket, Key=key, Body=content, **options, **self._encryption)

    def read_if_present(self, uri: str) -> bytes | None:
        """The content of a small object, or None if there is none."""
        bucket, key = split_s3(uri)
        try:
            with self._explained(uri), closing(self._client.get_object(Bucket=bucket, Key=key)["Body"]) as body:
                return bytes(body.read())
        except S3Error as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def copy(self, source: str, uri: str) -> None:
        """Have the server copy an object. The copy appears whole or not at all."""
        bucket, key = split_s3(source)
        with self._explained(uri):
            options = {"ExtraArgs": dict(self._encryption), "Config": _in_parts(_COPY_PART_BYTES)}
            self._client.copy({"Bucket": bucket, "Key": key}, *split_s3(uri), **options)

    def delete(self, uri: str) -> None:
        bucket, key = split_s3(uri)
        with self._explained(uri):
            self._client.delete_object(Bucket=bucket, Key=key)

    def check_writable(self, uri: str) -> None:
        """Raise unless this object may be written. An upload is begun and aborted, which leaves no object behind."""
        bucket, key = split_s3(uri)
        with self._explained(uri):
            upload = self._client.create_multipart_upload(Bucket=bucket, Key=key, **self._encryption)
        with suppress(S3Error), self._explained(uri):
            self._client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload["UploadId"])

    def check_encrypts(self, uri: str) -> None:
        """Raise unless S3 encrypts with the KMS key.

        Only a whole write shows that, so an empty object is written and deleted.
        """
        bucket, key = split_s3(uri)
        with self._explained(uri):
            answer = self._client.put_object(Bucket=bucket, Key=key, Body=b"", **self._encryption)
        with suppress(S3Error):  # writing may be allowed where deleting is not
            self.delete(uri)
        if answer.get("ServerSideEncryption") != "aws:kms":
            raise S3Error(f"{uri}: the server has passed over the KMS key, and would not encrypt with it")

    def _find_by_listing(self, uris: list[str]) -> dict[str, Blob]:
        """Find sorted URIs of one bucket in a listing, which is given up once it holds too few of them."""
        wanted = set(uris)
        found = {}
        _, first_key = split_s3(uris[0])
        just_before_first = first_key[:-1]
        listing = self.listing(os.path.commonprefix(uris), after=just_before_first)  # noqa: RUF071
        for seen, blob in enumerate(listing, 1):
            if blob.location in wanted:
                found[blob.location] = blob
            if blob.location >= uris[-1] or seen >= _KEYS_IN_A_PAGE + _KEYS_FOR_A_REQUEST * len(found):
                break
        return found

    def _get(self, part: Part) -> Iterator[bytes]:
        """Yield a range's bytes from a single request."""
        blob, start, end = part
        bucket, key = split_s3(blob.location)
        options = {"IfMatch": blob.etag} if blob.etag else {}
        if end - start < blob.size:  # a whole object is asked for as such, since only that has a checksum
            options["Range"] = f"bytes={start}-{end - 1}"
        with self._explained(blob.location):
            answer = self._client.get_object(Bucket=bucket, Key=key, **options)
            with closing(answer["Body"]) as body:
                due = end - start
                sent = answer.get("ContentLength", due)
                if sent != due:
                    raise S3Error(f"{blob.location}: the server sent {sent:,} bytes where {due:,} were due")
                while chunk := body.read(_CHUNK_BYTES):
                    start += len(chunk)
                    yield chunk
        if start < end:
            raise S3Error(f"{blob.location}: the server ended its answer early", is_transient=True)

    def _explained(self, uri: str) -> AbstractContextManager[None]:
        return s3_client.explained(uri, self._client)


def _in_parts(part_bytes: int) -> TransferConfig:
    """boto3's settings for a transfer in parallel parts of this size."""
    return TransferConfig(multipart_threshold=part_bytes, multipart_chunksize=part_bytes, max_concurrency=THREADS)
