"""The SavedModels of a folder by name and version, and TensorFlow Serving's REST calls on them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Mapping

import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2

from trainshed_job.serving import formats, signatures
from trainshed_job.serving.messages import Answer, RefusalError
from trainshed_job.serving.sessions import SessionModel
from trainshed_job.serving.signatures import Call, Signature

DEFAULT_SIGNATURE = "serving_default"
ROUTE = re.compile(r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]+))?(?P<call>|/metadata|:\w+)")


class Version:
    """One version of one SavedModel. It is loaded when it is first asked for."""

    def __init__(self, name: str, number: str, folder: str) -> None:
        self.name = name
        self.number = number
        self._folder = folder
        self._loaded: Any = None  # it has `signatures`, and owns their variables
        self._definitions: Mapping[str, Any] = {}
        self._signatures: dict[str, Signature] = {}

    def load(self) -> None:
        """Load the graph that is tagged for serving, or else the first, unless that has been done."""
        if self._loaded is not None:
            return
        content = Path(self._folder, "saved_model.pb").read_bytes()
        graphs = saved_model_pb2.SavedModel.FromString(content).meta_graphs
        graph = next((graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]), graphs[0])
        load = tf.saved_model.load if tf.executing_eagerly() else SessionModel
        self._loaded = load(self._folder, list(graph.meta_info_def.tags))
        self._definitions = graph.signature_def
        if not self._loaded.signatures:
            raise RefusalError("The SavedModel has no signature. Export it with one, or write a model_fn.")

    def signature(self, name: object = None) -> Signature:
        """The signature of this name. With no name, the model's only one, or else the default one."""
        self.load()
        known = list(self._loaded.signatures)
        name = name or (known[0] if len(known) == 1 else DEFAULT_SIGNATURE)
        if not (isinstance(name, str) and name in known):
            raise RefusalError(f'The model has no signature "{name}". It has {", ".join(known)}.')
        if name not in self._signatures:
            self._signatures[name] = Signature(self._loaded.signatures[name], self._definitions[name])
        return self._signatures[name]

    def call(self, request: Any) -> Call:
        """The call that the JSON of a predict request asks for, checked and ready to run."""
        if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
            raise RefusalError('The body must be a JSON object with either "instances" or "inputs".')
        signature = self.signature(request.get("signature_name"))
        if "instances" in request:
            return Call(signature, signature.from_rows(request["instances"]), by_rows=True)
        return Call(signature, signature.from_columns(request["inputs"]), by_rows=False)

    def metadata(self) -> Answer:
        """The answer to `GET .../metadata`."""
        self.load()
        definitions = {
            name: json_format.MessageToDict(definition, preserving_proto_field_name=True)
            for name, definition in self._definitions.items()
        }
        spec = {"name": self.name, "signature_name": "", "version": self.number}
        return _json({"model_spec": spec, "metadata": {"signature_def": {"signature_def": definitions}}})


class SavedModels:
    """All the models of an endpoint. The newest version of each is loaded at once.

    `found` has the folder of each version of each name, the newest first.
    """

    def __init__(self, root: str, found: Mapping[str, Mapping[str, str]]) -> None:
        self._models = {
            name: {number: Version(name, number, f"{root}/{folder}") for number, folder in versions.items()}
            for name, versions in found.items()
        }
        for name in self._models:
            self.find(name).load()

    def find(self, name: str | None = None, number: str | None = None) -> Version:
        """A version of a model: by default the first model, and its newest version."""
        name = name or next(iter(self._models))
        if name not in self._models:
            raise RefusalError(f'There is no model "{name}". There is {", ".join(self._models)}.', 404)
        versions = self._models[name]
        number = number or next(iter(versions))
        if number not in versions:
            raise RefusalError(f'"{name}" has no version {number}. It has {", ".join(versions)}.', 404)
        return versions[number]

    def rest(self, method: str, path: str, body: bytes, content_type: str) -> Call | Answer:
        """Handle one of TensorFlow Serving's REST calls. A prediction is returned as a `Call`, which has yet to run."""
        route = ROUTE.fullmatch(path)
        if not route:
            raise RefusalError("The path must be /v1/models/NAME[/versions/N], and then :predict or /metadata.", 404)
        version = self.find(route["name"], route["version"])
        call = route["call"]
        if call.startswith(":") and call != ":predict":
            raise RefusalError(f"Of TensorFlow Serving's methods only predict is supported, not {call[1:]}.")
        wanted = "POST" if call == ":predict" else "GET"
        if method != wanted:
            raise RefusalError(f"Use {wanted} here.", 405)
        if call == ":predict":
            return version.call(parse(body, content_type))
        if call:
            return version.metadata()
        status = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        numbers = [version.number] if route["version"] else self._models[version.name]
        return _json({"model_version_status": [{"version": number, **status} for number in numbers]})


def parse(body: bytes, content_type: str) -> Any:
    """A predict request's JSON, with its `{"b64": ...}` values as bytes."""
    return formats.parse_json(formats.text_of(body, content_type), object_pairs_hook=signatures.from_base64)


def prediction_answer(call: Call, outputs: signatures.Tensors | None = None) -> Answer:
    """TensorFlow Serving's answer to a call. The call is run now, unless a batch has given its outputs."""
    outputs = call.signature.run(call.tensors) if outputs is None else outputs
    if call.by_rows:
        return _json({"predictions": signatures.as_rows(outputs)})
    return _json({"outputs": signatures.as_columns(outputs)})


def _json(value: object) -> Answer:
    return Answer(json.dumps(value).encode())
