"""Parsing the text that names an image. Registries' references follow Docker's rules."""

import os
import re
from typing import NamedTuple

from trainshed.core.errors import InputError
from trainshed.core.text import one_line

OCI_FOLDER = "oci"
DOCKER_ARCHIVE = "docker-archive"
DOCKER_DAEMON = "docker-daemon"
DOCKER_HUB = "docker.io"
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"

_HOST_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY = rf"(?:{_HOST_LABEL}(?:\.{_HOST_LABEL})*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_TAG = r"[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}"
_PASSWORD = r"(?!oci:|docker-archive:|docker-daemon:)(?:\w+://)?[^/:@]*:.*@[^/]*/"
_MAX_NAME_LENGTH = 255


class RegistryReference(NamedTuple):
    """An image in a registry. With a digest, the tag is only a comment."""

    registry: str
    repository: str
    tag: str
    digest: str | None = None
    is_bare: bool = False  # whether the text named no registry

    @property
    def name(self) -> str:
        """The reference in full, without its digest."""
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.registry}/{self.repository}{tag}"


class FileReference(NamedTuple):
    """An image in an OCI folder or in an archive. The tag chooses among several."""

    transport: str
    path: str
    tag: str
    digest: str | None = None

    @property
    def name(self) -> str:
        """The reference in full, without its digest."""
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.transport}:{self.path}{tag}"


class DaemonReference(NamedTuple):
    """An image in Docker's daemon, by its name or its ID. The digest is its ID."""

    image: str
    digest: str | None = None

    @property
    def name(self) -> str:
        """The reference in full, without its digest."""
        return f"{DOCKER_DAEMON}:{self.image}"


Reference = RegistryReference | FileReference | DaemonReference


def parse_reference(text: str, base: str | os.PathLike[str] = "") -> Reference:
    """Parse a reference, or raise `InputError`. Relative paths start at `base`, or else at the working folder."""
    if re.match(_PASSWORD, text):
        raise InputError("An image's reference cannot hold a password. Store that with `docker login`.")
    try:
        return _parse(text, base)
    except ValueError as error:
        raise InputError(f'"{one_line(text)}" is not a reference to an image: {error}.') from None


def anchored(text: str, base: str | os.PathLike[str]) -> str:
    """The reference with its path, if it has one, made absolute from `base`. Raises `InputError` for a bad one."""
    reference = parse_reference(text, base)
    if not isinstance(reference, FileReference):
        return text
    return f"{reference.name}@{reference.digest}" if reference.digest else reference.name


def _parse(text: str, base: str | os.PathLike[str]) -> Reference:
    transport, colon, rest = text.partition(":")
    if colon and transport in (OCI_FOLDER, DOCKER_ARCHIVE):
        return _parse_file(transport, rest, base)
    if colon and transport == DOCKER_DAEMON:
        image, digest = _split_digest(rest)
        if not re.fullmatch(DIGEST, image):
            _parse_registry(image)
        return DaemonReference(image, digest)
    if "://" in text:
        raise ValueError("leave out the scheme, as in registry.example.com/team/image:tag")
    return _parse_registry(text)


def _split_digest(text: str) -> tuple[str, str | None]:
    name, at, digest = text.rpartition("@")
    if at and re.fullmatch(DIGEST, digest):
        return name, digest
    return text, None


def _parse_file(transport: str, text: str, base: str | os.PathLike[str]) -> FileReference:
    """Parse PATH[:TAG][@DIGEST]. A tag may hold colons, so a path may hold them only if it exists."""
    text, digest = _split_digest(text)
    if not text or text.startswith(":"):
        raise ValueError(f'a path must follow "{transport}:"')
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    parts = text.split(":")
    readings = []
    for count in range(1, len(parts) + 1):
        path = os.path.abspath(os.path.join(base, os.path.expanduser(":".join(parts[:count]))))
        readings.append(FileReference(transport, path, ":".join(parts[count:]), digest))
    return next((reading for reading in reversed(readings) if os.path.exists(reading.path)), readings[0])


def _parse_registry(text: str) -> RegistryReference:
    """Parse [REGISTRY/]REPOSITORY[:TAG][@DIGEST]."""
    name, digest = _split_digest(text)
    if "@" in name:
        raise ValueError('"@" must be followed by a digest: "sha256:" and 64 hexadecimal digits')
    tag = "" if digest else "latest"
    if ":" in name.rpartition("/")[2]:
        name, _, tag = name.rpartition(":")
        if not re.fullmatch(_TAG, tag):
            raise ValueError(
                'a tag has 1 to 128 letters, digits, "_", "." and "-", and starts with neither "." nor "-"'
            )
    if len(name) > _MAX_NAME_LENGTH:
        raise ValueError(f"its name has over {_MAX_NAME_LENGTH} characters")

    first, slash, rest = name.partition("/")
    looks_like_host = "." in first or ":" in first or first == "localhost" or first != first.lower()
    is_bare = not (slash and looks_like_host)
    registry, repository = (DOCKER_HUB, name) if is_bare else (first, rest)
    if not re.fullmatch(_REGISTRY, registry):
        raise ValueError("it does not start with a registry's host. A folder needs oci:, and a file docker-archive:")
    if not all(re.fullmatch(_PATH_PART, part) for part in repository.split("/")):
        raise ValueError('a name has lower-case letters and digits, with "/", ".", "_" or "-" between them')

    if registry == "index.docker.io":
        registry = DOCKER_HUB
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return RegistryReference(registry, repository, tag, digest, is_bare)
