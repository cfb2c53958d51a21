"""The API's protective settings are carried out or refused."""

import socket

import pytest
from botocore.exceptions import ClientError

from support import api
from support.api import ROLE, archive
from support.shed import long, until

VPC = {"VpcConfig": {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1"]}}
ISOLATED = {"EnableNetworkIsolation": True}
CALLING = """
import os, socket
def model_fn(folder): pass
def transform_fn(model, body, content_type, accept):
    with socket.create_server(("127.0.0.1", 0)) as own:
        ports = own.getsockname()[1], int(body)
        reached = [socket.socket().connect_ex(("127.0.0.1", port)) == 0 for port in ports]
    return str([*reached, "AWS_SECRET_ACCESS_KEY" in os.environ]), "text/plain"
"""


def create_model(server, name, **fields):
    container = {"Image": "plain", "ModelDataUrl": server.put(name, archive({"code/inference.py": CALLING}))}
    server.sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container, **fields)


def create_config(server, name, model, **fields):
    variant = {"VariantName": "all", "ModelName": model, "InitialInstanceCount": 1}
    server.sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant], **fields)


@pytest.mark.parametrize("full_shed", [long("full"), "unprivileged"], indirect=True)
def test_an_isolated_model_reaches_only_itself_also_after_an_upgrade(full_shed):
    with api.Server(full_shed) as server, socket.create_server(("127.0.0.1", 0)) as outside:

        def reach():
            """Whether the model reaches itself, reaches the test's socket, and has credentials."""
            until(lambda: sagemaker.describe_endpoint(EndpointName="e")["EndpointStatus"] == "InService", "it serves")
            runtime = server.client("sagemaker-runtime")
            return runtime.invoke_endpoint(EndpointName="e", Body=str(outside.getsockname()[1]))["Body"].read()

        sagemaker = server.sagemaker
        create_model(server, "open")
        create_model(server, "isolated", **ISOLATED, **VPC)
        create_config(server, "open", "open")
        create_config(server, "isolated", "isolated")
        sagemaker.create_endpoint(EndpointName="e", EndpointConfigName="open")
        assert reach() == b"[True, True, True]"
        sagemaker.update_endpoint(EndpointName="e", EndpointConfigName="isolated")
        assert reach() == b"[True, False, False]"

        full_shed.cli("server", "--stop")
        server.start()
        assert reach() == b"[True, False, False]"


def test_what_cannot_be_carried_out_is_refused_until_it_is_waived(paths_shed):
    with api.Server(paths_shed) as server:
        create_model(server, "plain")
        create_config(server, "plain", "plain")
        resources = {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 1, "VolumeKmsKeyId": "k"}
        output = {"S3OutputPath": "s3://bucket/out", "KmsKeyId": "k"}
        of_jobs = [VPC, {"ResourceConfig": resources}, {"OutputDataConfig": output}]
        waivable = [
            lambda: create_model(server, "m", **VPC),
            lambda: create_config(server, "a", "plain", **VPC),
            lambda: create_config(server, "b", "plain", KmsKeyId="k"),
            lambda: server.s3.put_object(Bucket="bucket", Key="k", ServerSideEncryption="aws:kms", SSEKMSKeyId="k"),
        ]
        server.put("any", b"")
        server.s3.put_object(Bucket="bucket", Key="as-sdk-2-uploads-code", ServerSideEncryption="aws:kms")
        assert "ServerSideEncryption" not in server.s3.head_object(Bucket="bucket", Key="as-sdk-2-uploads-code")
        for fields in of_jobs:
            with pytest.raises(ClientError, match=r"cannot be carried out.*\[waive\]"):
                server.train(**fields)
        for call in waivable:
            with pytest.raises(ClientError, match=r"cannot be carried out.*\[waive\]"):
                call()

        with (paths_shed.home / "settings.toml").open("a") as settings:
            settings.write("[waive]\nencryption = true\nvpc = true\n")
        for call in waivable:
            call()
        job = server.train(**VPC, ResourceConfig=resources, OutputDataConfig=output)
        assert job["VpcConfig"] == VPC["VpcConfig"]
        log = paths_shed.cli("logs", "job")
        assert (log.stdout + log.stderr).count("is not carried out") == len(of_jobs)

        with pytest.raises(ClientError, match="needs namespaces"):
            create_model(server, "isolated", **ISOLATED)
        with pytest.raises(ClientError, match="needs namespaces"):
            create_config(server, "isolated", "plain", **ISOLATED)
        rollout = {"AutoRollbackConfiguration": {"Alarms": [{"AlarmName": "errors"}]}}
        with pytest.raises(ClientError, match="no alarms"):
            server.sagemaker.create_endpoint(EndpointName="e", EndpointConfigName="plain", DeploymentConfig=rollout)
