"""Errors as AWS's clients know them."""

from collections.abc import Collection, Mapping
from typing import Any

Document = dict[str, Any]  # a request or an answer, with the service model's names


class ApiError(Exception):
    """An error with AWS's code for it, an HTTP status, and any further members of the answer."""

    def __init__(self, code: str, message: str, status: int = 400, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status
        self.details = details


def invalid(message: str) -> ApiError:
    return ApiError("ValidationException", message)


def unsupported(what: str, advice: str = "") -> ApiError:
    return invalid(f"{what} is not supported by Trainshed. {advice}".rstrip())


def allow_only(request: Mapping[str, Any], fields: Collection[str], prefix: str = "") -> None:
    """Refuse any other field that is set, so that one which AWS adds tomorrow is not passed over."""
    for name, value in request.items():
        if name not in fields and value not in ([], {}, False):
            raise unsupported(prefix + name)
