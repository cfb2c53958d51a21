"""The embedded S3's operations, told apart by their method and their query."""

import json
import re
import time
from collections.abc import Iterator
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
from trainshed.aws_api.s3 import listing, object_responses, request_bodies
from trainshed.aws_api.s3.public import Buckets
from trainshed.aws_api.s3.request_bodies import Digests
from trainshed.aws_api.s3.store import BUCKET_NAME, ObjectStore, OpenObject, Part
from trainshed.aws_api.signatures import declared_hash
from trainshed.core.sagemaker import ACCOUNT
from trainshed.operations import protection
from trainshed.operations.refusals import ApiError

# What is stored with an object, and what asks for something that the embedded S3 cannot do.
_KEPT_HEADERS = r"content-(type|encoding|disposition|language)|cache-control|expires|x-amz-(meta-.*|tagging)"
_REFUSED_HEADERS = r"x-amz-(.*-customer-key|object-lock-.*|write-offset-bytes|copy-source-if-(?!match).*)"
# SDK 2 asks for encryption with no key whenever it uploads code, unbidden. That is taken, and never shown back.
_ENCRYPTION_KEYS = ("x-amz-server-side-encryption-aws-kms-key-id", "x-amz-server-side-encryption-customer-key")
_METADATA_PREFIX = "x-amz-meta-"

_MAX_XML_BYTES = 4 << 20
_MAX_METADATA_BYTES = 2048
_MAX_KEY_BYTES = 1024
_MAX_PARTS = 10_000


class Call(NamedTuple):
    """A request, with the bucket and the key of its path. Either may be empty."""

    request: Request
    bucket: str
    key: bytes

    @property
    def upload_id(self) -> str:
        return self.request.query_params["uploadId"]

    @property
    def upload(self) -> tuple[str, bytes, str]:
        """The multipart upload that is meant, as the store's methods take it."""
        return self.bucket, self.key, self.upload_id

    @property
    def names(self) -> dict[str, Any]:
        """The bucket and the key, as elements of an answer."""
        return {"Bucket": self.bucket, "Key": self.key.decode()}

    @property
    def kept_headers(self) -> dict[str, str]:
        return {name: value for name, value in self.request.headers.items() if re.fullmatch(_KEPT_HEADERS, name)}

    @property
    def only_new(self) -> bool:
        """Whether the client forbids replacing an object."""
        return self.request.headers.get("if-none-match") == "*"


class EmbeddedS3:
    """Answers S3's requests from an `ObjectStore`. Their signatures have been checked."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._readable = Buckets(store)  # writes never go through it
        self._routes = {  # by what `_route_of` gives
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
        request_bodies.check_encoding(request)
        _check_metadata(request)
        if any(name in request.headers or name in request.query_params for name in _ENCRYPTION_KEYS):
            protection.require_waiver("Encryption with a key of yours, without a real S3,", "encryption")
        bucket, key = _bucket_and_key(request.scope["raw_path"])
        call = Call(request, bucket, key)
        route = _route_of(call)
        if route not in self._routes:
            raise ApiError("NotImplemented", f"S3's {route} is not supported by Trainshed.", 501)
        return await self._routes[route](call)

    async def _list_buckets(self, call: Call) -> Response:
        prefix = call.request.query_params.get("prefix", "")
        buckets = await run_sync(self._store.buckets)
        rows = [{"Name": name, "CreationDate": iso_time(at)} for name, at in buckets if name.startswith(prefix)]
        return xml("ListAllMyBucketsResult", {"Owner": {"ID": ACCOUNT}, "Buckets": {"Bucket": rows}})

    async def _make_bucket(self, call: Call) -> Response:
        if not re.fullmatch(BUCKET_NAME, call.bucket) or ".." in call.bucket:
            raise ApiError("InvalidBucketName", "A bucket's name has 3 to 63 small letters, digits, dots and dashes.")
        await whole_body(call.request, _MAX_XML_BYTES)  # its region, which means nothing here
        await run_sync(self._store.make_bucket, call.bucket)
        return Response(headers={"Location": f"/{call.bucket}"})

    async def _head_bucket(self, call: Call) -> Response:
        await run_sync(self._readable.check, call.bucket)
        return Response()

    async def _remove_bucket(self, call: Call) -> Response:
        await run_sync(self._store.remove_bucket, call.bucket)
        return Response(status_code=204)

    async def _location(self, call: Call) -> Response:
        await self._head_bucket(call)
        return xml("LocationConstraint", {})

    async def _list_objects(self, call: Call) -> Response:
        query = call.request.query_params
        walker = await run_sync(self._readable.walker, call.bucket)
        return await run_sync(lambda: xml("ListBucketResult", listing.list_objects(walker, call.bucket, query)))

    async def _get(self, call: Call) -> Response:
        def respond() -> Response:
            return object_responses.respond(self._readable.open(call.bucket, call.key), call.request)

        return await run_sync(respond)

    async def _tags(self, call: Call) -> Response:
        opened = await run_sync(self._readable.open, call.bucket, call.key)
        headers = json.loads(opened.entry.headers)
        pairs = parse_qsl(headers.get("x-amz-tagging", ""), keep_blank_values=True)
        return xml("Tagging", {"TagSet": {"Tag": [{"Key": key, "Value": value} for key, value in pairs]}})

    async def _put(self, call: Call) -> Response:
        """PutObject, or CopyObject."""
        await run_sync(self._store.check_bucket, call.bucket)
        source = await self._copy_source(call)
        headers = call.kept_headers
        if source and call.request.headers.get("x-amz-metadata-directive") != "REPLACE":
            headers = json.loads(source.entry.headers)
        async with self._received(call, source) as part:
            put = partial(self._store.put, call.bucket, call.key, part, headers, only_new=call.only_new)
            etag = await run_sync(put)
        return _copy_result("CopyObjectResult", etag) if source else Response(headers={"ETag": etag})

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
        await run_sync(self._store.check_bucket, call.bucket)
        prefix = call.request.query_params.get("prefix", "").encode()
        rows = [
            {"Key": key.decode(), "UploadId": upload, "Initiated": iso_time(at)}
            for key, upload, at in await run_sync(self._store.uploads, call.bucket)
            if key.startswith(prefix)
        ]
        return xml("ListMultipartUploadsResult", {"Bucket": call.bucket, "IsTruncated": False, "Upload": rows})

    async def _put_part(self, call: Call) -> Response:
        """UploadPart, or UploadPartCopy."""
        number = _part_number(call.request.query_params["partNumber"])
        await run_sync(self._store.upload_headers, *call.upload)  # so that no body is received in vain
        source = await self._copy_source(call)
        async with self._received(call, source) as part:
            await run_sync(self._store.put_part, *call.upload, number, part)
        return _copy_result("CopyPartResult", part.etag) if source else Response(headers={"ETag": part.etag})

    async def _list_parts(self, call: Call) -> Response:
        await run_sync(self._store.upload_headers, *call.upload)
        parts = await run_sync(self._store.parts, call.upload_id)
        rows = [{"PartNumber": number, "ETag": part.etag, "Size": part.size} for number, part in parts.items()]
        return xml("ListPartsResult", call.names | {"UploadId": call.upload_id, "IsTruncated": False, "Part": rows})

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

    async def _copy_source(self, call: Call) -> OpenObject | None:
        """The object that a request copies, or None if it brings a body of its own."""
        headers = call.request.headers
        named = headers.get("x-amz-copy-source")
        if not named:
            return None
        path, _, _ = named.partition("?")  # a version's id may follow
        bucket, key = _bucket_and_key(path.encode("latin-1"))
        source = await run_sync(self._readable.open, bucket, key)
        object_responses.check_match(source.entry, headers.get("x-amz-copy-source-if-match"))
        return source

    def _received(self, call: Call, source: OpenObject | None) -> AbstractAsyncContextManager[Part]:
        """A new file of the store, with the bytes of `source`, or else of the request's body."""
        headers = call.request.headers
        if not source:
            return request_bodies.received(request_bodies.blocks_of(call.request), Digests(headers), self._store.files)
        asked_range = object_responses.byte_range(headers.get("x-amz-copy-source-range"), source.entry.size)
        start, end = asked_range or (0, source.entry.size)

        def blocks() -> Iterator[bytes]:
            yield from source.blocks(start, end)  # even the call may wait for a public bucket, so it is on the thread

        return request_bodies.received(iterate_in_threadpool(blocks()), Digests({}), self._store.files)


def _route_of(call: Call) -> str:
    """A request's method, its target, and all else that chooses its operation: "PUT object partNumber uploadId".

    A parameter or a header that asks for what is not supported is among them, so that no route is found.
    """
    request = call.request
    if call.key:
        target = "object"
    elif call.bucket:
        target = "bucket"
    else:
        target = "service"
    parameters = request.query_params.keys() - listing.PARAMETERS - {"x-id"}
    selectors = sorted(name for name in parameters if not name.lower().startswith(("x-amz-", "response-")))
    selectors += [name for name in request.headers if re.fullmatch(_REFUSED_HEADERS, name)]
    if "if-match" in request.headers and request.method not in ("GET", "HEAD"):
        selectors.append("If-Match")
    return " ".join([request.method, target, *selectors])


def _check_metadata(request: Request) -> None:
    """Refuse too much metadata. AWS counts the bytes of the names, without their prefix, and of the values."""
    metadata = [(name, value) for name, value in request.headers.items() if name.startswith(_METADATA_PREFIX)]
    size = sum(len(name.removeprefix(_METADATA_PREFIX)) + len(value) for name, value in metadata)
    if size > _MAX_METADATA_BYTES:
        raise ApiError("MetadataTooLarge", f"The metadata has {size:,} bytes, and may have {_MAX_METADATA_BYTES:,}.")


def _bucket_and_key(quoted_path: bytes) -> tuple[str, bytes]:
    bucket, _, key = unquote_to_bytes(quoted_path).removeprefix(b"/").partition(b"/")
    if len(key) > _MAX_KEY_BYTES:
        raise ApiError("KeyTooLongError", f"A key has up to {_MAX_KEY_BYTES:,} bytes.")
    try:
        key.decode()  # only a check: the index sorts keys by their bytes
        return bucket.decode(), key
    except UnicodeDecodeError:
        raise ApiError("InvalidURI", "A key must be UTF-8.") from None


def _part_number(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 1 <= int(text) <= _MAX_PARTS):
        raise ApiError("InvalidArgument", f"A part's number is from 1 to {_MAX_PARTS}.")
    return int(text)


def _copy_result(root: str, etag: str) -> Response:
    return xml(root, {"ETag": etag, "LastModified": iso_time(time.time())})


async def _signed_body(request: Request) -> bytes:
    """The XML body of a request, once it is known to be the one that was signed."""
    body = await whole_body(request, _MAX_XML_BYTES)
    digests = Digests({"x-amz-content-sha256": declared_hash(request)})
    digests.update(body)
    digests.check()
    return body
