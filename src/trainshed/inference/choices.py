"""What the user has said of a model, rather than left to its job or its files."""

from collections.abc import Sequence

from msgspec import Struct

MAX_UNPACKED_GB = 64


class Choices(Struct, frozen=True):
    """The flags of `serve` and `predict`, or what a container of CreateModel stands for."""

    entry_point: str | None = None
    framework: str | None = None
    python: str | None = None
    requirements: Sequence[str] = ()
    environment: dict[str, str] = {}
    workers: int = 1
    max_unpacked_gb: float = MAX_UNPACKED_GB
    compat: str | None = None
    image: str | None = None  # whose own program is to serve the model
