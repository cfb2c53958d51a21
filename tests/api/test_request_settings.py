"""Settings of requests that have a stand-in here, or no effect."""

import pytest
from botocore.exceptions import ClientError

FILE_SYSTEM = {"FileSystemId": "fs-01234567", "FileSystemType": "EFS", "DirectoryPath": "/../rows"}


def on_file_system(mode):
    source = {"FileSystemDataSource": FILE_SYSTEM | {"FileSystemAccessMode": mode}}
    return [{"ChannelName": "train", "DataSource": source}]


def test_a_file_system_is_a_named_folder_and_what_has_no_effect_is_in_the_log(server):
    shed = server.shed
    for mode, words in {"ro": r"under \[file_systems\]", "rw": "is not kept"}.items():
        with pytest.raises(ClientError, match=words):
            server.sagemaker.create_training_job(**server.request(InputDataConfig=on_file_system(mode)))
    shed.write("efs/rows/first.csv")
    with (shed.home / "settings.toml").open("a") as settings:
        settings.write(f'[file_systems]\nfs-01234567 = "{shed.work}/efs"\n')
    server.train(
        "print(os.listdir(env['SM_CHANNEL_TRAIN']), env['SM_CURRENT_INSTANCE_TYPE'], env['SM_HOSTS'])",
        InputDataConfig=on_file_system("ro"),
        ResourceConfig={"InstancePreferences": [{"InstanceType": "ml.c5.xlarge", "InstanceCount": 2}]},
        HyperParameters={"sagemaker_training_compiler_enabled": "true"},
        DebugRuleConfigurations=[{"RuleConfigurationName": "Overfit", "RuleEvaluatorImage": "rules"}],
    )
    log = shed.cli("logs", "job").stdout
    assert """['first.csv'] ml.c5.xlarge ["algo-1","algo-2"]""" in log
    assert "Training Compiler is not applied" in log
    assert "take no action: Overfit" in log
    shed.cli("rm", "job")


def test_tensorflows_legacy_mode_is_refused_since_its_script_would_complete_without_training(server):
    request = server.request(
        AlgorithmSpecification={"TrainingImage": "1.dkr.ecr.us-east-1.amazonaws.com/sagemaker-tensorflow:1.12-cpu-py2"},
        HyperParameters={"training_steps": "null"},
    )
    with pytest.raises(ClientError, match=r"legacy mode.*Use script mode"):
        server.sagemaker.create_training_job(**request)
