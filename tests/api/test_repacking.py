"""The training job by which a pipeline puts a model's code into its archive."""

import json
import sys

import pytest

from support import api, model_registry

# It does what the SDKs' script does.
REPACK = """
set -eu
python -c 'import importlib.util; assert not importlib.util.find_spec("sklearn")'
tar -xzf /opt/ml/input/data/training/"$(basename "$SM_HP_MODEL_ARCHIVE")" -C /opt/ml/model
cp -r /opt/ml/code /opt/ml/model/code
"""
HANDLERS = """
import pathlib
import click  # which only the job that trained the model has
def model_fn(folder): return int(pathlib.Path(folder, "factor").read_text())
def predict_fn(rows, factor): return rows * factor
"""


def repack(server, trained):
    """Repack an archive as a pipeline does, in the job "repack", and return the new archive's URI."""
    if not server.shed.has_opt_ml:
        pytest.skip("the script names /opt/ml")
    code = server.put("code.tar.gz", api.archive({"_repack_script_launcher.sh": REPACK, "serve.py": HANDLERS}))
    request = server.request(
        name="repack",
        AlgorithmSpecification={"TrainingImage": "1.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1"},
        InputDataConfig=[api.channel("training", trained)],
    )
    request["HyperParameters"] = {
        "inference_script": '"serve.py"',
        "model_archive": trained,
        "sagemaker_program": '"_repack_script_launcher.sh"',
        "sagemaker_submit_directory": json.dumps(code),
    }
    server.sagemaker.create_training_job(**request)
    return server.wait("repack")["ModelArtifacts"]["S3ModelArtifacts"]


def test_a_repacked_model_is_served_in_the_environment_that_trained_it(shed, server):
    trained = server.train("(model / 'factor').write_text('3')")["ModelArtifacts"]["S3ModelArtifacts"]
    repacked = repack(server, trained)

    def predictions(model):
        files = ("--input", shed.write("rows.csv", "1\n2\n"), "--output", "out")
        shed.cli("exec", "--", sys.executable, "-m", "trainshed", "predict", model, *files)
        return list(map(float, (shed.work / "out").read_text().split()))

    assert predictions("repack") == [3, 6]
    container = {"Image": "plain", "ModelDataUrl": repacked}
    server.sagemaker.create_model(ModelName="tripler", ExecutionRoleArn=api.ROLE, PrimaryContainer=container)
    for job in ("repack", "job"):
        assert "kept for the model tripler" in shed.cli("rm", job).stdout
    assert predictions(repacked) == [3, 6]


def test_a_repacked_version_leads_to_the_job_that_trained_it(shed, server):
    repacked = repack(server, model_registry.train(server, "first")["ModelDataUrl"])
    server.sagemaker.create_model_package_group(ModelPackageGroupName="words")
    model_registry.register(server, "words", {"Image": "plain", "ModelDataUrl": repacked})
    trainings = json.loads(shed.cli("models", "words/1", "--json").stdout)["trainings"]
    assert trainings == [{"job": "first", "is_removed": False, "metrics": {"train:loss": 0.25}}]
