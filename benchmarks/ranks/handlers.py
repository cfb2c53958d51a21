"""The handlers that both servers run, and as `app` the peer: Flask, as SageMaker's scikit-learn container uses it."""

import json
import os

import joblib
import numpy as np


def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))


def input_fn(body, content_type):
    return np.array(json.loads(body))


def predict_fn(rows, model):
    """scikit-learn's checks of its input take many times as long as this model does."""
    if os.environ["PREDICT"] != "NumPy":
        return model.predict(rows)
    scaler, regressor = (step for _, step in model.steps)
    return (rows - scaler.mean_) / scaler.scale_ @ regressor.coef_ + regressor.intercept_


def output_fn(prediction, accept):
    return json.dumps(prediction.tolist()), "application/json"


def app():
    import flask

    server, model = flask.Flask(__name__), model_fn(os.environ["SM_MODEL_DIR"])

    @server.post("/invocations")
    def invoke():
        rows = input_fn(flask.request.get_data(as_text=True), flask.request.content_type)
        body, kind = output_fn(predict_fn(rows, model), flask.request.headers.get("Accept"))
        return flask.Response(body, mimetype=kind)

    return server
