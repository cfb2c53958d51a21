"""The real SDKs, with their settings for results and for tunings."""

import pytest

from support import sdk

pytestmark = [pytest.mark.index, pytest.mark.long, pytest.mark.timeout(900)]

SCRIPT = """
import json, os, pathlib
hps = json.loads(os.environ["SM_HPS"])
for epoch in range(int(hps["epochs"])):
    print(f"score={float(hps['rate']) + epoch};")
print("world:", os.environ.get("WORLD_SIZE"))
for folder in ("/state/saved", "/tmp/logs", "/opt/ml/model"):
    if os.path.isdir(folder):
        pathlib.Path(folder, "events.out.tfevents.1").write_text("7")
"""


@pytest.fixture(autouse=True)
def ready(shed):
    if not shed.private:
        pytest.skip("the SDKs are run only in a network namespace")
    shed.write("code/train.py", SCRIPT)
    shed.home.mkdir()
    (shed.home / "settings.toml").write_text('[images]\n"*" = {}')


def test_sdk_2_names_its_own_paths_and_tunes_by_hyperband_from_a_warm_start(shed):
    body = """
    import subprocess
    import sagemaker
    from sagemaker.debugger import TensorBoardOutputConfig
    from sagemaker.pytorch import PyTorch
    from sagemaker.s3 import S3Downloader
    from sagemaker.tuner import *
    bucket = "s3://" + sagemaker.Session().default_bucket()
    def estimator(**settings):
        return PyTorch("train.py", "2.3.0", "py311", "code", dict(epochs=3, rate=1),
                       role=sagemaker.get_execution_role(), instance_type="ml.m5.xlarge", instance_count=1, **settings)

    job = estimator(tensorboard_output_config=TensorBoardOutputConfig(f"{bucket}/board", "/tmp/logs"),
                    checkpoint_s3_uri=f"{bucket}/saved", checkpoint_local_path="/state/saved",
                    disable_output_compression=True)
    job.fit()
    places = [job.model_data["S3DataSource"]["S3Uri"], job.latest_job_tensorboard_artifacts_path(), f"{bucket}/saved"]
    assert [S3Downloader.read_file(place.rstrip("/") + "/events.out.tfevents.1") for place in places] == ["7"] * 3

    metrics = [{"Name": "score", "Regex": "score=(.*?);"}]
    ranges = {"rate": ContinuousParameter(1, 2)}
    first = HyperparameterTuner(
        estimator(), "score", ranges, metrics, max_jobs=9, strategy="Hyperband",
        strategy_config=StrategyConfig(HyperbandStrategyConfig(max_resource=3, min_resource=1)),
        completion_criteria_config=TuningJobCompletionCriteriaConfig(target_objective_metric_value=3))
    first.fit()
    assert len(first.analytics().dataframe()) == 1
    first = HyperparameterTuner.attach(first.latest_tuning_job.name)
    second = first.identical_dataset_and_algorithm_tuner()
    second.metric_definitions = metrics  # the SDK does not pass them on
    second.fit(job_name="second")
    assert second.describe()["OverallBestTrainingJob"]["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] >= 3

    listed = HyperparameterTuner.create({"one": estimator()}, {"one": "score"}, {"one": ranges}, {"one": metrics})
    listed.fit(inputs={}, include_cls_metadata={}, job_name="listed")
    assert HyperparameterTuner.attach("listed").best_estimator().latest_training_job.name == "listed-001"

    copy = ["aws", "s3", "cp", "--no-sign-request", "s3://sagemaker-sample-files/rows.csv", "."]
    assert "under [public_buckets]" in subprocess.run(copy, capture_output=True, text=True).stderr
    """
    sdk.launch(shed, sdk.environment(shed.cache, "sdk2"), body)


def test_sdk_3_uploads_its_logs_and_keeps_its_distribution_in_a_tuning(shed):
    body = """
    import boto3
    from sagemaker.core.helper.session_helper import Session
    from sagemaker.core.parameter import ContinuousParameter
    from sagemaker.train import ModelTrainer
    from sagemaker.train.configs import Compute, SourceCode, TensorBoardOutputConfig
    from sagemaker.train.distributed import Torchrun
    from sagemaker.train.tuner import HyperparameterTuner
    def trainer(**settings):
        return ModelTrainer(training_image="plain", source_code=SourceCode(source_dir="code", entry_script="train.py"),
                            compute=Compute(instance_type="ml.m5.xlarge", instance_count=1),
                            hyperparameters=dict(epochs=2, rate=1), sagemaker_session=Session(), **settings)

    trainer().with_tensorboard_output_config(TensorBoardOutputConfig(local_path="/tmp/logs")).train(logs=False)
    listed = boto3.client("s3").list_objects_v2(Bucket=Session().default_bucket())["Contents"]
    assert any(each["Key"].endswith("/tensorboard-output/events.out.tfevents.1") for each in listed)

    HyperparameterTuner(
        model_trainer=trainer(distributed=Torchrun(process_count_per_node=2)), objective_metric_name="score",
        hyperparameter_ranges={"rate": ContinuousParameter(1, 2)}, max_jobs=1, strategy="Hyperband",
        metric_definitions=[{"Name": "score", "Regex": "score=(.*?);"}]).tune(job_name="pair")
    """
    sdk.launch(shed, sdk.environment(shed.cache, "sdk3"), body)
    assert shed.cli("logs", "pair-001").stdout.count("world: 2") == 2
    assert shed.show("pair-001")["TrainingJobStatus"] == "Completed"
