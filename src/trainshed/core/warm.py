"""What hosts and their supervisor say of warm starts. A *standby* is a process that holds a loaded framework."""

from msgspec import Struct

WARM = "warm"
LONGEST_KEEP_S = 3600  # as on SageMaker
USUAL_KEEP_S = 300  # for trials, steps and reruns that have no `keep_alive`


class StandbyPlace(Struct, frozen=True):
    """Where a host looks for a standby."""

    folder: str
    surroundings: str  # a digest of what the supervisor hands down to every child


class Loading(Struct, frozen=True):
    """How a standby is started, and what it loads."""

    key: str  # a digest of all in which a job must agree with it, but for variables
    command: list[str]  # the interpreter, with its options
    variables: dict[str, str]
    environment: str  # the cached one's folder
    working_folder: str  # the jobs'
    first: str  # the module that scripts import
    later: list[str]  # those that it imports only when they are needed
    own: list[str]  # the top-level packages that make up the framework


class Keep(Struct, frozen=True):
    """The standby that a host has used, or else the one that it has missed."""

    standby: str | None = None  # its folder's name
    loading: Loading | None = None


def cold(reason: str) -> str:
    """How a job has started, if not `WARM`."""
    return f"cold: {reason}"
