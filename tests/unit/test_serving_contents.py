"""Which framework a model's files point to, and which of them is the model."""

import pytest

from trainshed.inference.contents import framework_of
from trainshed_job.serving.defaults.model_files import only_file
from trainshed_job.serving.messages import RefusalError


@pytest.mark.parametrize(
    ("files", "framework"),
    [
        ({"net.keras": "", "tokenizer.pkl": ""}, "tensorflow"),
        ({"net.h5": "HDF keras_version", "tokenizer.pkl": ""}, "tensorflow"),
        ({"rows.h5": "HDF", "ridge.pkl": ""}, "sklearn"),
        ({"1/net.keras": ""}, "tensorflow"),
        ({"model.joblib": "", "config.json": '{"rows": 9}'}, "sklearn"),
        ({"trees.json": '{"learner":{}}', "columns.pkl": ""}, "xgboost"),
        ({"config.json": '{"architectures": []}', "optimizer.pt": ""}, "huggingface"),
        ({"config.json": '{"architectures": []}', "model.pt": ""}, "pytorch"),
        ({"metadata.json": "{}"}, None),
    ],
)
def test_metadata_does_not_hide_the_framework(tmp_path, files, framework):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert framework_of(tmp_path) == framework


def test_two_models_are_not_chosen_between_unless_one_is_named_model(tmp_path):
    for name in ("first.pt", "second.pt"):
        (tmp_path / name).touch()
    with pytest.raises(RefusalError, match=r"holds first\.pt, second\.pt"):
        only_file(str(tmp_path), ["usual"], [".pt", ".pth"], lambda _: True)
    (tmp_path / "model.pth").touch()
    assert only_file(str(tmp_path), ["usual"], [".pt", ".pth"], lambda _: True) == f"{tmp_path}/model.pth"
