"""The `Response` that an `output_fn` may return."""

from __future__ import annotations

from typing import Any, Mapping

from sagemaker_training import content_types


class Response:
    """A body with its content type and status. The original is a Flask response; this only holds the values."""

    def __init__(
        self,
        response: Any = None,
        accept: str | None = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        mimetype: str | None = None,
    ) -> None:
        self.response = response
        self.status_code = int(status)
        self.headers = dict(headers or {})
        self.mimetype = mimetype or accept or content_types.JSON
