"""A hyperparameter's numbers reach the script as they were written."""

import json

from hypothesis import given
from hypothesis import strategies as st

import trainshed
from trainshed.cli.spec_flags import as_settings
from trainshed.contracts import training
from trainshed.core import sagemaker, wire
from trainshed.core.spec_parser import parse_spec

from support.shed import reports

DUMP = "report([sys.argv[1:], json.loads(env['SM_HPS']), env['SM_HP_VERSION']]); print('loss=1')"
TUNING = """
entry_point = "train.py"
name = "search"
metrics = {loss = 'loss=(\\S+)'}
hyperparameters = {rate = 1e-3}
[tuning]
objective = "loss"
goal = "minimize"
strategy = "grid"
ranges = {version = %s}
"""


def test_numbers_reach_argv_as_typed_also_after_resume(shed):
    typed = ["commit=1234e56", "sizes=[1.50, 2]", "version=3.10", "zip=007"]
    argv = ["--commit", "1234e56", "--sizes", "[1.50, 2]", "--version", "3.10", "--zip", "007"]
    expected = [argv, {"commit": 1234e56, "sizes": [1.5, 2], "version": 3.1, "zip": "007"}, "3.10"]
    assert shed.report(DUMP, *(f"--hp={pair}" for pair in typed)) == expected
    assert reports(shed.cli("resume", "job").stdout)["algo-1"] == expected
    assert "version = 3.10\n" in shed.cli("show", "job").stdout


def test_a_job_file_and_its_ranges_keep_their_spellings(shed):
    shed.script(DUMP)
    assert "version=3.10" in shed.cli("tune", shed.write("code/job.toml", TUNING % "[3.10]")).stdout
    [trial] = json.loads(shed.cli("list", "--json").stdout)
    argv, *_ = reports(shed.cli("logs", trial["TrainingJobName"]).stdout)["algo-1"]
    assert argv == ["--rate", "1e-3", "--version", "3.10"]
    twins = shed.write("code/job.toml", TUNING % "[3.1, 3.10]")
    assert "3.1 and 3.10 are one number" in shed.cli("tune", twins, expect=2).stderr


@given(st.text("0123456789.eE+-", min_size=1, max_size=8) | st.sampled_from(["NaN", "-Infinity", "-0", "1e999"]))
def test_whatever_looks_like_a_number_is_stored_as_typed(text):
    spec = parse_spec({"entry_point": "train.py", **as_settings({"hyperparameters": [f"value={text}"]})})
    stored = wire.decode(wire.encode(spec), trainshed.JobSpec)
    view = training.as_written({"hyperparameters": stored.hyperparameters}, stored)
    assert training.user_args(view["hyperparameters"]) == ["--value", text]
    assert json.dumps(view["hyperparameters"]) == json.dumps({"value": sagemaker.parse_hyperparameter(text)})
