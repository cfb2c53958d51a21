"""The default handlers for PyTorch."""

from __future__ import annotations

import os
from typing import Any

import torch

from trainshed_job.serving import formats
from trainshed_job.serving.defaults.base import Defaults, only_file
from trainshed_job.serving.messages import RefusalError


class PyTorch(Defaults):
    """Serves TorchScript, an exported program, or any module that a `model_fn` loads."""

    faults = (ValueError, TypeError, RuntimeError, IndexError, AssertionError)

    def __init__(self) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._inputs: dict[str, Any] = {}  # the type of each input by its name, for an exported program

    def load(self, folder: str) -> Any:
        path = only_file(folder, ["model.pt", "model.pt2"], [".pt", ".pth", ".pt2"])
        if path.endswith(".pt2"):  # it runs where it was exported
            program = torch.export.load(path)
            values = {node.name: node.meta["val"] for node in program.graph.nodes if node.op == "placeholder"}
            self._inputs = {name: values[name].dtype for name in program.graph_signature.user_inputs}
            self._device = values[next(iter(self._inputs))].device
            return program.module()
        try:
            return torch.jit.load(path, map_location=self._device)
        except RuntimeError:
            raise RefusalError(f"{os.path.basename(path)} is not TorchScript, so it needs a model_fn.") from None

    def read(self, body: bytes, content_type: str, model: Any) -> Any:
        """The body as a tensor. A JSON object gives one tensor for each argument, of the type that its numbers have."""
        value = formats.decode(body, content_type)
        kind = formats.media_type(content_type)
        if kind == formats.JSON_LINES and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
            value = {name: [row[name] for row in value] for name in value[0]}
        if len(self._inputs) > 1 and not (isinstance(value, dict) and value.keys() == self._inputs.keys()):
            raise RefusalError(f"The model has several inputs. Send a JSON object of {', '.join(self._inputs)}.")
        if isinstance(value, dict):
            return {
                name: self._tensor(value[name], self._inputs.get(name))
                for name in self._inputs or value
                if name in value
            }
        if self._inputs:
            (dtype,) = self._inputs.values()
        else:
            dtype = None if kind == formats.NPY else torch.float32
        return self._tensor(formats.numbers(value) if kind == formats.CSV else value, dtype, is_typed=True)

    def predict(self, data: Any, model: Any) -> Any:
        if not self._inputs and getattr(model, "training", False):
            model.eval()
        if isinstance(model, torch.nn.Module) and isinstance(data, torch.Tensor):
            data = data.to(next(model.parameters(), data).device)
        with torch.no_grad():
            if isinstance(data, dict):
                return model(*data.values()) if self._inputs else model(**data)
            return model(data)

    def _tensor(self, value: Any, dtype: Any, *, is_typed: bool = False) -> Any:
        """Numbers as a tensor of this type, or else of their own: for floats float32, unless `is_typed`."""
        array = formats.as_array(value)
        if array.dtype.kind not in "biufc":
            raise RefusalError("The body must hold only numbers.")
        if dtype is not None and not dtype.is_floating_point and (array % 1 != 0).any():
            raise RefusalError(f"The model takes whole numbers ({dtype}), and the body has others.")
        if dtype is None and not is_typed and array.dtype.kind == "f":
            dtype = torch.float32
        return torch.as_tensor(array, dtype=dtype, device=self._device)
