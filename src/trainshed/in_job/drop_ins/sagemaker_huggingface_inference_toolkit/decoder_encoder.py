"""What the default `input_fn` and `output_fn` do, for a script's own handlers to call."""

from __future__ import annotations

from typing import Any

from trainshed_job.serving import formats
from trainshed_job.serving.hugging_face import conversions
from trainshed_job.serving.messages import JSON


def decode(content: str | bytes, content_type: str = JSON) -> Any:
    """A body as a pipeline's inputs."""
    return conversions.decode(content.encode() if isinstance(content, str) else bytes(content), content_type)


def encode(content: Any, accept_type: str = JSON) -> str | bytes:
    """A pipeline's output as a body."""
    return conversions.encode(content, formats.media_type(accept_type))


def decode_json(content: str | bytes) -> Any:
    return decode(content, JSON)


def decode_csv(string_like: str) -> Any:
    return decode(string_like, formats.CSV)


def decode_image(bpayload: bytes) -> Any:
    return decode(bpayload, "image/x-image")


def decode_audio(bpayload: bytes) -> Any:
    return decode(bpayload, "audio/x-audio")


def encode_json(content: Any, accept_type: str | None = None) -> str | bytes:
    return encode(content, JSON)


def encode_csv(content: Any, accept_type: str | None = None) -> str | bytes:
    return encode(content, formats.CSV)


def encode_image(image: Any, accept_type: str = "image/png") -> str | bytes:
    return encode(image, accept_type)
