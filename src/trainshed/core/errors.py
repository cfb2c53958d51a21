"""Errors whose message is written for the user, and is shown without a traceback."""

from collections.abc import Iterable

from trainshed.core.text import printable


class TrainshedError(Exception):
    """The base of every error that Trainshed raises on purpose."""


class InputError(TrainshedError):
    """The request was refused, and nothing was changed."""


class JobNotFoundError(InputError):
    """No job has this name."""


class UnavailableError(InputError):
    """A Python or a package that the job asks for cannot be had."""


class JobFailedError(TrainshedError):
    """A job that was expected to complete did not."""


class HostLostError(TrainshedError):
    """A host on another machine can no longer be reached."""

    def __init__(self, host: str, reason: str) -> None:
        super().__init__(reason)
        self.host = host


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """A sentence that offers the nearest option, with a leading space; empty if none is near."""
    import difflib  # only a refusal pays for it

    by_folded = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def explain(error: BaseException) -> str:
    """An error as one phrase: an OSError loses its number and keeps its file."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    elif isinstance(error, TrainshedError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return printable(" ".join(map(_shortened, text.split(" "))))


def _shortened(word: str) -> str:
    """A word without its middle, if it is so long that it would hide the rest of a message, as a path may be."""
    return word if len(word) <= 1000 else f"{word[:200]}...{word[-100:]}"
