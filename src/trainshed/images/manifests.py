"""The JSON documents that describe an image, in OCI's and Docker's formats, and the way from an index to the layers."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from trainshed.core.text import some_of
from trainshed.images.digests import verified
from trainshed.images.errors import ImageError
from trainshed.images.reference import DIGEST

T = TypeVar("T")
Digest = Annotated[str, Meta(pattern=rf"\A(?:{DIGEST})\Z")]  # files are named after digests, so none goes unchecked

MAX_DOCUMENT_BYTES = 8 << 20
MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)

_CONFIG_TYPES = ("", "application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_UNKNOWN = "unknown"  # the platform of an attestation, which is listed like an image
_MAX_NESTED_INDEXES = 4
_MAX_LAYERS = 500


class Platform(Struct):
    os: str = ""
    architecture: str = ""
    variant: str = ""


class Descriptor(Struct, rename="camel"):
    """A pointer to a document or a layer."""

    digest: Digest
    size: Annotated[int, Meta(ge=0)]
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(Struct, rename="camel"):
    """An index, which lists manifests, or the manifest of one image."""

    schema_version: int = 2
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Settings(Struct, rename="pascal"):
    """What a Dockerfile says about the image's processes."""

    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    env: list[str] | None = None
    working_dir: str | None = None
    user: str | None = None


class RootFileSystem(Struct):
    diff_ids: list[Digest] | None = None


class Config(Struct):
    """An image's configuration."""

    rootfs: RootFileSystem
    os: str = ""
    architecture: str = ""
    settings: Settings | None = field(default=None, name="config")


class Layer(NamedTuple):
    """A layer as its source stores it."""

    diff_id: str  # the digest of the plain tar archive
    location: str  # its digest as stored, or its path in an archive
    size: int


class Description(NamedTuple):
    """All that is known of an image before its layers are read."""

    digest: str
    settings: Settings
    layers: list[Layer]


def decode(content: bytes, kind: type[T], title: str) -> T:
    """Decode a JSON document. The error calls it `title`."""
    if len(content) > MAX_DOCUMENT_BYTES:
        raise ImageError(f"{title} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
    try:
        return msgspec.json.decode(content, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ImageError(f"{title} is not valid: {error}") from None


def describe(digest: str, read_manifest: Callable[[str], bytes], read_blob: Callable[[str], bytes]) -> Description:
    """Follow a digest to the image for this machine. Both functions take a digest, which is verified here."""
    next_digest = digest
    for _ in range(_MAX_NESTED_INDEXES):
        manifest = decode(verified(read_manifest(next_digest), next_digest), Manifest, "its manifest")
        if manifest.manifests is None:
            break
        next_digest = for_this_machine(manifest.manifests).digest
    if manifest.schema_version == 1:
        raise ImageError("its manifest has the obsolete schema 1. Push it again with a current Docker")
    if manifest.config is None or manifest.config.media_type not in _CONFIG_TYPES:
        raise ImageError("it is not a container image, but some other artifact")
    layers = manifest.layers or []
    if any(layer.media_type.endswith("+encrypted") for layer in layers):
        raise ImageError("its layers are encrypted")
    config = verified(read_blob(manifest.config.digest), manifest.config.digest)
    return described_by(config, digest, [(layer.digest, layer.size) for layer in layers])


def described_by(content: bytes, digest: str, stored_layers: Sequence[tuple[str, int]]) -> Description:
    """Join an image's configuration with the location and the size of each of its layers."""
    config = decode(content, Config, "its configuration")
    if not _fits(Platform(config.os, config.architecture)):
        raise _wrong_platform([Platform(config.os, config.architecture)])
    diff_ids = config.rootfs.diff_ids or []
    if len(diff_ids) != len(stored_layers):
        raise ImageError(f"its configuration lists {len(diff_ids)} layers, and its manifest {len(stored_layers)}")
    if len(diff_ids) > _MAX_LAYERS:
        raise ImageError(f"it has over {_MAX_LAYERS} layers")
    layers = [Layer(diff_id, *stored) for diff_id, stored in zip(diff_ids, stored_layers, strict=True)]
    return Description(digest, config.settings or Settings(), layers)


def for_this_machine(manifests: Sequence[Descriptor]) -> Descriptor:
    """The entry of an index that runs here. Of several, the one that asks least of the CPU."""
    if not manifests:
        raise ImageError("its index lists no image")
    fitting = [manifest for manifest in manifests if _fits(manifest.platform or Platform())]
    if not fitting:
        raise _wrong_platform([manifest.platform for manifest in manifests if manifest.platform])
    return min(fitting, key=lambda manifest: (manifest.platform is None, (manifest.platform or Platform()).variant))


def architecture() -> str:
    """This machine's architecture, as images name it."""
    machine = os.uname().machine
    return _ARCHITECTURES.get(machine, machine)


def _fits(platform: Platform) -> bool:
    its_architecture = _ARCHITECTURES.get(platform.architecture, platform.architecture)
    return platform.os in ("", "linux") and its_architecture in ("", architecture())


def _wrong_platform(platforms: Sequence[Platform]) -> ImageError:
    names = sorted({f"{platform.os}/{platform.architecture}" for platform in platforms if platform.os != _UNKNOWN})
    ours = f"linux/{architecture()}"
    return ImageError(
        f"it is built for {some_of(names)}, and this machine needs {ours}. Build it with --platform {ours}"
    )
