"""The default handlers on what frameworks really save: Keras files, metadata beside the model, and old versions."""

import numpy as np
import pytest

from support.endpoints import CSV, serving
from support.shed import long

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

ROWS = [[0.5, 1.0, 2.0], [3.0, -1.0, 0.25]]
DATA = f"""
import pickle
import numpy as np
rows, x = np.array({ROWS}, "float32"), np.random.RandomState(0).normal(size=(99, 3))
(model / "metadata.json").write_text('{{"rows": 99}}')
(model / "columns.pkl").write_bytes(pickle.dumps(["a", "b", "c"]))
"""
KERAS = """
import tensorflow as tf
layers = tf.keras.layers
net = tf.keras.Sequential([layers.InputLayer((3,)), layers.Dense(2), layers.Dropout(0.5)])
net.compile("sgd", loss=lambda wanted, given: (wanted - given) ** 2)
report(net.predict(rows).tolist())
"""
KERAS_FILE = f"""{KERAS}
net.save(str(model / env["NAME"]))
net.save_weights(str(model / "best.weights.h5"))
"""
SAVED_MODEL = f"""{KERAS}
tf.saved_model.save(net, str(model / "1"))
"""
ESTIMATOR = """
import tensorflow.compat.v1 as tf
regressor = tf.estimator.LinearRegressor([tf.feature_column.numeric_column("x", shape=[3])])
regressor.train(tf.estimator.inputs.numpy_input_fn({"x": x}, x.sum(1), shuffle=False))
def receiver():
    inputs = {"x": tf.placeholder(tf.float32, [None, 3])}
    return tf.estimator.export.ServingInputReceiver(inputs, inputs)
regressor.export_saved_model(str(model / "export/Servo"), receiver)
answers = regressor.predict(tf.estimator.inputs.numpy_input_fn({"x": rows}, shuffle=False))
report([answer["predictions"].tolist() for answer in answers])
"""
SKLEARN = """
import importlib
from sklearn import linear_model, pipeline, preprocessing
fitted = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()).fit(x, x @ [1, 2, 3])
importlib.import_module(env["JOBLIB"]).dump(fitted, str(model / "ridge.joblib"))
report(fitted.predict(rows).tolist())
"""
PYTORCH = """
import torch
net = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Dropout())
torch.jit.script(net).save(str(model / "net.pt"))
torch.save(net.state_dict(), str(model / "weights.pth"))
report(net.eval()(torch.tensor(rows)).tolist())
"""


@pytest.fixture(autouse=True)
def index(shed):
    shed.use_index()


def close(given, wanted):
    np.testing.assert_allclose(given, wanted, rtol=1e-4, atol=1e-5)


def check_like_a_saved_model(endpoint, own, name="model"):
    close(endpoint.invoke(ROWS).value["predictions"], own)
    close(endpoint.invoke("0.5,1,2\n", CSV).value["predictions"], own[:1])
    close(endpoint.invoke({"inputs": ROWS}, path=f"/v1/models/{name}:predict").value["outputs"], own)
    endpoint.invoke([[1, 2]]).says(400, "must have the shape [-1, 3], not [1, 2]")


@pytest.mark.parametrize(
    ("framework", "name"),
    [
        ("tensorflow", "net.keras"),
        long("tensorflow", "net.h5"),
        long("tensorflow==2.14", "net.keras"),
        long("tensorflow==2.3", "net.h5"),
        long("tensorflow==1.15", "net.h5"),
    ],
)
def test_a_keras_file_answers_as_a_saved_model_does(shed, framework, name):
    own = shed.report(DATA + KERAS_FILE, "--framework", framework, "--env", f"NAME={name}")
    with serving(shed, "job") as endpoint:
        check_like_a_saved_model(endpoint, own)
    assert f"The model is {name}. Only a model_fn would also use best.weights" in (shed.root / "serve.log").read_text()


@pytest.mark.long
def test_a_keras_file_is_loaded_for_a_predict_fn_and_refused_with_the_cure_where_it_needs_code(shed):
    script = """
net.save(str(model / "whole/1/net.keras"))
net.save_weights(str(model / "weights/net.weights.h5"))
class Own(layers.Layer):
    def call(self, rows):
        return rows
tf.keras.Sequential([layers.InputLayer((3,)), Own()]).save(str(model / "custom/net.keras"))
"""
    folders = 'for name in ("whole/1", "weights", "custom"): (model / name).mkdir(parents=True)'
    own = shed.report(DATA + KERAS + folders + script, "--framework", "tensorflow")
    shed.cli("get", "job", "got")
    shed.write("twice.py", "def predict_fn(rows, net):\n    return 2 * net.predict(rows)\n")
    with serving(shed, "got/model/whole", "--entry-point", "twice.py") as endpoint:
        close(endpoint.invoke(ROWS).value, 2 * np.array(own))
    assert "is no whole Keras model" in shed.cli("serve", "got/model/weights", "--port", "0", expect=1).stderr
    said = shed.cli("serve", "got/model/custom", "--port", "0", expect=1).stderr
    assert "'Own'" in said
    assert "write a model_fn, or export a SavedModel" in said


@pytest.mark.long
@pytest.mark.parametrize("framework", ["tensorflow==1.15", "tensorflow==2.3"])
def test_old_tensorflows_serve_their_saved_models(shed, framework):
    own = shed.report(DATA + SAVED_MODEL, "--framework", framework)
    with serving(shed, "job") as endpoint:
        check_like_a_saved_model(endpoint, own)
    own = shed.report(DATA + ESTIMATOR, "--framework", framework, name="estimator")
    with serving(shed, "estimator") as endpoint:
        close(endpoint.invoke({"instances": ROWS, "signature_name": "predict"}).value["predictions"], own)


@pytest.mark.parametrize(
    ("framework", "joblib"),
    [
        ("sklearn", "joblib"),
        long("sklearn==0.20.0", "sklearn.externals.joblib"),
        long("sklearn==0.23.2", "joblib"),
        long("pytorch", ""),
        long("pytorch==1.4.0", ""),
    ],
)
def test_the_model_is_found_among_its_metadata(shed, framework, joblib):
    script = SKLEARN if joblib else PYTORCH
    own = shed.report(DATA + script, "--framework", framework, "--env", f"JOBLIB={joblib}")
    with serving(shed, "job") as endpoint:
        close(endpoint.invoke(ROWS).value, own)
        close(endpoint.invoke(np.array(ROWS, "float32")).value, own)
        close(endpoint.invoke("0.5,1,2\n", CSV).value, own[:1])
        close(endpoint.invoke([dict(zip("abc", row, strict=True)) for row in ROWS]).value, own)
        close(np.ravel(endpoint.invoke(ROWS[0]).value), np.ravel(own[0]))
        assert endpoint.invoke([[1, 2]]).status == 400
