"""Job files, flags and Python all give one spec, and bad ones are refused by name."""

import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainshed
from trainshed import Channel, InputError, JobSpec
from trainshed.core import wire
from trainshed.core.spec_parser import parse_spec

JOB = """\
entry_point = "train.py"
python = 3.10
args = ["--fold", 3]
[hyperparameters]
city = "Zürich"
since = 2024-01-02
[environment]
LEVEL = 2
[channels]
test = "mes données/test"
[channels.train]
source = "data"
mode = "pipe"
"""


@pytest.mark.parametrize(
    "saved",
    [
        JOB.encode(),
        codecs.BOM_UTF8 + JOB.replace("\n", "\r\n").encode(),
        JOB.replace("\n", "\r").encode(),
        JOB.encode("utf-16"),
        JOB.encode("cp1252"),
    ],
    ids=["clean", "BOM and CRLF", "CR", "UTF-16", "Windows-1252"],
)
def test_a_job_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "job.toml").write_bytes(saved)
    assert trainshed.load_spec(tmp_path) == JobSpec(
        "train.py",
        source_dir=str(tmp_path),
        python="3.10",
        args=["--fold", "3"],
        hyperparameters={"city": "Zürich", "since": "2024-01-02"},
        environment={"LEVEL": "2"},
        channels={"test": Channel(f"{tmp_path}/mes données/test"), "train": Channel(f"{tmp_path}/data", "Pipe")},
    )


def test_flags_toml_json_and_python_agree(here):
    here.write("train.py")
    here.write("data/a")
    values = {"entry_point": "train.py", "hosts": 2, "hyperparameters": {"lr": 0.1}, "channels": {"train": "data"}}
    here.write("job.json", json.dumps(values))
    here.write("job.toml", 'entry_point = "train.py"\nhosts = 2\nhyperparameters.lr = 0.1\nchannels.train = "data"')
    flags = ("--hosts", "2", "--hp", "lr=0.1", "--channel", "train=data")
    for arguments in (["job.toml"], ["job.json"], ["."], ["train.py", *flags]):
        here.cli("run", *arguments)
    trainshed.submit(**values).check()
    trainshed.submit(JobSpec(**{**values, "channels": {"train": Path("data")}})).check()
    first, *others = (job.spec for job in trainshed.list_jobs())
    assert others == [first] * 5


def test_settings_override_the_file_and_start_at_the_working_folder(here):
    here.write("project/job.toml", JOB + '[metrics]\na = "(1)"')
    spec = trainshed.load_spec("project", hyperparameters={"city": "Bern"}, channels={"train": "other"}, hosts=3)
    assert spec.hyperparameters == {"city": "Bern", "since": "2024-01-02"}
    assert spec.channels["train"] == Channel(str(here.work / "other"), "Pipe")
    assert spec.channels["test"].source == str(here.work / "project/mes données/test")
    assert spec.hosts == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"hyperparamters": {}}, 'Unknown key "hyperparamters". Did you mean "hyperparameters"?'),
        ({"instance_count": 2}, 'Did you mean "hosts"?'),
        (
            {"channels": {"a": {"source": "x", "shard": True}}},
            'Unknown key "channels.a.shard". Did you mean "sharded"?',
        ),
        ({"channels": {"a": {"mode": "File"}}}, 'The key "channels.a.source" is required'),
        ({"channels": {"a": {"source": "x", "mode": "Pip"}}}, 'not "Pip". Did you mean "Pipe"?'),
        ({"channels": {"a/b": "x"}}, '"a/b" cannot name a channel'),
        ({"channels": {"..": "x"}}, '".." cannot name a channel'),
        ({"channels": {"a": "x", "A": "y"}}, "would share SM_CHANNEL_A"),
        ({"entry_point": None}, 'The key "entry_point" is required'),
        ({"hosts": "2"}, 'hosts must be a whole number, not "2"'),
        ({"hosts": True}, "hosts must be a whole number, not true"),
        ({"hosts": 0}, "hosts must be from 1 to 250, not 0"),
        ({"max_run": -1}, "max_run must be a positive number"),
        ({"requirements": "tqdm"}, "requirements must be a list"),
        ({"framework": "tensorflw"}, 'Did you mean "tensorflow"?'),
        ({"framework": "pytorch==new"}, '"new" is not a version'),
        ({"name": "../x"}, "cannot name a job"),
        ({"metrics": {"loss": "loss="}}, "metrics.loss needs parentheses"),
        ({"metrics": {"loss": "(["}}, "metrics.loss is not a regular expression"),
        ({"hyperparameters": {"f": print}}, "hyperparameters.f cannot be passed"),
        ({"hyperparameters": {"t": "a\0"}}, "hyperparameters.t holds a NUL"),
        ({"environment": {"A=B": "1"}}, "cannot be a name in environment"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, message):
    with pytest.raises(InputError) as refusal:
        parse_spec({"entry_point": "train.py", **values})
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("job.toml", 'entry_point = "a.py"\n[metrics]\nloss = "loss=(\\S+)"', "'single quotes'"),
        ("job.toml", "entry_point = \u201ca.py\u201d", "straight quotes"),
        ("job.toml", "", '"entry_point" is required'),
        ("job.json", '{"hosts": 1, "hosts": 2}', 'the key "hosts" is given twice'),
        ("job.json", "[]", "must hold one object"),
        ("job.json", '{\n"entry_point": "a.py",\n}', "line"),
    ],
)
def test_a_broken_job_file_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        trainshed.load_spec(tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian.py"], 'trian.py. Did you mean "train.py"?'),
        (["data"], "holds no job.toml"),
        (["train.py", "--channel", "train=dta"], 'The source of channel "train" does not exist'),
        (["train.py", "--channel", "data"], "Write: --channel train=data"),
        (["train.py", "--source-dir", "data"], "lies outside the code folder"),
        (["train.py", "--python", "3.99"], "Python 3.99 is not installed"),
        (["train.py", "--python", "2.7"], "jobs need 3.7 or newer"),
        (["train.py", "--python", "./data/a"], "There is no Python at"),
        (["train.py", "--with", "no-such-package"], "no-such-package"),
        (["train.py", "--with", "./absent.whl"], "absent.whl"),
        (["train.py", "--gpus", "1"], "this machine shows 0"),
        (["train.py", "--output", "train.py/out"], "is not a writable folder"),
        (["train.py", "--engine", "ray", "--in-place"], 'in_place needs engine = "local"'),
        (["train.py", "--engine", "ray", "--network", "private"], 'needs engine = "local"'),
        (["train.py", "--engine", "ray", "--address", "local"], "not the address of a Ray cluster"),
        (["train.py", "--engine", "ray", "--address", "http://127.0.0.1:8265"], "not the address of a Ray cluster"),
        (["train.py", "--hosts", "2", "--min-hosts", "3"], "min_hosts must be from 1 to hosts"),
        (["train.py", "--cpus", "0"], "cpus must be 1 or more"),
        (["train.py", "--hp", "big=" + "x" * 100_000, "--hp", "bigger=" + "x" * 100_000], "as a file in a channel"),
        (["train.py", "--", "{rnak}"], 'Did you mean "{rank}"?'),
        (["train.py", "extra"], 'go after "--"'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_the_command_refuses_with_one_message_and_leaves_nothing(shed, arguments, message):
    shed.write("train.py")
    shed.write("data/a")
    assert message in shed.refused("run", *arguments)


def test_a_name_can_be_used_once_even_by_two_at_a_time(shed):
    script = shed.script("")
    racers = [shed.popen("run", script, "--name", "twin") for _ in range(4)]
    errors = [racer.communicate()[1] for racer in racers]
    assert sorted(racer.returncode for racer in racers) == [0, 2, 2, 2], errors
    assert "already exists" in shed.refused("run", script, "--name", "TWIN")


loose = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["source", "mode", "a"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(JobSpec.__struct_fields__), loose, max_size=2))
def test_any_values_are_either_refused_or_survive_the_store(values):
    try:
        spec = parse_spec({"entry_point": "train.py", **values})
    except InputError:
        return
    assert wire.decode(wire.encode(spec), JobSpec) == spec
