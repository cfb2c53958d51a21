"""What the API remembers of a resource: one JSON file, which is replaced whole."""

import json
import threading
from pathlib import Path

from trainshed.parts.files import atomic_file
from trainshed.server import access
from trainshed.server.refusals import Document

changing = threading.RLock()  # held from reading one to writing it back


def path_of(kind: str, name: str) -> Path:
    """Of a model, an endpoint config or an endpoint. As on SageMaker, the case of the name does not count."""
    return access.folder() / f"{kind}s" / f"{name.lower()}.json"


def every(kind: str) -> list[Document]:
    return [found for path in access.folder().glob(f"{kind}s/*.json") if (found := read(path))]


def read(path: Path) -> Document:
    """Empty if there is none."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}


def write(path: Path, document: Document) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(document).encode())
