"""What is known before a table is read."""

from collections.abc import Sequence
from typing import NamedTuple


class Choices(NamedTuple):
    """The flags of `predict` that say how a table is written. None leaves it to the file."""

    has_header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_lines: int = 0
    in_order: bool = False


class ModelInput(NamedTuple):
    """What a worker tells of the rows that its model takes."""

    columns: Sequence[str] = ()  # the names that it was fitted on
    width: int | None = None
    has_handler: bool = False  # the user's own code reads the rows, and may want others than the model does
    expects_header: bool = False  # the default handlers must be told that the rows come without one
