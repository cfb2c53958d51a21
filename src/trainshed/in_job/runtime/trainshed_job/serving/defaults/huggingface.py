"""The default handlers for Hugging Face, which serve a `pipeline` of transformers."""

from __future__ import annotations

from typing import Any

from trainshed_job.serving import formats
from trainshed_job.serving.bodies import Body, SeparateInputs
from trainshed_job.serving.defaults.base import Defaults
from trainshed_job.serving.hugging_face import audio, conversions, hub
from trainshed_job.serving.hugging_face.conversions import INPUTS
from trainshed_job.serving.messages import Answer, RefusalError

_PARAMETERS = "parameters"


class HuggingFace(Defaults):
    """Answers as SageMaker's Hugging Face container does, and also takes JSON Lines."""

    error_status = 400
    expects_header = True

    def __init__(self) -> None:
        hub.adopt_token()

    def model_folder(self, folder: str) -> str:
        named = hub.named_model()
        return named.download() if named else folder

    def load(self, folder: str) -> Any:
        from trainshed_job.serving.hugging_face import pipelines  # a model_fn may do without transformers

        return pipelines.load(folder)

    def columns(self, model: Any) -> list[str]:
        return ["question", "context"] if getattr(model, "task", None) == "question-answering" else [INPUTS]

    def read(self, body: Body, model: Any) -> Any:
        if body.kind == formats.JSON_LINES:
            return SeparateInputs(formats.json_lines(formats.text_of(body.content, body.content_type)))
        if body.lacks_header:
            rows = formats.csv_rows(formats.text_of(body.content, body.content_type))
            return conversions.from_table(self.columns(model), rows)
        return conversions.decode(body.content, body.content_type)

    def predict_or_refuse(self, data: Any, model: Any) -> Any:
        """`predict`. Its errors have the status 400 as they are."""
        return self.predict(data, model)

    def predict(self, data: Any, model: Any) -> Any:
        if not isinstance(data, dict):
            return model(audio.readable(data, model))
        others = {key: value for key, value in data.items() if key != _PARAMETERS}
        parameters = data.get(_PARAMETERS) or {}
        if not isinstance(parameters, dict):
            raise RefusalError('"parameters" must be an object.')
        return model(audio.readable(others.get(INPUTS, others), model), **parameters)

    def answer_type(self, accept: str) -> str:
        first = formats.media_type(accept.partition(",")[0])
        if first in conversions.IMAGE_FORMATS:
            return first
        try:
            return formats.answer_type(accept)
        except RefusalError as error:
            raise RefusalError(str(error), self.error_status) from None

    def write(self, prediction: Any, kind: str, body: Body) -> Answer:
        content = conversions.encode(prediction, kind, with_header=not body.lacks_header)
        return Answer(content.encode() if isinstance(content, str) else content, kind)
