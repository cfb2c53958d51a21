"""`trainshed list`. The runs here are only rows, and nothing is started."""

import json
import math
import re
import sqlite3
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

import trainshed
from trainshed.cli.app import app
from trainshed.core.plan import EntryKind, EnvironmentRequest, Resolution
from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec
from trainshed.core.status import Phase
from trainshed.store.database import open_store
from trainshed.store.records import Facts, MetricPoint
from trainshed.store.runs import NewRun
from trainshed.tuning.search import Search
from trainshed.tuning.state import Plan
from trainshed.tuning.trials import Trial

LONG_NAME = "sagemaker-scikit-learn-with-a-long-name-2026-01-31-09-30-00-123"
RESOLUTION = Resolution(EntryKind.SCRIPT, EnvironmentRequest("python", inherit=False), 0)


def add_job(store, name, metrics, phase=Phase.COMPLETED, parent=None):
    spec = JobSpec("train.py", metrics=dict.fromkeys(metrics, "(.*)"))
    job = store.runs.add(NewRun(Kind.TRAINING, name, spec, RESOLUTION, parent=parent))
    store.metrics.add(job, [MetricPoint(metric, value, time.time(), "algo-1", 0) for metric, value in metrics.items()])
    store.runs.end(job, phase, Facts())


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """A home with three jobs, and a tuning of three trials, of which the second is the best."""
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "200")
    with open_store(tmp_path) as store:
        add_job(store, "base", {"loss": 0.3, "validation:accuracy": 0.875, "red\x1b[31m": 1})
        plan = Plan(JobSpec("train.py"), Search("loss", "minimize", {"depth": [1, 2, 3]}, "grid"))
        tuning = store.runs.add(NewRun(Kind.TUNING, "search", plan))
        for index, (metrics, phase) in enumerate(
            [({"loss": 0.5}, "Completed"), ({"loss": 0.2}, "Completed"), ({}, "Stopped")]
        ):
            name = f"search-00{index + 1}"
            add_job(store, name, metrics, Phase(phase), tuning)
            store.runs.set_step(tuning, index, Trial(name, {"depth": index + 1}, time.time()))
        store.runs.end(tuning, Phase.COMPLETED, Facts())
        add_job(store, "diverged", {"loss": math.nan})
        add_job(store, LONG_NAME, {"loss": 0.1})


def listed(*flags, expect=0):
    result = CliRunner().invoke(app, ["list", *flags], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def names(*flags):
    """The names in the table, with a mark before those that are nested."""
    rows = listed(*flags).stdout.splitlines()[1:]
    return [row.replace("├ ", "+").split()[0] for row in rows if not row.startswith("└")]


def test_trials_are_folded_under_their_tuning_which_has_the_metrics_of_the_best():
    assert names() == [LONG_NAME, "diverged", "search", "base"]
    assert re.search(
        r"search +Completed .* 0.2\n└ 3 trials: 2 completed, 1 stopped; the best is 002\n", listed().stdout
    )
    assert names("--trials")[2:] == ["search", "+search-001", "+search-002", "+search-003", "base"]
    assert names("--tunings") == ["search"]


def test_a_filter_also_finds_the_trials_of_a_tuning_that_it_leaves_out():
    assert names("--name", "EARCH") == ["search"]
    assert names("--name", "002") == ["search-002"]
    assert names("--status", "stopped") == ["search-003"]
    assert listed("--name", "%").stderr == "No such jobs.\n"
    assert [job.name for job in trainshed.list_jobs(name="search", status="Completed")] == ["search-002", "search-001"]


def test_a_metric_gives_the_order_and_jobs_without_a_number_come_last():
    assert names("--sort", "loss") == [LONG_NAME, "search", "base", "diverged"]
    order = ["search-001", "base", "search-002", LONG_NAME, "diverged", "search-003"]
    assert names("--sort", "loss", "--descending", "--trials") == order
    assert [job.name for job in trainshed.list_jobs(sort="loss", descending=True, limit=3)] == order[:3]
    summaries = json.loads(listed("--sort", "loss", "--descending", "--json").stdout)
    assert [job["TrainingJobName"] for job in summaries] == order
    assert [job["FinalMetricDataList"][0]["Value"] for job in summaries[:5]] == [0.5, 0.3, 0.2, 0.1, None]
    assert 'Did you mean "loss"?' in listed("--sort", "los", expect=2).stderr
    assert "needs a metric" in listed("--descending", expect=2).stderr


def test_the_table_fits_the_terminal_and_says_what_it_leaves_out(monkeypatch):
    assert listed().stdout.split("\n")[0].split()[4:] == ["loss", "validation:accuracy", r"red\x1b[31m"]
    monkeypatch.setenv("COLUMNS", "80")
    narrow = listed("--sort", "validation:accuracy")
    assert max(map(len, narrow.stdout.splitlines())) <= 80
    assert re.search(r"^base .* 0.875$", narrow.stdout, re.MULTILINE)
    assert re.search(r"^sagemaker\S*…\S*09-30-00-123 ", narrow.stdout, re.MULTILINE)
    assert "No room for loss, red" in narrow.stderr


def test_a_tuning_whose_plan_is_damaged_is_listed_shown_and_removed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as store, store:
        store.execute("UPDATE jobs SET spec = '{' WHERE name = 'search'")
    assert "└ a tuning that is damaged" in listed().stdout
    (summary,) = json.loads(listed("--tunings", "--json").stdout)
    assert "search is damaged" in summary["FailureReason"]
    for command, code in (("show", 0), ("logs", 1), ("resume", 1)):
        result = CliRunner().invoke(app, [command, "search"], catch_exceptions=False)
        assert (result.exit_code, "search is damaged" in result.stderr) == (code, True)
    assert CliRunner().invoke(app, ["rm", "search"]).stdout == "Removed search and its 3 trials\n"
    assert names() == [LONG_NAME, "diverged", "base"]


def test_only_the_newest_are_listed_however_many_trials_lie_between(tmp_path):
    with open_store(tmp_path) as store, store.transaction():
        tuning = store.runs.find(Kind.TUNING, "search")
        for number in range(4, 500):
            add_job(store, f"search-{number:03}", {}, parent=tuning.id)
        for number in range(47):
            add_job(store, f"job-{number}", {})
    assert names()[-2:] == ["diverged", "search"]
    assert "--all lists them" in listed().stderr
    assert names("--all")[-2:] == ["search", "base"]
    assert len(json.loads(listed("--json").stdout)) == 549
