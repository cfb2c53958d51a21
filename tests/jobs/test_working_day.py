"""`rerun`, `compare`, `get` and `metric`, and their Python calls."""

import json
import os

import pytest

import trainshed

from support.shed import reports

REPORTING = """
    report({"argv": sys.argv[1:], "code": "first", "checkpoints": os.listdir(model.with_name("checkpoints"))})
    print("loss=0.25")
    (model.with_name("checkpoints") / "last.pt").write_text("1")
"""
LOSS = ("--metric", r"loss=loss=(\S+)")


def rerun(shed, *args):
    result = shed.cli("rerun", *args)
    return reports(result.stdout)["algo-1"], result.stderr


def test_a_rerun_has_the_jobs_snapshot_and_settings_but_not_its_checkpoints(shed):
    shed.run(REPORTING, "--hp", "rate=0.10", "--hp", "python=3.10", "--checkpoints", "saved", *LOSS)
    shed.script(REPORTING.replace("first", "second"))

    seen, said = rerun(shed, "last", "--hp", "rate=0.1")
    assert seen == {"argv": ["--python", "3.10", "--rate", "0.1"], "code": "first", "checkpoints": []}
    assert "changed since: train.py. To run the source as it is now, add --latest-code" in said
    assert f"add --checkpoints {shed.work}/saved" in said

    seen, said = rerun(shed, "job", "--latest-code", "--checkpoints", "saved", "--name", "again", "--", "--fast")
    assert seen == {
        "argv": ["--python", "3.10", "--rate", "0.10", "--fast"],
        "code": "second",
        "checkpoints": ["last.pt"],
    }
    assert "Changed since job: train.py" in said
    assert shed.show("again")["FinalMetricDataList"][0]["Value"] == 0.25

    (shed.work / "code/train.py").unlink()
    (shed.work / "code").rmdir()
    assert "train.py" in shed.cli("rerun", "job", "--dry-run").stdout
    assert rerun(shed, "job")[0]["code"] == "first"
    assert "does not exist" in shed.refused("rerun", "job", "--latest-code")
    assert "already exists" in shed.refused("rerun", "job", "--name", "again")


def test_compare_shows_every_difference_and_no_secret(shed):
    shed.write("old/rows", "1")
    shed.write("new/rows", "1")
    shed.write("code/.env", "KEY=first-in-a-file")
    same = ("--hp", "epochs=2", *LOSS)
    shed.run(REPORTING, *same, "--hp", "rate=1", "--channel", "train=old", "--env", "HF_TOKEN=first-secret", name="a")
    shed.write("code/.env", "KEY=second-in-a-file")
    other = ("--hp", 'rate="1"', "--channel", "train=new", "--env", "HF_TOKEN=second-secret", "--", "--fast")
    shed.run(REPORTING.replace("0.25", "nan"), *same, *other, name="b")

    printed = shed.cli("compare", "a", "b", "--diff", env={"COLUMNS": "300"}).stdout
    rows = {line.split()[0]: line.split()[1:] for line in printed.split("\n\nFrom")[0].splitlines() if line}
    assert rows == {
        "a": ["b"],
        "loss": ["0.25", "nan"],
        "rate": ["1", '"1"'],
        "args": ["-", '["--fast"]'],
        "channels.train.source": [f"{shed.work}/old", f"{shed.work}/new"],
        "environment.HF_TOKEN": ["****", "****"],
    }
    assert '    -print("loss=0.25")\n    +print("loss=nan")\n' in printed

    as_json = shed.cli("compare", "a", "b", "--json").stdout
    found = json.loads(as_json, parse_constant=pytest.fail)
    assert found["metrics"]["loss"]["values"] == {"a": 0.25, "b": None}
    assert found["hyperparameters"] == {"rate": {"a": 1, "b": "1"}}
    assert list(found["code"]["b"]["files"]) == [".env", "train.py"]
    for secret in ("first-secret", "second-secret", "in-a-file"):
        assert secret not in printed + as_json


def test_get_unpacks_all_results_and_overwrites_nothing(shed):
    body = """
        (model / "weights").write_text("trained")
        (output / "plot.txt").write_text("plot")
        (output / "system").symlink_to("/etc")
        logs = output.with_name("tensorboard")
        logs.mkdir()
        (logs / f"events.out.tfevents.{env['TRAINSHED_ATTEMPT']}").write_text("events")
    """
    shed.run(body)
    shed.cli("resume", "job")
    assert shed.cli("get", "last").stdout.split() == ["job/model", "job/output", "job/tensorboard"]
    folder = shed.work / "job"
    assert sorted(os.listdir(folder)) == ["model", "output", "tensorboard"]
    assert (folder / "model/weights").read_text() == "trained"
    assert os.readlink(folder / "output/system") == "/etc"
    assert sorted(os.listdir(folder / "tensorboard")) == ["events.out.tfevents.1", "events.out.tfevents.2"]

    shed.write("mine/output/notes", "mine")
    assert "mine/output. Nothing was overwritten" in shed.refused("get", "job", "mine")
    assert os.listdir(shed.work / "mine") == ["output"]

    archive = shed.home / "jobs/job/output/output.tar.gz"
    archive.write_bytes(archive.read_bytes()[:60])
    assert "Cannot unpack" in shed.cli("get", "job", "torn", expect=1).stderr
    assert os.listdir(shed.work / "torn") == []

    shed.run("", name="empty")
    assert "has saved no model" in shed.refused("get", "empty")


def test_a_pattern_that_never_matched_is_reported_and_can_be_mended_from_the_log(shed):
    body = "print('loss: 2\\naccuracy=1'); print('loss:', env['TRAINSHED_ATTEMPT'], end='')"
    said = shed.run(body, *LOSS, "--metric", r"accuracy=accuracy=(\S+)").stderr
    assert 'No line of the log gave a value for "loss". To try another pattern on the log: trainshed metric job' in said
    shed.cli("resume", "job")
    before = shed.show()
    assert "gives a value for lost" in shed.refused("metric", "job", r"loss=loss: (\S+)", r"lost=lost: (\S+)")
    assert "needs parentheses" in shed.refused("metric", "job", "loss=loss")
    assert shed.show() == before

    for _ in range(2):
        assert "4 values, the last 2" in shed.cli("metric", "job", r"loss=loss: (\S+)").stdout
    rows = [line.split(",") for line in shed.cli("show", "job", "--metrics").stdout.splitlines()[1:]]
    losses = [(value, attempt) for name, value, *_, attempt in rows if name == "loss"]
    assert losses == [("2.0", "1"), ("1.0", "1"), ("2.0", "2"), ("2.0", "2")]
    assert len(rows) == 6


def test_each_command_has_its_python_call(here):
    first = trainshed.submit(here.script(f"{REPORTING}\n    (model / 'weights').touch()"), hyperparameters={"rate": 1})
    second = first.check().rerun(hyperparameters={"rate": 2}).check()
    second.add_metrics({"loss": r"loss=(\S+)"})
    found = trainshed.compare(first, "last").as_dict()
    assert found["hyperparameters"] == {"rate": {first.name: 1, second.name: 2}}
    assert found["metrics"]["loss"]["values"] == {first.name: None, second.name: 0.25}
    assert (second.get("results") / "model/weights").exists()
    assert second.shell("sh", "-c", "exit $SM_HP_RATE") == 2
