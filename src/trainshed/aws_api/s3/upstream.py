"""A real S3 behind the server. Requests are signed anew and passed on, so only the server holds its credentials."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import anyio
import botocore.session
import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError
from botocore.httpsession import ProxyConfiguration, get_cert_path
from botocore.utils import get_environ_proxies
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from trainshed.aws_api import signatures
from trainshed.aws_api.s3 import incoming, outgoing, transfers
from trainshed.core.contract import ACCOUNT, REGION
from trainshed.core.errors import InputError
from trainshed.operations import settings
from trainshed.operations.refusals import ApiError
from trainshed.operations.settings import S3Settings
from trainshed.system import paths

_OUR_OWN = {"host", "authorization", "x-amz-date", "expect", "cookie"}
_EXPECTED_OWNER = "x-amz-expected-bucket-owner"
_OF_ONE_HOP = {"connection", "keep-alive", "transfer-encoding", "date", "server"}
_MOST_UPLOADS = 512


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: Any) -> str:
        """The body streams by, so the real S3 holds it against the hash that the client has signed."""
        return str(request.context["hash"])


class UpstreamS3:
    """Make it while the variables are still the user's own."""

    def __init__(self, named: S3Settings) -> None:
        if paths.SERVER_VARIABLE in os.environ:
            raise InputError(
                f"The [s3] of {settings.path()} needs your own AWS settings, and here they lead to Trainshed."
                " Start the server from a fresh shell."
            )
        session = botocore.session.Session(profile=named.profile)
        try:
            self._region = named.region or session.get_config_variable("region") or REGION
            _keep_variables(session)
            client = session.create_client("s3", self._region, endpoint_url=named.endpoint)
            self._url = client.meta.endpoint_url.rstrip("/")
            session.set_config_variable("ignore_configured_endpoint_urls", True)  # when it renews the credentials
            self._credentials = session.get_credentials()
        except (BotoCoreError, ValueError) as error:
            raise InputError(f"The [s3] of {settings.path()} cannot be used: {error}") from None
        if not self._credentials:
            raise InputError(f"No AWS credentials were found for the [s3] of {settings.path()}. Name a profile there.")
        if ".amazonaws.com" in self._url and not named.bucket:
            raise InputError(
                f"The [s3] of {settings.path()} needs a bucket. The SDK's default has the same name for every user of"
                " Trainshed, so on AWS it may be a stranger's."
            )
        options: dict[str, Any] = {"maxsize": 40, "retries": False, "timeout": urllib3.Timeout(connect=10, read=300)}
        options["ca_certs"] = get_cert_path(session.get_config_variable("ca_bundle") or True)
        # An upload holds a thread while it waits for its client, so it takes none of those that other calls need.
        self._uploading = anyio.CapacityLimiter(_MOST_UPLOADS)
        self._pool: Any = urllib3.PoolManager(**options)
        proxies = ProxyConfiguration(get_environ_proxies(self._url))
        if proxy := proxies.proxy_url_for(self._url):
            self._pool = urllib3.ProxyManager(proxy, proxy_headers=proxies.proxy_headers_for(proxy), **options)

    async def __call__(self, request: Request) -> Response:
        incoming.check_encoding(request)
        blocks = incoming.blocks_of(request)

        async def next_block() -> bytes | None:
            return await anext(blocks, None)

        has_body = request.headers.get("content-length", "0") != "0"
        body = iter(lambda: anyio.from_thread.run(next_block), None) if has_body else None
        answer = await anyio.to_thread.run_sync(
            self._send, request, body, limiter=self._uploading if has_body else None
        )
        headers = {name: value for name, value in answer.headers.items() if name.lower() not in _OF_ONE_HOP}
        return StreamingResponse(_content(answer), answer.status, headers | outgoing.INERT)

    def _send(self, request: Request, body: Iterator[bytes] | None) -> Any:
        pairs = parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True)
        query = urlencode([pair for pair in pairs if not pair[0].startswith("X-Amz-")], quote_via=quote)
        path = request.scope["raw_path"].decode()
        if {".", ".."} & set(request.scope["path"].split("/")):  # urllib3 would take them for steps
            raise ApiError("InvalidURI", "A key with . or .. between slashes cannot be passed on.")
        headers = {name: value for name, value in request.headers.items() if name not in _OUR_OWN | _OF_ONE_HOP}
        if headers.get(_EXPECTED_OWNER) == ACCOUNT:  # the SDK names the account that our STS has made up
            del headers[_EXPECTED_OWNER]
        signed = AWSRequest(request.method, self._url + path + f"?{query}" * bool(query), headers)
        signed.context["hash"] = signatures.declared_hash(request)
        try:
            _Signer(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(signed)
            options = {"preload_content": False, "decode_content": False, "redirect": False}
            return self._pool.urlopen(request.method, signed.url, body=body, headers=dict(signed.headers), **options)
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            raise ApiError("ServiceUnavailable", f"Cannot reach the S3 at {self._url}: {error}", 503) from None


def _keep_variables(session: Any) -> None:
    """Credentials are renewed with the user's variables, which the server is about to replace."""
    variables, providers = dict(os.environ), session.get_component("credential_provider")
    providers.get_provider("custom-process")._popen = partial(subprocess.Popen, env=variables)
    providers.get_provider("container-role")._environ = variables


def _content(answer: Any) -> Iterator[bytes]:
    try:
        with transfers.counted():
            yield from answer.stream(transfers.block_bytes(), decode_content=False)
    except BaseException:
        answer.close()
        raise
    finally:
        answer.release_conn()
