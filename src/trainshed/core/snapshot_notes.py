"""What a snapshot of code has left out, and what is large in it."""

from msgspec import Struct

from trainshed.core.text import counted, one_line, size_text

NAMES_KEPT = 5  # for each rule


class Omission(Struct, frozen=True):
    """The files and folders that one rule has kept out of a snapshot."""

    rule: str  # an ignore file's path from the source folder, or a few words
    names: list[str]  # the first few; a folder's ends in a slash
    count: int

    def __str__(self) -> str:
        names = ", ".join(self.names)
        if self.count > len(self.names):
            names += f" and {self.count - len(self.names):,} more"
        return one_line(f"{names} ({self.rule})")


class LargePart(Struct, frozen=True):
    """A file or a folder that makes a snapshot large."""

    name: str  # a folder's ends in a slash
    size: int
    files: int

    def __str__(self) -> str:
        amount = size_text(self.size)
        if self.name.endswith("/"):
            amount += f" in {counted(self.files, 'file')}"
        return one_line(f"{self.name} ({amount})")


class SnapshotNotes(Struct, frozen=True, omit_defaults=True):
    """What the user should know of a snapshot."""

    left_out: list[Omission] = []
    large: list[LargePart] = []  # the largest first

    def __bool__(self) -> bool:
        return bool(self.left_out or self.large)
