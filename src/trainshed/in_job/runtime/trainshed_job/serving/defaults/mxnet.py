"""The default handlers for MXNet."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import mxnet
import numpy

from trainshed_job.serving.bodies import Body
from trainshed_job.serving.defaults.base import Defaults, numeric, only_file
from trainshed_job.serving.messages import RefusalError


class MXNet(Defaults):
    """Serves a Module as `training_utils.save` leaves it, or any model that a `model_fn` loads."""

    faults = (ValueError, TypeError, RuntimeError, AssertionError)

    def load(self, folder: str) -> Any:
        shapes = json.loads(Path(only_file(folder, ["model-shapes.json"], [])).read_text())
        symbol, weights, states = mxnet.model.load_checkpoint(f"{folder}/model", 0)
        names = [entry["name"] for entry in shapes]
        labels = [name for name in symbol.list_arguments() if name not in weights and name not in names]
        module = mxnet.mod.Module(symbol, names, labels)
        module.bind([(entry["name"], tuple(entry["shape"])) for entry in shapes], for_training=False)
        module.set_params(weights, states)
        return module

    def read(self, body: Body, model: Any) -> Any:
        """An iterator over the body's rows for a Module, and an NDArray for any other model. Rows may come flat."""
        array = numeric(body, "float32")
        if not isinstance(model, mxnet.mod.BaseModule):
            return mxnet.nd.array(array)
        batch, *row = model.data_shapes[0].shape
        if array.size == 0 or (list(array.shape[1:]) != row and array.shape[-1:] != (numpy.prod(row),)):
            raise RefusalError(f"The model takes rows of shape {row}, and the body has the shape {list(array.shape)}.")
        return mxnet.io.NDArrayIter({model.data_names[0]: array.reshape(-1, *row)}, batch_size=batch)

    def predict(self, data: Any, model: Any) -> Any:
        prediction = getattr(model, "predict", model)(data)
        mxnet.nd.waitall()  # its errors come late
        return prediction
