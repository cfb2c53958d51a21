"""What the default handlers make of JSON that names its columns. Real frames and frameworks are tested elsewhere."""

import json
from types import SimpleNamespace

import pytest

from trainshed_job.serving.handlers import Handlers
from trainshed_job.serving.messages import JSON, Request


class Echo:
    """A model that gives no sign of what it takes, and answers with what it gets."""

    def predict(self, rows):
        return rows


class Unnamed(Echo):
    n_features_in_ = 2


class Named(Unnamed):
    feature_names = ("Age", "city")


def ask(model, body, accept=JSON, **handlers):
    """The status and the body of the answer."""
    module = SimpleNamespace(model_fn=lambda _: model, **handlers)
    text = body if isinstance(body, str) else json.dumps(body)
    (answer,) = Handlers("", "sklearn", module).answer(
        [Request("POST", "/invocations", JSON, accept, "", text.encode())]
    )
    return answer.status, answer.body.decode()


def labelled(labels, names="ab"):
    """Columns by their index, in which each value is its row's label."""
    return {name: {str(label): label for label in labels} for name in names}


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        (Named(), {"CITY": "Oslo", " age": 3, "id": 9}, [[3, "Oslo"]]),
        (Named(), [{"age": 1, "Age": 2, "city": None}, {"city": "a", "Age": 4}], [[2, float("nan")], [4, "a"]]),
        (Named(), {"instances": {"city": [1], "Age": [2]}}, {"predictions": [[2, 1]]}),
        (Named(), {"instances": [[1, 2]]}, {"predictions": [[1, 2]]}),
        (Named(), {"city": 1, "Age": 2, "instances": 3}, [[2, 1]]),
        (Unnamed(), {"b": [1], "a": [2]}, [[1, 2]]),
        (Unnamed(), {"1": [1], "0": [2]}, [[2, 1]]),
        (Unnamed(), labelled([10, 9], "ba"), [[10, 10], [9, 9]]),
        (Unnamed(), labelled([9, 100, 10]), [[9, 9], [100, 100], [10, 10]]),
        (Unnamed(), labelled(sorted(range(11), key=str)), [[n, n] for n in range(11)]),
        (Unnamed(), {"a": {"y": 1, "x": 2}, "b": {"y": 3, "x": 4}}, [[1, 3], [2, 4]]),
        (Echo(), [{"a": 1}, {"b": 2}], [{"a": 1}, {"b": 2}]),
        (Echo(), {"instances": [{"a": 1}]}, {"predictions": [{"a": 1}]}),
        (Echo(), {"columns": ["a", "b"], "data": [[1, 2]]}, [[1, 2]]),
    ],
)
def test_rows_reach_the_model_in_its_order(model, body, expected):
    assert ask(model, body) == (200, json.dumps(expected))


@pytest.mark.parametrize(
    ("model", "body", "cause"),
    [
        (Named(), {"Age": [1], "town": [2]}, "The rows have no city, which the model needs. They have Age, town."),
        (Named(), [{"Age": 1, "city": 2}, {"Age": 1}], "Row 2 has no city. Write null"),
        (Named(), [{"Age": 1, "city": 2}, [1, 2]], "Row 2 is not an object"),
        (Named(), {"age": 1, "AGE": 2, "city": 3}, "2 columns named Age"),
        (Named(), {"columns": ["Age", "city", "city"], "data": [[1, 2, 3]]}, "2 columns named city"),
        (Named(), '{"Age": 1, "city": 2, "Age": 3}', 'the key "Age" more than once'),
        (Named(), {"0": {"Age": 1, "city": 2}}, 'orient="index"'),
        (Named(), {"Age": [1, 2], "city": [3]}, "The column city has 1 values, and Age has 2."),
        (Named(), {"columns": ["Age", "city"], "data": [[1, 2], [3]]}, "Row 2 must be a list of 2 values"),
        (Named(), {"columns": "Age", "data": []}, '"columns" must be a list'),
        (Named(), {"columns": ["Age", "city"], "index": [], "data": []}, "no rows"),
        (Named(), {"Age": {}, "city": {}}, "no rows"),
        (Named(), {"instances": []}, "at least one row"),
        (Named(), {"instances": [[1, 2]], "parameters": {}}, "would ignore parameters"),
        (Named(), '{"Age": 1}\n{"Age": 2}', "its content type is application/jsonlines"),
        (Unnamed(), [{"a": 1, "b": 2}, {"b": 2, "a": 1}], "Row 2 has other names than the rows before it"),
        (Unnamed(), {"a": [1], "b": [2], "c": [3]}, "rows of 2 values, and these have 3"),
        (Unnamed(), labelled([10, 9]), "in order as texts and not as numbers"),
        (Unnamed(), labelled(sorted(range(0, 99, 3), key=str)), "in order as texts and not as numbers"),
        (Unnamed(), {"a": {"0": 1, "1": 2}, "b": {"1": 2, "0": 1}}, "different rows, or in another order"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused(model, body, cause):
    status, answer = ask(model, body)
    assert status == 400
    assert cause in json.loads(answer)["error"]


def test_only_a_json_answer_of_the_default_handler_is_wrapped():
    body = {"instances": [[1, 2]]}
    assert ask(Named(), body, "text/csv") == (200, "1,2\n")
    assert ask(Named(), body, output_fn=lambda rows, _: rows) == (200, "[[1, 2]]")
    assert ask(Named(), body, predict_fn=lambda rows, _: {"predictions": rows}) == (200, '{"predictions": [[1, 2]]}')


def test_a_predict_fn_gets_an_object_as_it_is_unless_that_has_just_the_models_columns():
    def given(model, body):
        return json.loads(ask(model, body, predict_fn=lambda data, _: data)[1])

    assert given(Named(), {"city": [1], "Age": [2]}) == [[2, 1]]
    for body in ({"city": [1], "Age": [2], "id": [3]}, {"instances": [1], "top": 3}, {"a": [1], "b": [1, 2]}):
        assert given(Named(), body) == given(Unnamed(), body) == body
