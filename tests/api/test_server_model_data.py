"""Models whose files lie in S3 with no archive."""

import pytest
from botocore.exceptions import ClientError

from support.api import ROLE, archive
from support.shed import until

HANDLERS = """
import glob, os
def model_fn(folder):
    return sorted(os.path.relpath(path, folder) for path in glob.glob(f"{folder}/**/*.*", recursive=True))
def transform_fn(model, body, content_type, accept):
    return " ".join(model), "text/plain"
"""


def source(uri, kind="S3Prefix", compression="None"):
    return {"ModelDataSource": {"S3DataSource": {"S3Uri": uri, "S3DataType": kind, "CompressionType": compression}}}


def deploy(server, name, container):
    """Make a model, a config and an endpoint of one name."""
    sagemaker = server.sagemaker
    sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer={"Image": "plain", **container})
    variant = {"VariantName": "AllTraffic", "ModelName": name, "InitialInstanceCount": 1}
    sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
    sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=name)


def outcome(server, name):
    """Wait for an endpoint, and return its answer or the reason why it has failed."""

    def settled():
        endpoint = server.sagemaker.describe_endpoint(EndpointName=name)
        return endpoint["EndpointStatus"] in ("InService", "Failed") and endpoint

    reason = until(settled, "the endpoint has settled").get("FailureReason")
    runtime = server.client("sagemaker-runtime")
    return reason or runtime.invoke_endpoint(EndpointName=name, Body="1")["Body"].read().decode()


def test_an_endpoint_serves_a_prefix_or_one_plain_object(server):
    handlers = server.put("plain/code/inference.py", HANDLERS.encode())
    bucket = handlers.removesuffix("/plain/code/inference.py")
    for key in ("plain/weights/a.bin", "plain/empty/", "plain-other/b.bin", "clash/a", "clash/a/b"):
        server.put(key, b"")
    code = server.put("code.tar.gz", archive({"serve.py": HANDLERS}))
    program = {"SAGEMAKER_PROGRAM": "serve.py", "SAGEMAKER_SUBMIT_DIRECTORY": code}
    deploy(server, "prefix", source(f"{bucket}/plain/"))
    deploy(server, "object", source(f"{bucket}/plain/weights/a.bin", "S3Object") | {"Environment": program})
    deploy(server, "absent", source(f"{bucket}/absent/"))
    deploy(server, "clash", source(f"{bucket}/clash/"))
    assert outcome(server, "prefix") == "code/inference.py weights/a.bin"
    assert outcome(server, "object") == "a.bin"
    assert "there is no object below it" in outcome(server, "absent")
    assert "'a' would be both a file and a folder" in outcome(server, "clash")
    with pytest.raises(ClientError, match="must have the CompressionType None"):
        deploy(server, "zipped", source(f"{bucket}/plain/", compression="Gzip"))
    with pytest.raises(ClientError, match="needs ModelDataUrl or ModelDataSource, or else HF_MODEL_ID"):
        deploy(server, "nothing", {})


def test_predict_takes_a_prefix(shed, bucket):
    bucket.put({"plain/code/inference.py": HANDLERS.encode()})
    shed.write("row.json", "[1]")
    shed.cli("predict", f"{bucket.uri}/plain/", "--input", "row.json", "--output", "answer")
    assert (shed.work / "answer").read_text() == "code/inference.py\n"
    said = shed.refused("serve", f"{bucket.uri}/plain/", "--port", "0", "--max-unpacked", "0.0000001")
    assert "see --max-unpacked" in said


def test_the_submit_directory_may_be_the_models_own_archive(server):
    for name, script in (("repacked", "code/serve.py"), ("flat", "serve.py")):
        uri = server.put(f"{name}.tar.gz", archive({script: HANDLERS, "a.bin": ""}))
        variables = {"SAGEMAKER_PROGRAM": "serve.py", "SAGEMAKER_SUBMIT_DIRECTORY": uri}
        deploy(server, name, {"ModelDataUrl": uri, "Environment": variables})
        assert outcome(server, name) == f"a.bin {script}"
