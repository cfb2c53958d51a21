"""What has been released keeps working. `formats` is only ever added to."""

import inspect
import shutil
import sqlite3
from contextlib import closing

import click

import trainshed
from trainshed.cli.app import app
from trainshed.operations.settings import S3Settings, Settings
from trainshed.tuning.search import Range, Search

from support import api
from support.shed import REPOSITORY

FORMATS = REPOSITORY / "tests/formats"


def public_names():
    for name, command in app.commands.items():
        yield f"trainshed {name}"
        options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
        yield from (f"trainshed {name} {flag}" for option in options for flag in option.opts + option.secondary_opts)
    for table in (trainshed.JobSpec, trainshed.Channel, Search, Range, Settings, S3Settings):
        yield from (f"key {table.__name__}.{key}" for key in table.__struct_fields__)
    members = {name: getattr(trainshed, name) for name in trainshed.__all__}
    for kind in (trainshed.Job, trainshed.Failure, trainshed.Status):
        members |= {f"{kind.__name__}.{name}": value for name, value in vars(kind).items() if name[0] != "_"}
    for name, value in members.items():
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from (f"python {name}({parameter})" for parameter in inspect.signature(value).parameters)


def test_the_commands_keys_and_python_names_are_those_that_are_listed():
    listed, present = set((FORMATS / "interface.txt").read_text().splitlines()), set(public_names())
    assert listed - present == set(), "these have been released, and must stay"
    assert present - listed == set(), "add these to interface.txt"


def test_a_job_file_with_every_key_means_what_it_did():
    spec = trainshed.load_spec(FORMATS / "job-1.toml")
    assert (spec.framework, spec.python, spec.hosts, spec.profile_steps) == ("tensorflow==2.15", "3.10", 2, [5, 7])
    assert spec.hyperparameters == {"epochs": 2, "rate": 1e-3, "layers": [8, 4], "optimizer": {"name": "sgd"}}
    assert (spec.output, spec.channels["test"].source) == (str(FORMATS / "out"), str(FORMATS / "data/test"))
    assert spec.channels["train"] == trainshed.Channel(
        "s3://bucket/train.jsonl", "Pipe", True, "Gzip", "RecordIO", 7, "text/csv", "AugmentedManifestFile", ["label"]
    )


def test_a_home_of_the_server_in_format_1_opens_whole(shed):
    shutil.copytree(FORMATS / "server-1", shed.home)
    with closing(sqlite3.connect(shed.home / "s3/index.db")) as connection:
        connection.executescript((shed.home / "s3/index.sql").read_text())
    with api.Server(shed) as server:
        kept = server.s3.get_object(Bucket="bucket", Key="a/é")
        assert (kept["Body"].read(), kept["Metadata"]) == (b"kept\n", {"by": "me"})
        assert server.sagemaker.describe_model(ModelName="kept")["PrimaryContainer"]["Image"] == "plain"
        tuning = server.sagemaker.describe_hyper_parameter_tuning_job(HyperParameterTuningJobName="kept")
        assert tuning["BestTrainingJob"]["TunedHyperParameters"] == {"depth": "2"}
