"""Arrays as bodies. Handlers also import the functions whose names start with an underscore."""

from __future__ import annotations

from typing import Any, Callable

from sagemaker_inference import content_types, errors
from sagemaker_training.encoders import array_to_csv as _array_to_csv
from sagemaker_training.encoders import array_to_json as _array_to_json
from sagemaker_training.encoders import array_to_npy as _array_to_npy

_encoder_map: dict[str, Callable[[Any], Any]] = {
    content_types.JSON: _array_to_json,
    content_types.CSV: _array_to_csv,
    content_types.NPY: _array_to_npy,
}
SUPPORTED_CONTENT_TYPES = set(_encoder_map)


def encode(array_like: Any, content_type: str) -> Any:
    """The array as a body of this content type."""
    if content_type not in _encoder_map:
        raise errors.UnsupportedFormatError(content_type)
    return _encoder_map[content_type](array_like)
