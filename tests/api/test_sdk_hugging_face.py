"""The SDK's Hugging Face classes, unchanged, on the versions that their image names."""

import pytest

from support import sdk
from support.shed import REPOSITORY

pytestmark = [pytest.mark.index, pytest.mark.long, pytest.mark.timeout(1800)]

LAUNCH = """
import pathlib, tarfile
import sagemaker
from botocore.exceptions import ClientError
from sagemaker.huggingface import HuggingFace, HuggingFaceModel
from hub import Hub

common = dict(role=sagemaker.get_execution_role(), transformers_version="4.26.0", pytorch_version="1.13.1")
common["py_version"] = "py39"
def ask(deployable, body):
    predictor = deployable.deploy(1, "ml.m5.xlarge")
    try:
        return predictor.predict(body)
    except ClientError as error:
        return error.response["OriginalStatusCode"]
    finally:
        predictor.delete_endpoint()

estimator = HuggingFace(
    entry_point="train.py", source_dir="code", instance_type="ml.p3.2xlarge", instance_count=1, **common
)
estimator.fit()
film = {"inputs": "splendid film"}
(answer,) = ask(estimator, film)
assert answer.keys() == {"label", "score"}

custom = HuggingFaceModel(model_data=estimator.model_data, entry_point="labels.py", source_dir="serving", **common)
assert ask(custom, film) == answer["label"]

sagemaker.s3.S3Downloader.download(estimator.model_data, ".")
tarfile.open("model.tar.gz").extractall("saved")
with Hub({("team/tiny", "main"): pathlib.Path("saved")}) as hub:
    variables = {"HF_MODEL_ID": "team/tiny", "HF_TASK": "text-classification", "HF_ENDPOINT": hub.address}
    assert ask(HuggingFaceModel(env=variables, **common), film) == [answer]
    assert ask(HuggingFaceModel(env=variables, **common), {"inputs": 7}) == 400
assert hub.downloads.count("pytorch_model.bin") == 1

prefix = sagemaker.Session().upload_data("saved", key_prefix="plain")
source = {"S3Uri": f"{prefix}/", "S3DataType": "S3Prefix", "CompressionType": "None"}
assert ask(HuggingFaceModel(model_data={"S3DataSource": source}, **common), film) == [answer]
"""


def test_the_estimator_and_the_model_deploy_from_a_job_a_prefix_and_the_hub(shed):
    if not shed.private:
        pytest.skip("the SDKs are run only in a network namespace")
    shed.use_index()
    shed.env["HF_HOME"] = str(shed.root / "hf")
    shed.build_environment("--framework", "huggingface==4.26.0")
    shed.write("code/train.py", (REPOSITORY / "tests/programs/tiny_transformer.py").read_bytes())
    shed.write("hub.py", (REPOSITORY / "tests/support/hub.py").read_bytes())
    shed.write("serving/labels.py", "def predict_fn(data, model):\n    return model(data['inputs'])[0]['label']\n")
    said = sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), LAUNCH)
    assert "so the environment has" not in said
