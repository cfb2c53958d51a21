"""The errors that handlers raise. The worker answers with the status and message of those that have them."""

from __future__ import annotations


class UnsupportedFormatError(Exception):
    """A body cannot be read, or an answer written, in this content type. As on SageMaker, it has no status."""

    def __init__(self, content_type: str) -> None:
        super().__init__(f"Content type {content_type} is not supported. It needs an input_fn or an output_fn.")


class BaseInferenceToolkitError(Exception):
    """An error with an HTTP status and a message for the client. `phrase` is for a status line, and is not sent."""

    def __init__(self, status_code: int, message: str, phrase: str) -> None:
        super().__init__(status_code, message, phrase)
        self.status_code = status_code
        self.message = message
        self.phrase = phrase


class GenericInferenceToolkitError(BaseInferenceToolkitError):
    """The same error, for which only the status must be given."""

    def __init__(self, status_code: int, message: str | None = None, phrase: str | None = None) -> None:
        text = message or "Invalid Request"
        super().__init__(status_code, text, phrase or text)
