"""The toolkit's helpers for files and headers."""

from __future__ import annotations

from typing import Any, Mapping


def read_file(path: str, mode: str = "r") -> Any:
    with open(path, mode) as file:
        return file.read()


def write_file(path: str, data: Any, mode: str = "w") -> None:
    with open(path, mode) as file:
        file.write(data)


def retrieve_content_type_header(request_property: Mapping[str, str]) -> str | None:
    """The Content-Type among these headers, however it is spelt."""
    for name, value in request_property.items():
        if name.lower().replace("-", "") == "contenttype":
            return value
    return None


def parse_accept(accept: str) -> list[str]:
    """The entries of an Accept header."""
    return [entry.replace(" ", "") for entry in accept.split(",")]


def remove_crlf(illegal_string: str) -> str:
    """The text with a space for each character that ends a line."""
    return illegal_string.replace("\r", " ").replace("\n", " ")
