"""The embedded S3's operations, told apart by their method and their query."""

import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote_to_bytes

from anyio.to_thread import run_sync
from starlette.concurrency import iterate_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from trainshed.aws_api.markup import child_text, children, iso_time, parse_xml, xml
from trainshed.aws_api.protocols import whole_body
from trainshed.aws_api.s3 import incoming, listing, outgoing
from trainshed.aws_api.s3.incoming import Digests
from trainshed.aws_api.s3.store import ObjectStore, Part, Reading
from trainshed.aws_api.signatures import declared_hash
from trainshed.core.contract import ACCOUNT
from trainshed.operations import protection
from trainshed.operations.refusals import ApiError

_KEPT_HEADERS = r"content-(type|encoding|disposition|language)|cache-control|expires|x-amz-(meta-.*|tagging)"
_REFUSED_HEADERS = r"x-amz-(.*-customer-key|object-lock-.*|write-offset-bytes|copy-source-if-(?!match).*)"
# SDK 2 asks for encryption with no key whenever it uploads code, unbidden. That is taken, and never shown back.
_ENCRYPTION_KEYS = ("x-amz-server-side-encryption-aws-kms-key-id", "x-amz-server-side-encryption-customer-key")
_MOST_XML_BYTES = 4 << 20
_METADATA = "x-amz-meta-"
_MOST_METADATA_BYTES = 2048


class Call(NamedTuple):
    request: Request
    bucket: str
    key: bytes

    @property
    def upload(self) -> tuple[str, bytes, str]:
        return self.bucket, self.key, self.request.query_params["uploadId"]

    @property
    def names(self) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self.key.decode()}

    @property
    def kept_headers(self) -> dict[str, str]:
        return {name: value for name, value in self.request.headers.items() if re.fullmatch(_KEPT_HEADERS, name)}

    @property
    def only_new(self) -> bool:
        return self.request.headers.get("if-none-match") == "*"


class EmbeddedS3:
    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._routes = {
            "GET service": self._list_buckets,
            "PUT bucket": self._make_bucket,
            "HEAD bucket": self._head_bucket,
            "DELETE bucket": self._remove_bucket,
            "GET bucket": self._list_objects,
            "GET bucket location": self._location,
            "GET bucket uploads": self._list_uploads,
            "POST bucket delete": self._delete_objects,
            "GET object": self._get,
            "HEAD object": self._get,
            "PUT object": self._put,
            "DELETE object": self._delete,
            "GET object tagging": self._tags,
            "POST object uploads": self._begin_upload,
            "PUT object partNumber uploadId": self._put_part,
            "GET object uploadId": self._list_parts,
            "POST object uploadId": self._complete,
            "DELETE object uploadId": self._abort,
        }

    async def __call__(self, request: Request) -> Response:
        incoming.check_encoding(request)
        _check_metadata(request)
        if any(name in request.headers or name in request.query_params for name in _ENCRYPTION_KEYS):
            protection.require_waiver("Encryption with a key of yours, without a real S3,", "encryption")
        call = Call(request, *_place(request.scope["raw_path"]))
        marks = sorted(
            name
            for name in request.query_params.keys() - listing.PARAMETERS - {"x-id"}
            if not name.lower().startswith(("x-amz-", "response-"))
        )
        marks += [name for name in request.headers if re.fullmatch(_REFUSED_HEADERS, name)]
        marks += ["If-Match"] * ("if-match" in request.headers and request.method not in ("GET", "HEAD"))
        route = " ".join([request.method, "object" if call.key else "bucket" if call.bucket else "service", *marks])
        if route not in self._routes:
            raise ApiError("NotImplemented", f"S3's {route} is not supported by Trainshed.", 501)
        return await self._routes[route](call)

    async def _list_buckets(self, call: Call) -> Response:
        prefix, buckets = call.request.query_params.get("prefix", ""), await run_sync(self._store.buckets)
        rows = [{"Name": name, "CreationDate": iso_time(at)} for name, at in buckets if name.startswith(prefix)]
        return xml("ListAllMyBucketsResult", {"Owner": {"ID": ACCOUNT}, "Buckets": {"Bucket": rows}})

    async def _make_bucket(self, call: Call) -> Response:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", call.bucket) or ".." in call.bucket:
            raise ApiError("InvalidBucketName", "A bucket's name has 3 to 63 small letters, digits, dots and dashes.")
        await whole_body(call.request, _MOST_XML_BYTES)  # its region, which means nothing here
        await run_sync(self._store.make_bucket, call.bucket)
        return Response(headers={"Location": f"/{call.bucket}"})

    async def _head_bucket(self, call: Call) -> Response:
        await run_sync(self._store.check_bucket, call.bucket)
        return Response()

    async def _remove_bucket(self, call: Call) -> Response:
        await run_sync(self._store.remove_bucket, call.bucket)
        return Response(status_code=204)

    async def _location(self, call: Call) -> Response:
        await self._head_bucket(call)
        return xml("LocationConstraint", {})

    async def _list_objects(self, call: Call) -> Response:
        query = call.request.query_params
        return await run_sync(lambda: xml("ListBucketResult", listing.list_objects(self._store, call.bucket, query)))

    async def _get(self, call: Call) -> Response:
        return outgoing.respond(await run_sync(self._store.open, call.bucket, call.key), call.request)

    async def _tags(self, call: Call) -> Response:
        headers = json.loads((await run_sync(self._store.open, call.bucket, call.key)).entry.headers)
        pairs = parse_qsl(headers.get("x-amz-tagging", ""), keep_blank_values=True)
        return xml("Tagging", {"TagSet": {"Tag": [{"Key": key, "Value": value} for key, value in pairs]}})

    async def _put(self, call: Call) -> Response:
        await self._head_bucket(call)
        source, headers = await self._copy_source(call), call.kept_headers
        if source and call.request.headers.get("x-amz-metadata-directive") != "REPLACE":
            headers = json.loads(source.entry.headers)
        async with self._received(call, source) as part:
            etag = await run_sync(
                partial(self._store.put, call.bucket, call.key, part, headers, only_new=call.only_new)
            )
        return _stored(etag, "CopyObjectResult" if source else None)

    async def _delete(self, call: Call) -> Response:
        await run_sync(self._store.delete, call.bucket, [call.key])
        return Response(status_code=204)

    async def _delete_objects(self, call: Call) -> Response:
        document = parse_xml(await _signed_body(call.request), repeated=["Object"])
        keys = [child_text(each, "Key") for each in children(document, "Object")]
        is_quiet = child_text(document, "Quiet") == "true"
        await run_sync(self._store.delete, call.bucket, [key.encode() for key in keys])
        named = [] if is_quiet else keys
        return xml("DeleteResult", {"Deleted": [{"Key": key} for key in named]})

    async def _begin_upload(self, call: Call) -> Response:
        upload = await run_sync(self._store.begin_upload, call.bucket, call.key, call.kept_headers)
        return xml("InitiateMultipartUploadResult", call.names | {"UploadId": upload})

    async def _list_uploads(self, call: Call) -> Response:
        await self._head_bucket(call)
        prefix = call.request.query_params.get("prefix", "").encode()
        rows = [
            {"Key": key.decode(), "UploadId": upload, "Initiated": iso_time(at)}
            for key, upload, at in await run_sync(self._store.uploads, call.bucket)
            if key.startswith(prefix)
        ]
        return xml("ListMultipartUploadsResult", {"Bucket": call.bucket, "IsTruncated": False, "Upload": rows})

    async def _put_part(self, call: Call) -> Response:
        number = _part_number(call.request.query_params["partNumber"])
        await run_sync(self._store.upload_headers, *call.upload)
        source = await self._copy_source(call)
        async with self._received(call, source) as part:
            await run_sync(self._store.put_part, *call.upload, number, part)
        return _stored(f'"{part.md5}"', "CopyPartResult" if source else None)

    async def _list_parts(self, call: Call) -> Response:
        await run_sync(self._store.upload_headers, *call.upload)
        parts = await run_sync(self._store.parts, call.upload[2])
        rows = [{"PartNumber": number, "ETag": f'"{part.md5}"', "Size": part.size} for number, part in parts.items()]
        return xml("ListPartsResult", call.names | {"UploadId": call.upload[2], "IsTruncated": False, "Part": rows})

    async def _complete(self, call: Call) -> Response:
        document = parse_xml(await _signed_body(call.request), repeated=["Part"])
        chosen = []
        for part in children(document, "Part"):
            number = _part_number(child_text(part, "PartNumber"))
            md5 = child_text(part, "ETag").strip('"')
            chosen.append((number, md5))
        etag = await run_sync(partial(self._store.complete, *call.upload, chosen, only_new=call.only_new))
        return xml("CompleteMultipartUploadResult", call.names | {"ETag": etag})

    async def _abort(self, call: Call) -> Response:
        await run_sync(self._store.abort, *call.upload)
        return Response(status_code=204)

    async def _copy_source(self, call: Call) -> Reading | None:
        if not (named := call.request.headers.get("x-amz-copy-source")):
            return None
        source = await run_sync(self._store.open, *_place(named.partition("?")[0].encode("latin-1")))
        outgoing.check_match(source.entry, call.request.headers.get("x-amz-copy-source-if-match"))
        return source

    def _received(self, call: Call, source: Reading | None) -> AbstractAsyncContextManager[Part]:
        if not source:
            return incoming.received(incoming.blocks_of(call.request), Digests(call.request.headers), self._store.files)
        span = outgoing.span(call.request.headers.get("x-amz-copy-source-range"), source.entry.size)
        blocks: AsyncIterator[bytes] = iterate_in_threadpool(source.blocks(*span or (0, source.entry.size)))
        return incoming.received(blocks, Digests({}), self._store.files)


def _check_metadata(request: Request) -> None:
    """AWS counts the bytes of the names, without their prefix, and of the values."""
    metadata = [(name, value) for name, value in request.headers.items() if name.startswith(_METADATA)]
    size = sum(len(name.removeprefix(_METADATA)) + len(value) for name, value in metadata)
    if size > _MOST_METADATA_BYTES:
        raise ApiError("MetadataTooLarge", f"The metadata has {size:,} bytes, and may have {_MOST_METADATA_BYTES:,}.")


def _place(path: bytes) -> tuple[str, bytes]:
    bucket, _, key = unquote_to_bytes(path).removeprefix(b"/").partition(b"/")
    if len(key) > 1024:
        raise ApiError("KeyTooLongError", "A key has up to 1,024 bytes.")
    try:
        return bucket.decode(), key.decode().encode()
    except UnicodeDecodeError:
        raise ApiError("InvalidURI", "A key must be UTF-8.") from None


def _part_number(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 1 <= int(text) <= 10_000):
        raise ApiError("InvalidArgument", "A part's number is from 1 to 10000.")
    return int(text)


def _stored(etag: str, copy_result: str | None) -> Response:
    return (
        xml(copy_result, {"ETag": etag, "LastModified": iso_time(time.time())})
        if copy_result
        else Response(headers={"ETag": etag})
    )


async def _signed_body(request: Request) -> bytes:
    """The XML body of a request, once it is known to be the one that was signed."""
    body = await whole_body(request, _MOST_XML_BYTES)
    digests = Digests({"x-amz-content-sha256": declared_hash(request)})
    digests.update(body)
    digests.check()
    return body
