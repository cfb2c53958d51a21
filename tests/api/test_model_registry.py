"""Registered models on real jobs: serving a version, and what `rm` and `gc` must leave of it."""

import json

import pytest
from botocore.exceptions import ClientError

from support import s3, sdk
from support.api import Server, archive
from support.endpoints import CSV, serving
from support.model_registry import BUCKET, deploy, put, register, train
from support.shed import until

SHOUTING = """
def model_fn(folder):
    return None
def transform_fn(model, body, content_type, accept):
    return (body if isinstance(body, str) else body.decode()).upper(), "text/csv"
"""


def reclaim(shed):
    """Run `gc` on all that it may take of the home, and return what it prints. The shared cache is out of its sight."""
    result = shed.cli("gc", "--older-than", "0", "--jobs", "--delete", env={"TRAINSHED_CACHE": str(shed.root / "none")})
    return result.stdout + result.stderr


def keys(server):
    return {entry["Key"] for entry in server.s3.list_objects_v2(Bucket=BUCKET).get("Contents", [])}


def test_a_version_outlives_its_job_and_is_served_with_or_without_the_server(server, shed):
    sagemaker = server.sagemaker
    sagemaker.create_model_package_group(ModelPackageGroupName="words")
    report = put(server, "first/evaluation.json", b'{"regression_metrics": {"mse": {"value": 4.5}}}')
    first = register(server, "words", train(server, "first"), report=report, ModelApprovalStatus="Approved")
    packed_code = {"Image": "plain", "ModelDataUrl": put(server, "shout.tar.gz", archive({"code/shout.py": SHOUTING}))}
    packed_code["Environment"] = {"SAGEMAKER_PROGRAM": "shout.py"}
    second = register(server, "words", train(server, "second"), packed_code)
    by_metric = {"Filters": [{"Name": "Metrics.train:loss", "Operator": "LessThan", "Value": "0.3"}]}
    found = sagemaker.search(Resource="TrainingJob", SearchExpression=by_metric, SortBy="CreationTime")["Results"]
    assert [result["TrainingJob"]["TrainingJobName"] for result in found] == ["second", "first"]

    everything = keys(server)
    assert "kept for the model package words/1" in shed.cli("rm", "first").stdout
    assert "is kept, since the model package words/2 refers to it" in reclaim(shed)
    assert (keys(server), sagemaker.list_training_jobs()["TrainingJobSummaries"]) == (everything, [])
    with pytest.raises(ClientError, match=r"would replace .* for the model package words/1"):
        train(server, "first")

    shed.cli("server", "--stop")
    with serving(shed, "model:words", "--env", "GREETING=hi") as endpoint:
        assert endpoint.invoke("1", CSV).body == b"hi first 1!\n"
    shed.write("shout.py", "raise SystemExit('this is not the registered script')")
    shed.write("rows.csv", "1\n2\n")
    predicted = shed.cli("predict", second, "--input", "rows.csv", "--output", "out.csv")
    assert (shed.work / "out.csv").read_text() == "HELLO SECOND 1!\nHELLO SECOND 2!\n"
    assert "words/2 is not approved" in predicted.stderr
    newer, older = json.loads(shed.cli("models", "words", "--json").stdout)
    assert (newer["approval"], older["metrics"]) == ("PendingManualApproval", {"mse": 4.5})
    assert older["trainings"] == [{"job": "first", "is_removed": True, "metrics": {"train:loss": 0.25}}]

    server.start()
    sagemaker.create_model(ModelName="model", PrimaryContainer={"ModelPackageName": first})
    for version in (first, second):
        sagemaker.delete_model_package(ModelPackageName=version)
    assert "the code and settings of the removed job second" in reclaim(shed)
    assert {key.split("/")[0] for key in keys(server)} == {"first", "shout.tar.gz"}
    variant = {"VariantName": "all", "ModelName": "model", "InitialInstanceCount": 1}
    sagemaker.create_endpoint_config(EndpointConfigName="config", ProductionVariants=[variant])
    sagemaker.create_endpoint(EndpointName="point", EndpointConfigName="config")
    until(lambda: sagemaker.describe_endpoint(EndpointName="point")["EndpointStatus"] != "Creating", "it has started")
    answer = server.client("sagemaker-runtime").invoke_endpoint(EndpointName="point", Body="3", ContentType=CSV)
    assert answer["Body"].read() == b"hello first 3!\n"

    (record,) = shed.home.glob("kept-trainers/*/trainer.json")
    record.write_text("{")
    register(server, "words", {"Image": "plain", "ModelDataUrl": older["models"][0]})
    assert json.loads(shed.cli("models", "words/3", "--json").stdout)["trainings"] == []
    refused = shed.cli("serve", "model:words/3", "--port", "0", expect=1)
    assert "The record of the removed job first is damaged" in refused.stderr


@pytest.mark.long
def test_a_transform_and_an_endpoint_take_a_version_of_two_containers(server):
    sagemaker = server.sagemaker
    sagemaker.create_model_package_group(ModelPackageGroupName="words")
    shouting = {"Image": "plain", "ModelDataUrl": server.put("shout", archive({"code/inference.py": SHOUTING}))}
    version = register(server, "words", train(server, "first"), shouting, ModelApprovalStatus="Approved")
    deploy(server, "point", all={"ModelPackageName": version, "Environment": {"GREETING": "hi"}})
    rows = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": server.put("rows.csv", b"1\n2\n")}}
    sagemaker.create_transform_job(
        TransformJobName="bulk",
        ModelName="point-all",
        TransformInput={"DataSource": rows, "ContentType": CSV, "SplitType": "Line"},
        TransformOutput={"S3OutputPath": "s3://bucket/answers"},
        TransformResources={"InstanceType": "ml.m5.large", "InstanceCount": 1},
    )
    sagemaker.get_waiter("transform_job_completed_or_stopped").wait(
        TransformJobName="bulk", WaiterConfig={"Delay": 1, "MaxAttempts": 120}
    )
    assert server.get("s3://bucket/answers/rows.csv.out") == b"HI FIRST 1!\nHI FIRST 2!\n"
    until(lambda: sagemaker.describe_endpoint(EndpointName="point")["EndpointStatus"] != "Creating", "it has started")
    answer = server.client("sagemaker-runtime").invoke_endpoint(EndpointName="point", Body="3", ContentType=CSV)
    assert answer["Body"].read() == b"HI FIRST 3!\n"


@pytest.mark.long
def test_a_version_in_a_real_s3_is_read_through_the_server(shed, s3_port):
    shed.env |= {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET}
    with Server(shed, f'[s3]\nendpoint = "http://127.0.0.1:{s3_port}"') as server:
        server.sagemaker.create_model_package_group(ModelPackageGroupName="words")
        server.s3.create_bucket(Bucket="registry")
        server.s3.put_object(Bucket="registry", Key="shout", Body=archive({"code/inference.py": SHOUTING}))
        server.s3.put_object(Bucket="registry", Key="report.json", Body=b'{"auc": 0.5}')
        container = {"Image": "plain", "ModelDataUrl": "s3://registry/shout"}
        register(server, "words", container, report="s3://registry/report.json")
        predict = ["predict", "model:words/1", "--input", shed.write("rows.csv", "1e3\n"), "--output", "out.csv"]
        assert "put `trainshed exec --` before the command" in shed.cli(*predict, expect=2).stderr
        shed.cli("exec", "--", "trainshed", *predict)
        assert (shed.work / "out.csv").read_text() == "1E3\n"
        assert "auc = 0.5" in shed.cli("exec", "--", "trainshed", "models", "words/1").stdout


@pytest.mark.long
@pytest.mark.index
def test_sdk_2_registers_updates_and_deploys(cut_off_shed):
    shed = cut_off_shed
    shed.write("model.tar.gz", archive({"code/inference.py": SHOUTING}))
    body = """
        import sagemaker
        from sagemaker.model_card import IntendedUses, ModelCard, ModelOverview

        session, role = sagemaker.Session(), sagemaker.get_execution_role()
        model = sagemaker.Model("plain", session.upload_data("model.tar.gz"), role, sagemaker_session=session)
        model.create()
        card = ModelCard("card", model_overview=ModelOverview.from_model_name(model.name, session))
        for _ in range(2):
            package = model.register(["text/csv"], ["text/csv"], model_package_group_name="Words", model_card=card)
        package.update_customer_metadata({"rows": "7"})
        package.update_model_card(ModelCard("card", intended_uses=IntendedUses(purpose_of_model="shouting")))
        package.deploy(1, "ml.m5.large", endpoint_name="point")
        assert sagemaker.Predictor("point").predict("hey", {"ContentType": "text/csv"}) == b"HEY"
        described = session.sagemaker_client.describe_model_package(ModelPackageName=package.model_package_arn)
        assert (described["ModelPackageVersion"], described["ModelApprovalStatus"]) == (2, "Approved")
        assert described["CustomerMetadataProperties"] == {"rows": "7"}
        assert "shouting" in described["ModelCard"]["ModelCardContent"]
    """
    sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), body)


@pytest.mark.long
@pytest.mark.index
def test_sdk_3_registers_lists_and_approves(cut_off_shed):
    shed = cut_off_shed
    body = """
        from sagemaker.core.helper.session_helper import Session
        from sagemaker.core.model_registry import create_model_package_from_containers
        from sagemaker.core.resources import ModelPackage, ModelPackageGroup

        containers = [{"Image": "plain", "ModelDataUrl": "s3://bucket/model.tar.gz"}]
        for _ in range(2):
            create_model_package_from_containers(Session(), containers, model_package_group_name="words")
        assert [group.model_package_group_name for group in ModelPackageGroup.get_all()] == ["words"]
        newest, oldest = ModelPackage.get_all(model_package_group_name="words")
        oldest.update(model_approval_status="Approved")
        approved = ModelPackage.get_all(model_package_group_name="words", model_approval_status="Approved")
        assert [package.model_package_version for package in approved] == [1]
        assert ModelPackage.get(newest.model_package_arn).inference_specification.containers[0].image == "plain"
    """
    sdk.launch(shed, sdk.environment(shed.cache, "sdk3"), body)
