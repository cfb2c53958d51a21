"""The default handlers for XGBoost."""

from __future__ import annotations

from typing import Any

import xgboost

from trainshed_job.builtin_xgboost import bodies, model_files
from trainshed_job.builtin_xgboost.model_files import MODEL_NAME, Model
from trainshed_job.serving.bodies import Body
from trainshed_job.serving.defaults.base import Defaults, as_rows, column_names, numeric
from trainshed_job.serving.defaults.model_files import only_file
from trainshed_job.serving.messages import RefusalError

_SUFFIXES = (".ubj", ".json", ".bst", ".model", ".xgb", ".pkl", ".joblib")
_SPARSE_TYPES = ("text/libsvm", "text/x-libsvm", "application/x-recordio-protobuf")


class XGBoost(Defaults):
    """Serves a Booster, which is given a DMatrix. An estimator with scikit-learn's API is read as scikit-learn's."""

    faults = (*Defaults.faults, xgboost.core.XGBoostError)  # before 1.0 that is no ValueError

    def __init__(self) -> None:
        self._widths: dict[xgboost.Booster, int] = {}  # asking an older XGBoost takes longer than a prediction

    def load(self, folder: str) -> Any:
        folds = model_files.folds_in(folder)
        if folds:
            return Model([model_files.load(path) for path in folds])
        return model_files.load(only_file(folder, [MODEL_NAME], _SUFFIXES, model_files.is_model))

    def read(self, body: Body, model: Any) -> Any:
        if not isinstance(model, (xgboost.Booster, Model)):
            return super().read(body, model)
        width = self._width(model)
        try:
            if body.kind in _SPARSE_TYPES:
                rows = bodies.read(body.content, body.content_type)
                if rows.width > width or (rows.width < width and not rows.is_sparse):
                    raise RefusalError(f"The model takes rows of {width} values, and these have {rows.width}.")
                table = rows.with_width(width).features
            else:
                table = as_rows(numeric(body, "float32", column_names(model)), width)
            return xgboost.DMatrix(table, feature_names=getattr(model, "feature_names", None))
        except self.faults as error:
            raise RefusalError(f"The body is no table for XGBoost: {str(error).splitlines()[0]}") from None

    def predict(self, data: Any, model: Any) -> Any:
        if isinstance(model, xgboost.Booster) and model.attr(model_files.FORMAT_ATTRIBUTE):
            return model_files.predict_best(model, data)
        return model.predict(data)

    def _width(self, model: xgboost.Booster | Model) -> int:
        if isinstance(model, Model):
            return model.width
        if model not in self._widths:
            self._widths[model] = model_files.facts_of(model)[0]
        return self._widths[model]
