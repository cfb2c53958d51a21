"""Models, endpoint configs, endpoints and InvokeEndpoint."""

import pytest
from botocore.exceptions import ClientError

from support.api import ROLE, archive
from support.shed import until

HANDLERS = """
import os
def model_fn(folder):
    print("loading")
    return open(f"{folder}/word").read()
def transform_fn(model, body, content_type, accept):
    return f"{model} {os.environ['WHO']} {int(body)}", "text/plain"
"""


def test_an_endpoint_is_made_updated_brought_back_and_deleted(server):
    sagemaker, runtime = server.sagemaker, server.client("sagemaker-runtime")

    def configure(name, files):
        variables = {"SAGEMAKER_PROGRAM": "serve.py", "WHO": "world"}
        variables["SAGEMAKER_SUBMIT_DIRECTORY"] = server.put("code.tar.gz", archive({"serve.py": HANDLERS}))
        container = {"Image": "plain", "ModelDataUrl": server.put(name, archive(files)), "Environment": variables}
        sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
        variant = {"VariantName": "AllTraffic", "ModelName": name, "InitialInstanceCount": 1}
        sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])

    def settled(name="Point"):
        def look():
            endpoint = sagemaker.describe_endpoint(EndpointName=name)
            return endpoint["EndpointStatus"] in ("InService", "Failed") and endpoint

        return until(look, "the endpoint has settled")

    def ask(body="1"):
        return runtime.invoke_endpoint(EndpointName="Point", Body=body, ContentType="text/csv")["Body"].read().decode()

    for name, files in {"first": {"word": "hello"}, "second": {"word": "bye"}, "broken": {"other": ""}}.items():
        configure(name, files)
    with pytest.raises(ClientError, match="Cannot create already existing model"):
        configure("first", {"word": "hello"})
    sagemaker.create_endpoint(EndpointName="Point", EndpointConfigName="first")
    sagemaker.create_endpoint(EndpointName="bad", EndpointConfigName="broken")
    assert (settled()["EndpointStatus"], ask()) == ("InService", "hello world 1")
    assert "FileNotFoundError" in settled("bad")["FailureReason"]
    with pytest.raises(runtime.exceptions.ModelError, match="invalid literal") as caught:
        ask("x")
    assert caught.value.response["OriginalStatusCode"] == 500
    events = server.client("logs").filter_log_events(logGroupName="/aws/sagemaker/Endpoints/Point")["events"]
    assert "loading" in [event["message"] for event in events]
    failure = "got 500: ValueError: invalid literal for int() with base 10: '****' (serve.py, line 7, in transform_fn)"
    assert any(event["message"].endswith(failure) for event in events), events

    for config, serving, answer in (("broken", "first", "hello world 1"), ("second", "second", "bye world 1")):
        sagemaker.update_endpoint(EndpointName="Point", EndpointConfigName=config)
        assert (settled()["EndpointConfigName"], ask()) == (serving, answer)
    sagemaker.delete_model(ModelName="second")
    sagemaker.delete_endpoint_config(EndpointConfigName="second")
    assert [model["ModelName"] for model in sagemaker.list_models()["Models"]] == ["broken", "first"]

    server.kill()
    until(lambda: not server.shed.processes(), "the endpoint has ended with the server")
    server.start()
    assert (settled()["EndpointStatus"], ask()) == ("InService", "bye world 1")
    sagemaker.delete_endpoint(EndpointName="Point")
    until(lambda: not server.shed.named("trainshed-endpt"), "its process has ended")
    with pytest.raises(ClientError, match="not found"):
        ask()
    assert [endpoint["EndpointStatus"] for endpoint in sagemaker.list_endpoints()["Endpoints"]] == ["Failed"]
