"""The real SDKs' transformers, with no way out of the machine."""

import pytest

from support import sdk

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

SCALE = """
import os, pathlib
def model_fn(folder):
    print("loading the factor")
    return int(pathlib.Path(folder, "factor").read_text())
def transform_fn(factor, body, content_type, accept):
    return "".join(f"{factor * int(row)}\\n" for row in body.split()), accept
if __name__ == "__main__":
    pathlib.Path(os.environ["SM_MODEL_DIR"], "factor").write_text("10")
"""
SDK2 = """
import sagemaker
from sagemaker.s3 import S3Downloader
from sagemaker.sklearn import SKLearn
from sagemaker.transformer import Transformer
role = sagemaker.get_execution_role()
estimator = SKLearn("scale.py", image_uri="plain", role=role, instance_type="ml.m5.large")
estimator.fit()
rows = sagemaker.Session().upload_data("rows.csv")
transformer = estimator.transformer(1, "ml.m5.large", assemble_with="Line", accept="text/csv")
transformer.transform(rows, content_type="text/csv", split_type="Line", input_filter="$[1]", join_source="Input")
attached = Transformer.attach(transformer.latest_transform_job.name)
assert S3Downloader.read_file(f"{attached.output_path}/rows.csv.out") == "a,1,10\\nb,2,20\\n"
"""
SDK3 = """
import boto3, logging, tarfile
logging.basicConfig(level=logging.INFO)
from sagemaker.core.resources import Model
from sagemaker.core.shapes import ContainerDefinition
from sagemaker.core.transformer import Transformer
with tarfile.open("model.tar.gz", "w:gz") as archive:
    archive.add("scale.py", "code/inference.py")
    archive.add("factor")
s3 = boto3.client("s3")
s3.create_bucket(Bucket="bucket")
for name in ("model.tar.gz", "rows.csv"):
    s3.upload_file(name, "bucket", name)
container = ContainerDefinition(image="plain", model_data_url="s3://bucket/model.tar.gz")
Model.create(model_name="scale", primary_container=container, execution_role_arn="arn:aws:iam::123456789012:role/any")
transformer = Transformer("scale", 1, "ml.m5.large", "SingleRecord", "Line", "s3://bucket/out", accept="text/csv")
transformer.transform("s3://bucket/rows.csv", content_type="text/csv", split_type="Line", input_filter="$[1]")
assert s3.get_object(Bucket="bucket", Key="out/rows.csv.out")["Body"].read() == b"10\\n20\\n"
"""


@pytest.fixture(autouse=True)
def ready(shed, cut_off_shed):
    shed.write("scale.py", SCALE)
    shed.write("factor", "10")
    shed.write("rows.csv", "a,1\nb,2\n")


def test_sdk_2_transforms_with_an_estimators_model_and_shows_its_log(shed):
    assert "loading the factor" in sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), SDK2)


@pytest.mark.long
def test_sdk_3_transforms_and_shows_the_log(shed):
    assert "loading the factor" in sdk.launch(shed, sdk.environment(shed.cache, "sdk3"), SDK3)
