"""The default handlers for XGBoost."""

from __future__ import annotations

import importlib
import io
from pathlib import Path
from typing import Any

import xgboost

from trainshed_job.serving import formats
from trainshed_job.serving.bodies import Body
from trainshed_job.serving.defaults.base import Defaults, as_rows, column_names, numeric, only_file
from trainshed_job.serving.messages import RefusalError

_PICKLE_START = b"\x80"


class XGBoost(Defaults):
    """Serves a Booster, which is given a DMatrix. An estimator with scikit-learn's API is read as scikit-learn's."""

    def load(self, folder: str) -> Any:
        path = only_file(folder, ["xgboost-model"], [".ubj", ".json", ".bst", ".model", ".xgb", ".pkl", ".joblib"])
        with open(path, "rb") as file:
            is_pickle = file.read(1) == _PICKLE_START
        if is_pickle:
            return importlib.import_module("joblib").load(path)
        return xgboost.Booster(model_file=bytearray(Path(path).read_bytes()))

    def read(self, body: Body, model: Any) -> Any:
        if not isinstance(model, xgboost.Booster):
            return super().read(body, model)
        try:
            if body.kind in ("text/libsvm", "text/x-libsvm"):
                load = importlib.import_module("sklearn.datasets").load_svmlight_file
                table = io.BytesIO(formats.text_of(body.content, body.content_type).encode())
                rows, _labels = load(table, n_features=model.num_features(), zero_based=True)
            else:
                rows = as_rows(numeric(body, "float32", column_names(model)), model.num_features())
            return xgboost.DMatrix(rows, feature_names=model.feature_names)
        except self.faults as error:
            raise RefusalError(f"The body is no table for XGBoost: {str(error).splitlines()[0]}") from None

    def predict(self, data: Any, model: Any) -> Any:
        return model.predict(data)
