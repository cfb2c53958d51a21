"""The class from which a script may derive its own handlers."""

from __future__ import annotations

from typing import Any

from sagemaker_inference import decoder, encoder, errors, utils


class DefaultInferenceHandler:
    """Reads and writes arrays. A subclass loads the model and predicts."""

    def default_model_fn(self, model_dir: str, context: Any = None) -> Any:
        raise NotImplementedError("DefaultInferenceHandler cannot load a model. Write a model_fn.")

    def default_input_fn(self, input_data: Any, content_type: str, context: Any = None) -> Any:
        return decoder.decode(input_data, content_type)

    def default_predict_fn(self, data: Any, model: Any, context: Any = None) -> Any:
        raise NotImplementedError("DefaultInferenceHandler cannot predict. Write a predict_fn.")

    def default_output_fn(self, prediction: Any, accept: str, context: Any = None) -> tuple[Any, str]:
        """The prediction in the first accepted type that can be written, and that type."""
        possible = [kind for kind in utils.parse_accept(accept) if kind in encoder.SUPPORTED_CONTENT_TYPES]
        if not possible:
            raise errors.UnsupportedFormatError(accept)
        return encoder.encode(prediction, possible[0]), possible[0]
