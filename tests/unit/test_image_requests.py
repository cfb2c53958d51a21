"""Which of the images in API requests run as they are."""

import pytest

from trainshed.operations import images
from trainshed.operations.refusals import ApiError

AT_AWS = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
IN_OWN_ACCOUNT = "000000000000.dkr.ecr.us-east-1.amazonaws.com"
SETTINGS = """
[images]
mapped = { framework = "pytorch" }
tensorflow-training = { image = true }
"*/trees:*" = { image = "oci:trees" }
wrong = { image = false }
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path))
    (tmp_path / "settings.toml").write_text(SETTINGS)
    return tmp_path


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        (f"{AT_AWS}/pytorch-training:2.3.0-cpu-py311", None),
        (f"{AT_AWS}/pytorch-trcomp-training:1.13.1-gpu-py39", None),
        (f"{AT_AWS}/huggingface-pytorch-trcomp-training:1.11.0-transformers4.21.1-gpu-py38-cu113", None),
        ("localhost:5000/mapped:1", None),
        ("localhost:5000/mine:1", "localhost:5000/mine:1"),
        ("localhost:5000/pca:1", "localhost:5000/pca:1"),
        ("oci:/images/pytorch-training:2.3.0", "oci:/images/pytorch-training:2.3.0"),
        (f"{AT_AWS}/tensorflow-training:2.14-cpu", f"{AT_AWS}/tensorflow-training:2.14-cpu"),
        (f"{IN_OWN_ACCOUNT}/mine:latest", f"docker-daemon:{IN_OWN_ACCOUNT}/mine:latest"),
    ],
)
def test_an_image_runs_as_it_is_unless_something_stands_in_for_it(image, reference):
    assert images.own_reference(image) == reference


def test_settings_put_one_image_in_the_place_of_another(home):
    assert images.own_reference(f"{IN_OWN_ACCOUNT}/trees:latest") == f"oci:{home}/trees"


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (f"{AT_AWS}/pca:1", "PCA, one of AWS's own algorithms"),
        ("oci:relative", "needs an absolute path"),
        ("wrong", "`image` must be true"),
    ],
)
def test_an_image_that_cannot_run_is_refused(image, words):
    with pytest.raises(ApiError, match=words):
        images.own_reference(image)
