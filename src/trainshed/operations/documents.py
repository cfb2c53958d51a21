"""What the API remembers of a resource: one JSON file, which is replaced whole."""

import json
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from trainshed.core import contract
from trainshed.core.errors import explain
from trainshed.operations import access
from trainshed.operations.refusals import ApiError, Document
from trainshed.system.files import atomic_file

NAME = re.compile(r"[A-Za-z0-9-]{1,63}")
PREFIXES = {"model": "Model", "endpoint-config": "EndpointConfig", "endpoint": "Endpoint"}  # of their own fields

changing = threading.RLock()  # held from reading one to writing it back

# What a document must hold for the lists, and the server's start, to rely on it.
_Time = Annotated[float, msgspec.Meta(ge=0, lt=1e11)]


class _Resource(TypedDict):
    CreationTime: _Time
    LastModifiedTime: _Time


class _Model(_Resource):
    ModelName: str
    ModelArn: str


class _EndpointConfig(_Resource):
    EndpointConfigName: str
    EndpointConfigArn: str
    ProductionVariants: tuple[dict[str, Any]]


class _Variant(TypedDict):
    VariantName: str
    DesiredInstanceCount: int


class _Deployment(TypedDict):
    EndpointConfigName: str
    ProductionVariants: tuple[_Variant]
    Container: dict[str, Any]
    CopyId: NotRequired[Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]]


class _Endpoint(_Resource, _Deployment):
    EndpointName: str
    EndpointArn: str
    EndpointStatus: str
    Update: NotRequired[_Deployment | None]


_SHAPES = {"model": _Model, "endpoint-config": _EndpointConfig, "endpoint": _Endpoint}


class DamagedError(ApiError):
    """A document's file is there, and cannot be used."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__("ValidationException", f"{path} is damaged ({cause}).")


def path_of(kind: str, name: str) -> Path:
    """Of a model, an endpoint config or an endpoint. As on SageMaker, the case of the name does not count."""
    return access.folder() / f"{kind}s" / f"{name.lower()}.json"


def names(kind: str) -> list[str]:
    """The names of all resources of a kind, in lower case."""
    return [path.stem for path in access.folder().glob(f"{kind}s/*.json") if NAME.fullmatch(path.stem)]


def load(kind: str, name: str) -> Document:
    """A resource's document, which is empty if there is none. Raises `DamagedError`."""
    return _read(path_of(kind, name), _SHAPES[kind])


def summary(kind: str, name: str) -> Document:
    """As `load`, but what is still known stands in for a damaged document, so that it can be listed and deleted."""
    try:
        return load(kind, name)
    except DamagedError as error:
        prefix = PREFIXES[kind]
        changed_at = 0.0
        with suppress(OSError):
            changed_at = path_of(kind, name).stat().st_mtime
        return {
            f"{prefix}Name": name,
            f"{prefix}Arn": contract.arn(kind, name.lower()),
            f"{prefix}Status": "Failed",
            "FailureReason": f"{error} Delete the {kind}, and create it again.",
            "CreationTime": changed_at,
            "LastModifiedTime": changed_at,
        }


def every(kind: str) -> list[Document]:
    """A `summary` of each resource of a kind."""
    return list(filter(None, (summary(kind, name) for name in names(kind))))


def read(path: Path) -> Document:
    """Any document, which is empty if there is none. Raises `DamagedError`."""
    return _read(path, None)


def read_request(path: Path) -> Document:
    """The request that made a job or a tuning. Both can be described without it, so damage is only logged."""
    try:
        return read(path)
    except DamagedError as error:
        print(error, file=sys.stderr, flush=True)
        return {}


def write(path: Path, document: Document) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(document).encode())


def _read(path: Path, shape: Any) -> Document:
    try:
        document: Document = json.loads(path.read_bytes())
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        if shape:
            msgspec.convert(document, shape)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedError(path, explain(error)) from None
    return document
