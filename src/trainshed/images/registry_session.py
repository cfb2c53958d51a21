"""HTTP as Docker uses it for registries: its certificates, its rule on plain HTTP, and no secret in an error."""

import re
import ssl
import warnings
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning
from urllib3.exceptions import TimeoutError as Urllib3TimeoutError

from trainshed.images.docker_settings import certificate_folders, is_loopback, may_be_insecure
from trainshed.images.errors import ImageError, UnreachableError
from trainshed.version import __version__

_PROXY_REFUSAL = r"Tunnel connection failed: (\d+)"

# Docker trusts any certificate on loopback too.
warnings.filterwarnings("ignore", category=InsecureRequestWarning, message=".*host '(localhost|127[.]|::1)")


class TlsError(UnreachableError):
    """A host answered, but not with TLS that can be trusted."""


class NoAnswerError(UnreachableError):
    """A request may succeed if it is made again."""


class RegistrySession(requests.Session):  # type: ignore[misc]
    """The session for one registry, its service of tokens, and the hosts that it redirects to."""

    def __init__(self, host: str) -> None:
        super().__init__()
        self.timeout_s = 0.0
        self.auth = lambda request: request  # or requests would send what ~/.netrc has
        self.headers.update({"User-Agent": f"trainshed/{__version__}", "Accept-Encoding": "identity"})
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # Harbor takes who keeps them for a browser
        self.mount("https://", _CertificateAdapter())
        self._is_local = is_loopback(host)

    def send(self, request: Any, **options: Any) -> Any:
        """Send one request, which may be a step of a redirect."""
        host = host_of(request.url)
        is_insecure = may_be_insecure(host)
        if is_loopback(host) and not self._is_local:
            raise ImageError(f"the registry points to {host}, which is this machine")
        if not (is_insecure or request.url.startswith("https:")):
            raise ImageError(f"the registry points to {host} by plain HTTP, which Docker's settings do not allow")
        options["timeout"] = self.timeout_s
        settings = self.merge_environment_settings(request.url, {}, None, not is_insecure, None)
        options["verify"] = settings["verify"]
        options["proxies"] = {} if is_loopback(host) else settings["proxies"]
        try:
            return super().send(request, **options)
        except requests.exceptions.SSLError as error:
            raise TlsError(f"there is no secure connection to {host}: {cause_of(error)}") from None
        except requests.RequestException as error:
            raise NoAnswerError(f"{host} cannot be reached: {cause_of(error)}") from None

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Keep credentials from following a redirect to any other host, port or scheme."""
        if urlsplit(prepared_request.url)[:2] != urlsplit(response.request.url)[:2]:
            prepared_request.headers.pop("Authorization", None)


class _CertificateAdapter(HTTPAdapter):  # type: ignore[misc]
    """Trusts the system's authorities, and those in Docker's certs.d, besides those of requests."""

    def __init__(self) -> None:
        super().__init__()
        self._contexts: dict[str, ssl.SSLContext] = {}

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        address, options = super().build_connection_pool_key_attributes(request, verify, cert)
        host = host_of(request.url)
        if host not in self._contexts:
            self._contexts[host] = _tls_context(host, verifies=bool(verify))
        return address, options | {"ssl_context": self._contexts[host]}


def _tls_context(host: str, *, verifies: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verifies:
        context.load_default_certs()
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    for folder in certificate_folders(host):
        try:
            for authority in folder.glob("*.crt"):
                context.load_verify_locations(authority)
            for certificate in folder.glob("*.cert"):
                context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        except OSError as error:
            raise ImageError(f"the certificates in {folder} cannot be used: {error.strerror}") from None
    return context


def host_of(url: str) -> str:
    """A URL's HOST[:PORT]."""
    return urlsplit(url).netloc.rpartition("@")[2]


def cause_of(error: BaseException) -> str:
    """The innermost cause of a failed request. The outer ones quote its URL, which may be signed."""
    cause = error
    while cause.__cause__ or cause.__context__:
        cause = cause.__cause__ or cause.__context__ or cause
    if isinstance(cause, ssl.SSLCertVerificationError):
        return cause.verify_message.rstrip(".")
    if isinstance(cause, ssl.SSLError):
        return (cause.reason or "TLS failed").replace("_", " ").lower()
    if isinstance(cause, TimeoutError | Urllib3TimeoutError):
        return "timed out"
    if isinstance(cause, OSError) and cause.strerror:
        return cause.strerror
    refusal = re.match(_PROXY_REFUSAL, str(cause))
    return f"its proxy answers {refusal[1]}" if refusal else type(cause).__name__
