"""The job store, and the commands that read it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from trainshed.core.sagemaker import Kind
from trainshed.store.database import open_store
from trainshed.store.migration import migrate
from trainshed.store.schema import MIGRATIONS

from support.shed import REPOSITORY, archived


def test_show_has_the_shape_of_describe_training_job(shed):
    shed.write("data/a")
    shed.run("print('loss=0.5')", "--channel", "train=data", "--hp", "optimizer=adam", "--metric", r"loss==(\S+)")
    job = shed.show()
    assert (job["TrainingJobName"], job["TrainingJobStatus"], job["SecondaryStatus"]) == (
        "job",
        "Completed",
        "Completed",
    )
    phases = [transition["Status"] for transition in job["SecondaryStatusTransitions"]]
    assert phases == ["Starting", "Downloading", "Training", "Uploading", "Completed"]
    assert job["FinalMetricDataList"][0].keys() == {"MetricName", "Value", "Timestamp"}
    assert job["HyperParameters"]["optimizer"] == '"adam"'
    assert job["InputDataConfig"][0]["DataSource"]["S3DataSource"]["S3Uri"] == str(shed.work / "data")
    assert archived(job["ModelArtifacts"]["S3ModelArtifacts"]) == {}
    assert "optimizer = 'adam'" in shed.cli("show", "job").stdout


def test_list_wait_and_rm(shed):
    shed.run("", name="first")
    shed.run("sys.exit(1)", name="second", expect=1)
    shed.start("print('up'); time.sleep(600)", name="third")
    rows = [line.split()[:2] for line in shed.cli("list").stdout.splitlines()[1:]]
    assert rows == [["third", "Training"], ["second", "Failed"], ["first", "Completed"]]
    assert len(json.loads(shed.cli("list", "--status", "failed", "--json").stdout)) == 1
    shed.cli("wait", "second", expect=1)
    shed.cli("wait", "third", "--timeout", "0.1", expect=124)
    assert 'Did you mean "second"?' in shed.refused("show", "secnod")
    assert "Still running: third" in shed.refused("rm", "first", "third")
    shed.cli("rm", "--force", "first", "second", "third")
    assert shed.cli("list", "--json").stdout == "[]\n"
    assert not list(shed.home.glob("jobs/*"))


@pytest.mark.cold  # no other job may make its home
def test_a_dry_run_prints_each_host_and_records_nothing(shed):
    printed = shed.run("", "--dry-run", "--hosts", "2", "--hp", "title=a b", "--", "--rank", "{rank}").stdout
    assert "python -- train.py --title 'a b' --rank 1" in printed
    assert "SM_CURRENT_HOST=algo-2" in printed
    assert not shed.home.exists()


def test_a_home_in_format_1_opens_whole(shed):
    """The dump is of a real home, and stands for what users have stored. It is never regenerated."""
    folder = shed.home / "jobs/kept"
    folder.mkdir(parents=True)
    (folder / "log.jsonl").write_bytes((REPOSITORY / "tests/formats/1/log.jsonl").read_bytes())
    with closing(sqlite3.connect(shed.home / "jobs.db")) as connection:
        connection.executescript((REPOSITORY / "tests/formats/1/jobs.sql").read_text())
    job = shed.show("kept")
    assert job["FailureReason"].startswith("algo-1 rank 0 exited with code 1: ValueError: on purpose")
    assert job["FinalMetricDataList"][0]["Value"] == 0.25
    assert job["Trainshed"]["Spec"]["hyperparameters"] == {"epochs": 2}
    assert "[algo-1:0] loss=0.25" in shed.cli("logs", "kept").stdout
    shed.run("", name="new")


def test_a_home_in_format_2_opens_whole(shed):
    shed.home.mkdir()
    with closing(sqlite3.connect(shed.home / "jobs.db")) as connection:
        connection.executescript((REPOSITORY / "tests/formats/2/jobs.sql").read_text())
    shed.write("../home/jobs/kept/log.jsonl", (REPOSITORY / "tests/formats/2/log.jsonl").read_bytes())
    (first,) = shed.show("kept")["Trainshed"]["PastAttempts"]
    assert "ValueError: on purpose" in first["FailureReason"]
    assert [row[-2:] for row in shed.cli("show", "kept", "--metrics").stdout.split()[1:]] == [",1", ",2"]
    assert "[algo-1:0] loss=0.5" in shed.cli("logs", "kept", "--attempt", "2").stdout


def test_a_migration_keeps_the_rows_and_happens_whole_or_not_at_all(tmp_path):
    path = tmp_path / "jobs.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        migrate(connection, path, MIGRATIONS)
        connection.execute("INSERT INTO jobs (name, spec, resolution, phase, created_at) VALUES ('a', '', '', '', 0)")
        step = "ALTER TABLE jobs ADD COLUMN extra DEFAULT 7"
        with pytest.raises(sqlite3.OperationalError):
            migrate(connection, path, [*MIGRATIONS, step, "nonsense"])
        migrate(connection, path, [*MIGRATIONS, step])
        assert connection.execute("SELECT name, extra FROM jobs").fetchall() == [("a", 7)]


def test_a_migration_keeps_the_metrics_where_sqlite_enforces_foreign_keys_by_default(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db", isolation_level=None)) as connection:
        connection.executescript((REPOSITORY / "tests/formats/2/jobs.sql").read_text())
        connection.execute("PRAGMA foreign_keys = ON")
        migrate(connection, tmp_path / "jobs.db", MIGRATIONS)
        assert connection.execute("SELECT count(*) FROM metrics").fetchone() == (2,)


def test_a_newer_or_damaged_store_is_explained_and_left_alone(shed):
    shed.cli("list")
    with closing(sqlite3.connect(shed.home / "jobs.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "Upgrade Trainshed" in shed.cli("list", expect=1).stderr
    (shed.home / "jobs.db").write_text("not a database" * 100)
    assert "Cannot use the job store" in shed.cli("list", expect=1).stderr
    assert (shed.home / "jobs.db").read_text().startswith("not a database")


def test_what_format_2_left_damaged_or_unfinished_is_taken_in_and_named(shed):
    shutil.copytree(REPOSITORY / "tests/formats/server-1", shed.home)
    damage = {"Kept": {}, "plan": {"plan.json": '{"cu'}, "state": {"state.json": "["}, "killed": {"state.json": "{}"}}
    for name, files in damage.items():
        shutil.copytree(shed.home / "tunings/kept", shed.home / "tunings" / name)
        for file, text in files.items():
            (shed.home / "tunings" / name / file).write_text(text)
    (shed.home / "tunings/.DS_Store").touch()
    (shed.home / "server/models/latin.json").write_bytes(b'"\xe9"')
    endpoint = {"EndpointStatus": "Updating", "EndpointConfigName": "gone"}
    shed.write("../home/server/endpoints/point.json", json.dumps(endpoint))

    for name in ("kept", "Kept"):
        assert f"Completed: {name}\n" in shed.cli("tune", "--attach", name).stdout
    assert "cannot read its plan" in shed.cli("tune", "--attach", "plan", expect=1).stderr
    assert "state.json is damaged" in shed.cli("tune", "--attach", "state", expect=1).stdout
    assert "ended without a verdict" in shed.cli("tune", "--attach", "killed", expect=1).stdout
    with open_store(shed.home) as store:
        assert {model.name for model in store.resources.of_kind(Kind.MODEL)} == {"kept", "latin"}
        assert "update was cut off" in store.resources.find(Kind.ENDPOINT, "point").document
    left = {str(path.relative_to(shed.home)) for path in shed.home.rglob("*.json")}
    assert left == {"tunings/plan/plan.json", "tunings/state/state.json", "server/models/latin.json"}
