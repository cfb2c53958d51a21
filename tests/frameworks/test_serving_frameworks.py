"""Each framework's defaults, and SavedModels, on models that real jobs have saved."""

import base64
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.endpoints import CSV, JSON, LINES, NPY, serving
from support.shed import long

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

ROWS = [[0.5, 1.0, 2.0], [3.0, -1.0, 0.25]]
DATA = f"""
import numpy as np
rows, x = np.array({ROWS}, "float32"), np.random.default_rng(0).normal(size=(99, 3))
"""
SAVING = {
    "sklearn": """
import joblib, pandas, sklearn.linear_model
fitted = sklearn.linear_model.Ridge().fit(pandas.DataFrame(x, columns=list("abc")), x @ [1, 2, 3])
joblib.dump(fitted, model / "ridge.joblib")
report(fitted.predict(pandas.DataFrame(rows, columns=list("abc"))).tolist())
""",
    "xgboost": """
import xgboost
booster = xgboost.train({}, xgboost.DMatrix(x, x.sum(1)), 5)
booster.save_model(model / "xgboost-model")
report(booster.predict(xgboost.DMatrix(rows)).tolist())
""",
    "xgboost with names": """
import pandas, xgboost
booster = xgboost.train({}, xgboost.DMatrix(pandas.DataFrame(x, columns=list("abc")), x @ [1, 2, 3]), 5)
booster.save_model(model / "model.ubj")
report(booster.predict(xgboost.DMatrix(rows, feature_names=list("abc"))).tolist())
""",
    "pytorch": """
import torch
net = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Dropout())
torch.jit.script(net).save(model / "model.pt")
report(net.eval()(torch.tensor(rows)).tolist())
""",
    "mxnet": """
import mxnet as mx
from sagemaker_mxnet_container.training_utils import save
symbol = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1), name="out")
module = mx.mod.Module(symbol, label_names=["out_label"])
module.fit(mx.io.NDArrayIter(x, x.sum(1), 9, label_name="out_label"), num_epoch=1, eval_metric="mse")
save(str(model), module)
report(module.predict(mx.io.NDArrayIter(rows, batch_size=9)).asnumpy().tolist())
""",
}
# A frame as a test set is: shuffled, and with labels of one digit and of two.
PANDAS = """
import numpy as np, pandas
frame = pandas.DataFrame(np.random.default_rng(1).normal(size=(12, 3)).round(3), columns=list("abc"))
frame = frame.sample(frac=1, random_state=0)
def forms(frame):
    return {
        "columns.json": frame.to_json(),
        "sorted.json": json.dumps(json.loads(frame.reset_index(drop=True).to_json()), sort_keys=True),
        "split.json": frame.to_json(orient="split"),
        "no-index.json": frame.to_json(orient="split", index=False),
        "records.json": frame.to_json(orient="records"),
        "lists.json": json.dumps(frame.to_dict("list")),
        "instances.json": json.dumps({"instances": frame.to_dict("records")}),
        "records.jsonl": frame.to_json(orient="records", lines=True),
    }
renamed = frame.assign(id=range(12)).rename(columns={"a": " A"})[["c", "id", " A", "b"]]
report({
    "rows": frame.values.tolist(),
    "in_order": forms(frame),
    "unnamed": forms(pandas.DataFrame(frame.values, frame.index)),
    "by_name": forms(renamed),
    "by_index": frame.to_json(orient="index"),
})
"""
_frames = {}
SPY = """
import time, joblib
from sklearn.linear_model import Ridge
def slowly(self, rows, predict=Ridge.predict):
    with open(SIZES, "a") as sizes:
        print(len(rows), file=sizes)
    time.sleep(0.01)
    return predict(self, rows)
Ridge.predict = slowly
def model_fn(folder):
    return joblib.load(f"{folder}/model.joblib")
"""
SAVED_MODELS = """
import tensorflow as tf
def save(folder, function, **specs):
    tf.saved_model.save(tf.Module(), str(model / folder), tf.function(function).get_concrete_function(**specs))
def scale(factor):
    return lambda x: tf.gather(tf.range(100.0), tf.cast(x[:, :1], tf.int32)) * 0 + factor * x
for version in (2, 10):
    save(f"a-scaling/{version}", scale(version), x=tf.TensorSpec([None, 2]))
save("centring/1", lambda x: x - tf.reduce_mean(x), x=tf.TensorSpec([None, 2]))
def describe(text, times):
    return {"same_bytes": text, "length": tf.strings.length(text) * times}
save("texts/1", describe, text=tf.TensorSpec([None], tf.string), times=tf.TensorSpec([None], tf.int32))
import keras
def export(folder, inputs, joined):
    weights = keras.initializers.Constant([[1.0], [2.0], [3.0]])
    keras.Model(inputs, keras.layers.Dense(1, kernel_initializer=weights)(joined)).export(str(model / folder))
table = keras.Input((3,))
export("table/1", table, table)
named = {name: keras.Input((1,), name=name) for name in "abc"}
export("named/1", named, keras.layers.Concatenate()(list(named.values())))
"""


def frames(shed):
    """What real pandas makes of one frame."""
    if not _frames:
        _frames.update(shed.report(PANDAS, "--framework", "sklearn", name="frames"))
    return _frames


def check_forms(endpoint, forms, expected, *, is_always_wrapped=False, **headers):
    """Check that each form of a frame gets the answers for its rows, in their order."""
    for name, text in forms.items():
        answer = endpoint.invoke(text, LINES if name.endswith(".jsonl") else JSON, **headers).value
        is_wrapped = is_always_wrapped or name == "instances.json"
        np.testing.assert_allclose(answer["predictions"] if is_wrapped else answer, expected, 1e-5, 1e-6, err_msg=name)


@pytest.mark.parametrize("kind", ["sklearn", "xgboost", long("xgboost with names"), "pytorch", "mxnet"])
def test_a_model_is_served_with_no_handlers(shed, kind):
    shed.use_index()
    framework = kind.split()[0]
    has_names = kind in ("sklearn", "xgboost with names")
    frame = frames(shed)
    own = np.array(shed.report(DATA + SAVING[kind], "--framework", framework))
    with tarfile.open(shed.show()["ModelArtifacts"]["S3ModelArtifacts"]) as archive:
        archive.extractall(shed.work / "unpacked", filter="data")
    with serving(shed, "unpacked") as endpoint:
        replies = [
            endpoint.invoke(ROWS),
            endpoint.invoke("0.5,1,2\r\n3,-1,0.25\r\n", CSV),
            endpoint.invoke("\n".join(map(json.dumps, ROWS)), LINES),
            endpoint.invoke(np.float32(ROWS), Accept=NPY),
            *[endpoint.invoke("0 0:0.5 1:1 2:2\n0 0:3 1:-1 2:0.25", "text/libsvm")] * (framework == "xgboost"),
            *[endpoint.invoke([dict(zip("cba", row[::-1], strict=True)) for row in ROWS])] * (framework == "sklearn"),
        ]
        for reply in replies:
            np.testing.assert_allclose(reply.value, own, 1e-5)
        np.testing.assert_allclose(endpoint.invoke("0.5,1,2", CSV).value, own[:1], 1e-5)
        endpoint.invoke([[1, 2]]).says(400, "2")
        wrong = ([["a", "b", "c"]], [[1], [2, 3]], {"a": 1}, None, 5, "[[]]")
        assert [endpoint.invoke(body).status for body in wrong] == [400] * len(wrong)

        expected = endpoint.invoke(frame["rows"]).value
        assert endpoint.invoke({"instances": frame["rows"]}).value == {"predictions": expected}
        assert endpoint.invoke({"instances": [{"features": row} for row in frame["rows"]]}).value == {
            "predictions": expected
        }
        check_forms(endpoint, frame["in_order"], expected)
        check_forms(endpoint, frame["by_name" if has_names else "unnamed"], expected)
        endpoint.invoke(frame["by_index"]).says(400, 'orient="index"')
    if has_names:
        for name, text in frame["by_name"].items():
            shed.write(f"frames/{name}", text)
        said = shed.cli("predict", "unpacked", "--input", "frames", "--output", "answers", "--rows", "5").stderr
        for name in frame["by_name"]:
            lines = (shed.work / f"answers/{name}.out").read_text().splitlines()
            np.testing.assert_allclose(list(map(json.loads, lines)), expected, 1e-5, err_msg=name)
            assert said.count(f" {name}: the model does not use id\n") == 1


@pytest.mark.parametrize(
    ("step", "is_batched"), [("StandardScaler()", True), ("FunctionTransformer(np.flipud)", False)]
)
def test_scikit_learn_is_batched_unless_rows_may_affect_each_other(shed, step, is_batched):
    shed.use_index()
    script = f"""
import joblib
from sklearn import linear_model, pipeline, preprocessing
fitted = pipeline.make_pipeline(preprocessing.{step}, linear_model.Ridge()).fit(x, x.sum(1))
joblib.dump(fitted, model / "model.joblib")
bodies = [x[n : n + 1 + n % 3] for n in range(90)]
report([(body.tolist(), fitted.predict(body).tolist()) for body in bodies])
"""
    cases = shed.report(DATA + script, "--framework", "sklearn")
    cases[10::30] = [([[1, 2]], "rows of 3"), ([[np.nan] * 3], "NaN"), ("[", "JSON")]
    shed.write("spy.py", SPY.replace("SIZES", repr(str(shed.work / "sizes"))))
    with serving(shed, "job", "--entry-point", "spy.py") as endpoint, ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(endpoint.invoke, [body for body, _ in cases]))
        for reply, (_, expected) in zip(replies, cases, strict=True):
            if isinstance(expected, str):
                reply.says(400, expected)
            else:
                np.testing.assert_allclose(reply.value, expected, 1e-9)
    assert (max(map(int, (shed.work / "sizes").read_text().split())) > 3) == is_batched


def test_saved_models_answer_as_tensorflow_serving_does(shed):
    shed.use_index()
    shed.run(SAVED_MODELS, "--framework", "tensorflow")
    with serving(shed, "job") as endpoint:
        for body in ({"instances": [[1, 2]]}, [[1, 2]], [1, 2], {"x": [1, 2]}, np.array([[1, 2]])):
            assert endpoint.invoke(body).value == {"predictions": [[10, 20]]}
        assert endpoint.invoke("1,2\n3,4", CSV, Accept=CSV).body == b"10.0,20.0\n30.0,40.0\n"
        assert endpoint.invoke("[1, NaN]", LINES).body == b'{"predictions": [[10.0, NaN]]}'
        assert endpoint.invoke([1, 2], X_Amzn_SageMaker_Custom_Attributes="tfs-model-version=2").value[
            "predictions"
        ] == [[2, 4]]

        def rest(path, body):
            return endpoint.invoke(body, "application/x-www-form-urlencoded", f"/v1/models/{path}")

        assert rest("a-scaling/versions/2:predict", {"inputs": [[1, 2]]}).value == {"outputs": [[2, 4]]}
        same = {"b64": base64.b64encode(b"\xff\0").decode()}
        answer = rest("texts:predict", {"instances": [{"text": same, "times": 3}, {"text": "é", "times": 1}]}).value
        assert answer["predictions"] == [
            {"length": 6, "same_bytes": same},
            {"length": 2, "same_bytes": {"b64": "w6k="}},
        ]
        assert rest("texts:predict", {"inputs": {"text": ["a"], "times": [2]}}).value["outputs"]["length"] == [2]
        status = endpoint.ask("GET", "/v1/models/a-scaling").value["model_version_status"]
        assert [(entry["version"], entry["state"]) for entry in status] == [("10", "AVAILABLE"), ("2", "AVAILABLE")]
        metadata = endpoint.ask("GET", "/v1/models/texts/metadata").value["metadata"]["signature_def"]["signature_def"]
        assert metadata["serving_default"]["inputs"]["text"]["dtype"] == "DT_STRING"

        frame = frames(shed)
        expected = np.array(frame["rows"]) @ [[1], [2], [3]]
        for name, forms in [("table", "in_order"), ("table", "unnamed"), ("named", "in_order"), ("named", "by_name")]:
            chosen = {"X_Amzn_SageMaker_Custom_Attributes": f"tfs-model-name={name}"}
            check_forms(endpoint, frame[forms], expected, is_always_wrapped=True, **chosen)
        endpoint.invoke({"a": [1], "b": [2]}, **chosen).says(400, "The rows have no c")

        endpoint.invoke([[1, 2, 3]]).says(400, '"x" must have the shape [-1, 2], not [1, 3]')
        endpoint.invoke({"instances": [[1, 2]], "signature_name": "other"}).says(400, "It has serving_default")
        endpoint.invoke("1,2", "text/xml").says(415, "text/xml")
        rest("texts:predict", {"inputs": {"text": ["a"], "times": [0.5]}}).says(400, "whole numbers")
        rest("texts:predict", {"instances": ["a"]}).says(400, "by their names: text, times")
        rest("texts/versions/5:predict", {}).says(404, "It has 1")
        rest("texts:classify", {}).says(400, "only predict")

        with ThreadPoolExecutor(24) as pool:
            replies = list(pool.map(lambda n: endpoint.invoke([[n, 1]] * (1 + n % 3)), [*range(50), 999, *range(50)]))
        replies.pop(50).says(400, "999")
        assert [reply.value["predictions"] for reply in replies] == [
            [[10 * n, 10]] * (1 + n % 3) for n in range(50)
        ] * 2
        assert endpoint.metric("batch_requests_sum") > endpoint.metric("batch_requests_count")
        with ThreadPoolExecutor(24) as pool:  # rows that affect each other must not meet those of other requests
            replies = pool.map(lambda n: rest("centring:predict", {"instances": [[n, n + 2]]}), range(48))
            assert [reply.value["predictions"] for reply in replies] == [[[-1, 1]]] * 48

    pair = """
    import json
    def input_handler(data, context): return json.dumps({"instances": [list(map(int, data.read().split()))]})
    def output_handler(response, context): return str(response.json()["predictions"]), context.accept_header
    """
    whole = """
    import requests
    def handler(data, context):
        return str(requests.post(context.rest_uri, json={"instances": [[1, 2]]}).json()["predictions"]), "text/plain"
    """
    for handlers in (pair, whole):
        with serving(shed, "job", "--entry-point", shed.write("inference.py", handlers)) as endpoint:
            assert endpoint.invoke("1 2", "text/x-words", Accept="text/plain") == (200, "text/plain", b"[[10.0, 20.0]]")


KERAS = """
import keras
def model_fn(folder):
    if os.environ["INPUTS"] == "one":
        weights = keras.initializers.Constant([[1.0], [2.0], [3.0]])
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer=weights)])
    c, a, b = inputs = [keras.Input((1,), name=name) for name in "cab"]
    return keras.Model(inputs, a + 2 * b + 3 * c)
"""
TORCH = """
import torch
class Net(torch.nn.Module):
    def forward(self, c, a, b, scale: float = 1.0):
        return (scale * (a + 2 * b + 3 * c))[:, None]
def model_fn(folder):
    return torch.jit.script(Net())
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("framework", "inputs"), [("tensorflow", "one"), ("tensorflow", "several"), ("pytorch", "several")]
)
def test_frames_reach_the_inputs_of_a_model_from_a_model_fn(shed, framework, inputs):
    shed.use_index()
    frame = frames(shed)
    shed.write("model/code/inference.py", "import os" + (KERAS if framework == "tensorflow" else TORCH))
    with serving(shed, "model", "--framework", framework, "--env", f"INPUTS={inputs}") as endpoint:
        expected = np.array(frame["rows"]) @ [[1], [2], [3]]
        check_forms(endpoint, frame["in_order" if inputs == "one" else "by_name"], expected)
        endpoint.invoke({"a": [1], "b": [2]}).says(400, "rows of 3 values" if inputs == "one" else "have no c")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["mixed", "texts", "dicts"])
def test_a_pipeline_gets_a_frames_texts_and_gaps_as_it_did_in_training(shed, kind):
    shed.use_index()
    script = f"""
import joblib, numpy, pandas
from sklearn import compose, feature_extraction, impute, linear_model, pipeline, preprocessing
frame = pandas.DataFrame(dict(age=[30, numpy.nan, 50, 41], city=["Oslo", "Malmö", numpy.nan, "Oslo"]), [9, 10, 2, 0])
cities = pipeline.make_pipeline(impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder())
first = compose.make_column_transformer((impute.SimpleImputer(), ["age"]), (cities, ["city"]))
given = frame
if "{kind}" == "texts":
    frame = frame[["city"]].dropna()
    first, given = feature_extraction.text.TfidfVectorizer(), frame["city"]
if "{kind}" == "dicts":
    frame = frame.dropna()
    first, given = feature_extraction.DictVectorizer(), frame.to_dict("records")
fitted = pipeline.make_pipeline(first, linear_model.Ridge()).fit(given, frame.index)
joblib.dump(fitted, model / "model.joblib")
orients = ["split", "records"] + ["columns"] * ("{kind}" != "dicts")
report([fitted.predict(given).tolist(), {{orient: frame.to_json(orient=orient) for orient in orients}}])
"""
    expected, forms = shed.report(script, "--framework", "sklearn")
    with serving(shed, "job") as endpoint:
        check_forms(endpoint, forms, expected)
