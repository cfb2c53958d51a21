"""The real SDKs' processors, with no way out of the machine."""

import pytest

from support import sdk

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

COUNT = """
import pathlib, sys
from helper import count
top = pathlib.Path("/opt/ml/processing")
total = sum(count(path.read_text()) for path in (top / "texts").iterdir())
(top / "counts/total").write_text(f"{total} {sys.argv[1]}")
print("counted", total)
"""
HELPER = "def count(text): return len(text.split())\n"
SDK2 = """
import sagemaker
from sagemaker.local import LocalSession
from sagemaker.processing import FrameworkProcessor, ProcessingInput, ProcessingOutput, ScriptProcessor
from sagemaker.s3 import S3Downloader
from sagemaker.sklearn import SKLearn
common = dict(role=sagemaker.get_execution_role(), image_uri="plain", instance_count=1)
def run(processor, code, **settings):
    inputs = [ProcessingInput("texts", "/opt/ml/processing/texts")]
    outputs = [ProcessingOutput("/opt/ml/processing/counts")]
    processor.run(code=code, inputs=inputs, outputs=outputs, arguments=["words"], **settings)
    return processor.jobs[-1].describe()["ProcessingOutputConfig"]["Outputs"][0]["S3Output"]["S3Uri"]

framework = FrameworkProcessor(SKLearn, "1.2-1", instance_type="ml.m5.large", **common)
assert S3Downloader.read_file(run(framework, "count.py", source_dir="code") + "/total") == "5 words"
local = ScriptProcessor(command=["python3"], instance_type="local", sagemaker_session=LocalSession(), **common)
assert S3Downloader.read_file(run(local, "alone.py") + "/total") == "5 words"
try:
    run(local, "code/count.py")
except RuntimeError as error:
    print("RAISED", error)
"""
SDK3 = """
import boto3
from sagemaker.core.processing import ScriptProcessor
from sagemaker.core.shapes import ProcessingInput, ProcessingOutput, ProcessingS3Input, ProcessingS3Output
s3 = boto3.client("s3")
s3.create_bucket(Bucket="bucket")
s3.upload_file("texts/a", "bucket", "texts/a")
source = ProcessingS3Input(s3_uri="s3://bucket/texts", local_path="/opt/ml/processing/texts", s3_data_type="S3Prefix")
def run(instance_type, place):
    target = ProcessingS3Output(s3_uri=place, local_path="/opt/ml/processing/counts", s3_upload_mode="EndOfJob")
    role = "arn:aws:iam::123456789012:role/any"
    ScriptProcessor(role, "plain", ["python3"], instance_count=1, instance_type=instance_type).run(
        code="alone.py",
        inputs=[ProcessingInput(input_name="texts", s3_input=source)],
        outputs=[ProcessingOutput(output_name="counts", s3_output=target)],
        arguments=["words"],
    )
run("ml.m5.large", "s3://bucket/out")
assert s3.get_object(Bucket="bucket", Key="out/total")["Body"].read() == b"3 words"
run("local", "file://counts")
"""


@pytest.fixture(autouse=True)
def ready(shed, cut_off_shed):
    shed.write("code/count.py", COUNT)
    shed.write("code/helper.py", HELPER)
    shed.write("alone.py", COUNT.replace("from helper import count\n", HELPER))
    shed.write("texts/a", "one two three")
    shed.write("texts/b", "four five")


def test_sdk_2_processes_through_the_api_and_in_local_mode(shed):
    said = sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), SDK2)
    assert said.count("counted 5") == 2
    assert "No module named 'helper'" in said.partition("RAISED")[2]


@pytest.mark.long
def test_sdk_3_processes_and_in_local_mode_fills_a_folder(shed):
    assert "counted 3" in sdk.launch(shed, sdk.environment(shed.cache, "sdk3"), SDK3)
    assert (shed.work / "counts/total").read_text() == "3 words"
