"""A failure is a record: where, when, what, and what to do about it."""

import re
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from trainshed.core.errors import HostLostError, TrainshedError, explain

MAX_REASON_LENGTH = 1024  # SageMaker's limit for FailureReason
_MAX_LENGTH_BEFORE_SOURCE = 900  # so that the file and line are within that limit
DISK_FULL = r"No space left on device|Disk quota exceeded|disk is full"
DISK_FULL_HINT = "The disk is full. Free some space, or point TRAINSHED_HOME at a larger disk."


class FailureKind(StrEnum):
    """Whose fault a failure is, which decides whether the job is restarted."""

    SCRIPT = "script"  # one of the job's processes ended badly
    SETUP = "setup"  # the environment, a channel or the sandbox could not be made
    STORAGE = "storage"  # logs or artifacts could not be written
    LOST = "lost"  # a node, an agent or the supervisor vanished
    INTERNAL = "internal"  # a bug of ours


class Crash(Struct, frozen=True):
    """An uncaught exception, as the job's interpreter noted it."""

    at: float
    pid: int
    exception: str
    traceback: str


class SourceLine(Struct, frozen=True, omit_defaults=True):
    """A line of the user's own code."""

    file: str  # from the source folder
    line: int
    function: str | None = None  # None at the top of a module
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def with_text(self) -> str:
        """The file, the line's number, its function and its text."""
        place = f"{self}, in {self.function}" if self.function else str(self)
        return f"{place}: {self.text}" if self.text else place


class Failure(Struct, frozen=True, omit_defaults=True):
    """One thing that went wrong in a job."""

    kind: FailureKind
    message: str
    at: float  # Unix time of the first sign of it
    host: str | None = None
    rank: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    last_lines: str = ""
    hint: str | None = None
    role: str | None = None  # if it was a server that failed
    source: SourceLine | None = None  # where the error arose, or from where a library that raised it was called

    @property
    def brief(self) -> str:
        """The cause for a list, which may cut its end off: the user's file and line first, and no host."""
        if not self.message:
            return self.headline
        return f"{self.source}: {self.message}" if self.source else self.message

    @property
    def headline(self) -> str:
        """One line that says which process failed, how, and where in the user's code."""
        place = self.host if self.rank is None else f"{self.host} rank {self.rank}"
        if self.role:
            place = f"the server {self.role} on {self.host}"
        if self.signal:
            place = f"{place} was killed by {self.signal}"
        elif self.exit_code is not None:
            place = f"{place} exited with code {self.exit_code}"
        headline = ": ".join(part for part in (place, self.message) if part)
        if not self.source:
            return headline
        first_line, newline, rest = headline.partition("\n")  # a script's own words may have several
        return f"{first_line[:_MAX_LENGTH_BEFORE_SOURCE]} (at {self.source}){newline}{rest}"

    @property
    def reason(self) -> str:
        """SageMaker's FailureReason: the headline, the hint, the user's line, and as many last lines as then fit."""
        lead = f"{self.headline}\nHint: {self.hint}" if self.hint else self.headline
        if self.source and self.source.text:
            lead += f"\nAt {self.source.with_text}"
        lines = [] if self.last_lines == self.message else self.last_lines.splitlines()
        while lines and len("\n".join([lead, *lines])) > MAX_REASON_LENGTH:
            del lines[0]
        return "\n".join([lead, *lines])[:MAX_REASON_LENGTH]


def cause_first(failures: Iterable[Failure]) -> list[Failure]:
    """The failures with the cause first.

    They are ordered by time, except that a lost host leads: the ranks that it leaves behind notice it before we do.
    """
    return sorted(failures, key=lambda failure: (failure.kind is not FailureKind.LOST, failure.at))


def from_error(error: Exception, at: float, *, host: str | None = None, doing: str | None = None) -> Failure:
    """The failure for an error in Trainshed's own work. `doing` names the write to storage that met it."""
    if isinstance(error, HostLostError):
        return Failure(FailureKind.LOST, str(error), at, error.host)
    if not isinstance(error, TrainshedError | OSError):
        import traceback  # only a bug pays for it

        lines = "".join(traceback.format_exception(error)[-6:]).rstrip()
        hint = "This is a bug in Trainshed, not in your script. Please report it."
        return Failure(FailureKind.INTERNAL, explain(error), at, host, last_lines=lines, hint=hint)
    message, _, details = explain(error).partition("\n")
    is_full = re.search(DISK_FULL, message + details)
    return Failure(
        FailureKind.STORAGE if doing or is_full else FailureKind.SETUP,
        f"Cannot {doing}: {message}" if doing else message,
        at,
        host,
        last_lines=details,
        hint=DISK_FULL_HINT if is_full else None,
    )
