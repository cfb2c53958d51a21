"""How a model must be served with no script, on any version of XGBoost."""

import json
import os
import tempfile
from unittest import mock

import joblib
import numpy as np
import xgboost
from algorithm_runs import (
    FEATURES,
    THREE_CLASSES,
    TWO_CLASSES,
    VALUES,
    Run,
    as_csv,
    as_libsvm,
    as_protobuf,
    predictions,
    reference,
    split_csv,
)

from sagemaker_xgboost_container import encoder
from trainshed_job.builtin_xgboost.image import RELEASE
from trainshed_job.builtin_xgboost.server import AlgorithmServer
from trainshed_job.serving.handlers import Handlers
from trainshed_job.serving.messages import Request

CSV, JSON, LIBSVM, PROTOBUF = "text/csv", "application/json", "text/libsvm", "application/x-recordio-protobuf"
ROWS = FEATURES[:3]
BODIES = {CSV: as_csv(ROWS), LIBSVM: as_libsvm(VALUES, ROWS), PROTOBUF: as_protobuf(VALUES, ROWS, is_sparse=True)}


def server(folder, tag="1.7-1", **variables):
    with mock.patch.dict(os.environ, variables, TRAINSHED_XGBOOST_IMAGE=tag):
        return AlgorithmServer(str(folder))


def ask(model, body=BODIES[CSV], content_type=CSV, accept=""):
    (answer,) = model.answer([Request("POST", "/invocations", content_type, accept, "", body)])
    return answer


def text(model, *request, **more):
    answer = ask(model, *request, **more)
    assert answer.status == 200, answer.body
    return answer.body.decode()


def lines(values):
    return "".join(f"{value}\n" for value in values)


def check_answers_have_their_images_form():
    run = Run(split_csv(VALUES), num_round=3)
    values = predictions(run.booster())[:3].tolist()
    newer = server(run.model_dir, "1.2-2")
    for content_type, body in BODIES.items():
        assert text(newer, body, content_type) == lines(values)
        assert run.booster().predict(encoder.decode(body, content_type)).tolist() == values
    assert text(newer, b"True;False;;2") == text(newer, b"1,0,,2")
    assert json.loads(text(newer, accept=JSON)) == {"predictions": [{"score": value} for value in values]}
    for tag in ("1", "0.90-2", "1.2-1"):
        assert text(server(run.model_dir, tag), accept=JSON) == ",".join(map(str, values))

    run = Run(split_csv(THREE_CLASSES), num_round=3, objective="multi:softprob", num_class=3)
    rows = predictions(run.booster())[:3].tolist()
    assert text(server(run.model_dir)) == lines(",".join(map(str, row)) for row in rows)
    assert text(server(run.model_dir, SAGEMAKER_BATCH="true")) == lines(rows)
    selecting = server(run.model_dir, "1.0-1", SAGEMAKER_INFERENCE_OUTPUT="predicted_label, probability,labels")
    first = {"predicted_label": np.argmax(rows[0]), "probability": max(rows[0]), "labels": [0, 1, 2]}
    assert json.loads(text(selecting, accept=JSON))["predictions"][0] == first
    assert text(selecting).split("\n")[0] == '{},{},"{}"'.format(*first.values())


def check_bad_requests_have_their_statuses():
    model = server(Run(split_csv(VALUES), num_round=1).model_dir)
    assert ask(model, b"").status == 204
    assert ask(model, b"[[1, 2, 3, 4]]", JSON).status == 415
    assert ask(model, b"1,2,three,4").status == 415
    assert ask(model, b"0:1 x", LIBSVM).status == 415
    assert ask(model, BODIES[PROTOBUF][:-9], PROTOBUF).status == 415
    assert ask(model, b"1,2,3").status == ask(model, b"1,2,3,4,5").status == 400
    assert ask(model, accept="image/png").status == 406


def check_libsvm_that_counts_from_one():
    body = as_libsvm(VALUES, ROWS, first_index=1)
    of_csv = Run(split_csv(VALUES), num_round=3)
    expected = lines(predictions(of_csv.booster())[:3].tolist())
    assert text(server(of_csv.model_dir, "3.0-5"), body, LIBSVM) == expected
    of_libsvm = Run({"train/rows": as_libsvm(VALUES[:200], FEATURES[:200], first_index=1)}, LIBSVM, num_round=3)
    for tag in ("1.7-1", "3.0-5"):
        assert text(server(of_libsvm.model_dir, tag), body, LIBSVM) == expected


def check_the_models_of_a_cross_validation_predict_together():
    for labels, objective, combine in ((VALUES, "reg:squarederror", np.mean), (TWO_CLASSES, "binary:hinge", np.median)):
        run = Run(split_csv(labels), num_round=3, objective=objective, _kfold=3)
        each = [predictions(run.booster(f"xgboost-model-{fold}")) for fold in range(3)]
        for model in (server(run.model_dir), Handlers(str(run.model_dir), "xgboost", None)):
            found = np.array(text(model, as_csv(FEATURES), accept=CSV).split(), float)
            np.testing.assert_allclose(found, combine(each, axis=0), 1e-6)


def check_a_pickled_model_is_served_up_to_its_best_round():
    run = Run(split_csv(VALUES), num_round=30, early_stopping_rounds=2, eta=1, eval_metric="rmse")
    best = int(np.argmin(run.series("validation-rmse")))
    expected = lines(predictions(reference({"eta": 1}, best + 1))[:3].tolist())
    assert text(server(run.model_dir)) == expected
    assert text(Handlers(str(run.model_dir), "xgboost", None), accept=CSV) == expected


def check_the_default_handlers_serve_what_a_script_saves():
    booster = reference({}, 3)
    estimator = xgboost.XGBRegressor(n_estimators=2).fit(FEATURES, VALUES)
    for name in ["xgboost-model", "trees.bst", *["trees.json"] * (RELEASE >= (1, 0)), "trees.pkl"]:
        folder = tempfile.mkdtemp()
        with open(f"{folder}/scores.json", "w") as file:
            json.dump({"rmse": 1}, file)
        if name.endswith(".pkl"):
            joblib.dump(estimator, f"{folder}/{name}")
            expected, bodies = estimator.predict(ROWS), {CSV: BODIES[CSV]}
        else:
            booster.save_model(f"{folder}/{name}")
            expected, bodies = predictions(booster)[:3], BODIES
        model = Handlers(folder, "xgboost", None)
        for content_type, body in bodies.items():
            assert json.loads(text(model, body, content_type)) == expected.tolist(), name
        assert ask(model, b"1,2,3,4,5").status == 400
