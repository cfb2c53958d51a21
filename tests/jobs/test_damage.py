"""A damaged row, a torn line or an odd name harms one job at most."""

import io
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
from click.testing import CliRunner

import trainshed
from trainshed.cli.app import app
from trainshed.profiler import series
from trainshed.store.database import open_store
from trainshed.supervisor.runs.removal import remove

from support.browser import serving_ui
from support.shed import REPOSITORY

METRIC = ("--metric", r"loss=loss=(\S+)")
COLUMNS = {
    "jobs": ("kind", "name", "spec", "resolution", "phase", "created_at", "ended_at", "facts"),
    "transitions": ("at", "phase", "message"),
    "metrics": ("value", "at", "host", "rank", "attempt"),
}
NUMBERS = ("created_at", "ended_at", "at")
JSON = ("spec", "resolution", "facts")


def damages():
    """Each as a table, a column and the SQL for its new value."""
    for table, columns in COLUMNS.items():
        for column in columns:
            values = ["x'ff00'"]
            if column not in ("message", "host"):
                values += ["CAST(x'ff' AS TEXT)", "'..'"]
            if column in NUMBERS:
                values.append("1e300")
            if column in JSON:
                values += ["'[]'", f"substr({column}, 1, 20)"]
            yield from ((table, column, value) for value in values)


def execute(shed, script):
    with closing(sqlite3.connect(shed.home / "jobs.db")) as connection:
        connection.executescript(script)


def command(*args):
    """Run a command in this process, which is quick enough to try every column."""
    result = CliRunner().invoke(app, args, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def add_twin(shed):
    """Copy job 1 as job 2, named bad."""
    shutil.copytree(shed.home / "jobs/job", shed.home / "jobs/bad", dirs_exist_ok=True)
    execute(
        shed,
        """
        INSERT INTO jobs (id, name, spec, resolution, phase, created_at, ended_at, facts)
            SELECT 2, 'bad', spec, resolution, phase, created_at, ended_at, facts FROM jobs;
        INSERT INTO transitions SELECT 2, at, phase, message FROM transitions;
        INSERT INTO metrics SELECT 2, name, value, at, host, rank, attempt FROM metrics;
        """,
    )


@pytest.mark.cold  # its job must have the id 1
def test_whatever_is_damaged_the_commands_and_the_page_go_on_and_name_the_job(here, monkeypatch):
    here.run("print('loss=2'); print('loss=1')", *METRIC)
    monkeypatch.setenv("TRAINSHED_CACHE", str(here.root / "empty-cache"))  # gc would measure the shared one
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    with serving_ui(here) as (address, token):
        browser.open(f"{address}/?token={token}").close()

        def page(path):
            with browser.open(address + path) as response:
                return response.read().decode()

        for table, column, value in damages():
            add_twin(here)
            execute(here, f"UPDATE {table} SET {column} = {value} WHERE rowid = (SELECT max(rowid) FROM {table})")
            name = "damaged-2" if column == "name" else "bad"
            said = f"Job {name} is damaged"
            overviews = [command("list").output, command("gc").output, page("/")]
            assert all((said in text) == (table == "jobs") for text in overviews), (table, column, value)
            assert said in command("show", name).stderr
            assert said in json.loads(command("show", name, "--json").stdout)["Trainshed"]["Damage"]
            assert said in page(f"/jobs/{name}")
            for path in (f"/compare?job=job&job={name}", f"/data/metrics?job=job&job={name}", f"/jobs/{name}/profile"):
                assert "job" in page(path)
            if column != "name":
                assert "loss=1" in command("logs", name).stdout
            bad, good = trainshed.list_jobs(status="Completed")
            assert (said in bad.damage, good.damage, good.final_metrics) == (True, None, {"loss": 1})
            command("rm", name)
            assert [job.name for job in trainshed.list_jobs()] == ["job"]
            assert (here.home / "jobs/job/output/model.tar.gz").exists()


@pytest.mark.cold  # its job must have the id 1
def test_a_run_of_an_unknown_kind_never_costs_the_job_of_its_name_anything(shed):
    shed.run("(model / 'm').write_text('1')")
    add_twin(shed)
    execute(shed, "UPDATE jobs SET kind = '?', name = 'job', phase = 'Training' WHERE id = 2")
    assert [job["TrainingJobStatus"] for job in json.loads(shed.cli("list", "--json").stdout)] == [
        "InProgress",
        "Completed",
    ]
    assert shed.model() == {"m": "1"}
    with open_store(shed.home) as store:
        unknown = store.runs.with_id(2)
    remove(unknown, shed.home, force=True)
    assert (len(json.loads(shed.cli("list", "--json").stdout)), shed.model()) == (1, {"m": "1"})


@pytest.mark.cold  # its job must have the id 1
def test_the_sagemaker_api_lists_and_describes_beside_a_damaged_job(shed, server):
    shed.run("")
    add_twin(shed)
    execute(shed, "UPDATE jobs SET spec = '{', facts = '{', phase = '?', created_at = '?' WHERE id = 2")
    listed = server.sagemaker.list_training_jobs()["TrainingJobSummaries"]
    assert sorted(job["TrainingJobName"] for job in listed) == ["bad", "job"]
    assert server.sagemaker.describe_training_job(TrainingJobName="bad")["TrainingJobStatus"] == "Completed"


def test_a_job_that_is_damaged_while_it_runs_is_stopped_with_its_model_and_mended_by_its_supervisor(shed):
    shed.start("(model / 'm').write_text('1'); print('up'); time.sleep(600)")
    execute(shed, "UPDATE jobs SET facts = '{', phase = '?', stop_request = '?', interrupt_grace = '?'")
    assert "Still running" in shed.cli("rm", "job", expect=2).stderr
    shed.cli("stop", "job")
    assert shed.model() == {"m": "1"}
    assert shed.show()["Trainshed"]["Damage"] is None
    execute(shed, "UPDATE jobs SET facts = '{'")
    assert "Job job is damaged" in shed.cli("resume", "job", expect=2).stderr


@pytest.mark.parametrize("torn", [b'{"type":"Output","at":1,"te', b"\0\xff" * 9], ids=["cut", "noise"])
def test_a_torn_last_line_costs_no_line_of_the_next_attempt(shed, torn):
    shed.run("print('attempt', env['TRAINSHED_ATTEMPT'])")
    with (shed.home / "jobs/job/log.jsonl").open("ab") as log:
        log.write(torn)
    assert "The log of job is damaged" in shed.cli("logs", "job").stdout
    assert "] attempt 2" in shed.cli("resume", "job").stdout
    first, second = (shed.cli("logs", "job", "--attempt", number).stdout for number in "12")
    assert ("] attempt 1" in first, "damaged" in first) == (True, True)
    assert ("] attempt 2" in second, "damaged" in second) == (True, False)


def test_a_torn_profile_takes_further_samples(tmp_path):
    (tmp_path / "profile").write_bytes(b'{"at":1,"ho')
    sample = series.read(REPOSITORY / "tests/formats/profile-1/profile.jsonl")[0]
    series.append(tmp_path / "profile", sample, hosts=1)
    assert series.read(tmp_path / "profile") == [sample]


def test_a_name_that_is_not_utf_8_can_be_printed_from_python(here, monkeypatch):
    here.run("os.mkfifo(os.fsencode(model) + b'/caf\\xe9'); raise OSError(os.listdir(model)[0])", expect=1)
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(printed := io.BytesIO(), "utf-8"))
    job = trainshed.get_job("job").follow()
    assert b"cannot be kept: caf\\udce9" in printed.getvalue()
    assert b"caf" in job._repr_html_().encode()
