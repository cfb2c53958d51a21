"""Jobs outlive the virtual environment that was active when they were submitted."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

VERSION = "{}.{}".format(*sys.version_info)
SCRIPT = """
import os
if __name__ == "__main__":
    open(os.environ["SM_MODEL_DIR"] + "/weights", "w").write("1")
def model_fn(folder): return 1
def transform_fn(model, body, content_type, accept): return "answer", "text/csv"
"""


def run_with_active_environment(shed, *flags):
    """Run a job while a new virtual environment is first on PATH, and then delete that."""
    active = shed.work / "active"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", active], check=True)
    path = {"PATH": f"{active}/bin:{shed.env['PATH']}"}
    shed.cli("run", shed.write("code/train.py", SCRIPT), "--name", "job", *flags, env=path)
    shutil.rmtree(active)
    shed.write("rows.csv", "1\n")
    return active


@pytest.mark.parametrize("records_the_active_one", [False, True])
def test_a_job_that_asked_for_a_version_predicts_and_resumes(shed, records_the_active_one):
    active = run_with_active_environment(shed, "--python", VERSION)
    before = shed.show()
    if records_the_active_one:  # as version 0.1.0 did
        with closing(sqlite3.connect(shed.home / "jobs.db")) as store, store:
            change = "json_set(resolution, '$.environment.python', ?)"
            store.execute(f"UPDATE jobs SET resolution = {change}", [f"{active}/bin/python3"])
    shed.cli("predict", "job", "--input", "rows.csv", "--output", "answers.csv")
    assert (shed.work / "answers.csv").read_text().strip() == "answer"
    shed.cli("resume", "job")
    assert shed.show()["Trainshed"]["EnvironmentFolder"] == before["Trainshed"]["EnvironmentFolder"]


def test_a_job_that_took_the_python_on_path_takes_it_again_and_says_so(shed):
    run_with_active_environment(shed)
    for command in (["predict", "job", "--input", "rows.csv", "--output", "answers.csv"], ["resume", "job"]):
        assert "is gone, so the job starts from" in shed.cli(*command).stderr


def test_an_interpreter_that_the_job_named_is_never_swapped(shed):
    run_with_active_environment(shed, "--python", "./active")
    refusal = shed.refused("predict", "job", "--input", "rows.csv", "--output", "answers.csv")
    assert "active/bin/python, which is gone" in refusal
