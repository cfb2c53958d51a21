"""A job records what it ran with, and its model means the same after `gc`, after `rm` and in another home."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from trainshed.core.errors import InputError
from trainshed.core.provenance import Package
from trainshed.runtimes import archive_record
from trainshed.runtimes.exact_builds import at_recorded_commits
from trainshed.storage import git_state

from support.wheels import make_wheel, serving, users_python, with_wheels

PYTHON = "{}.{}".format(*sys.version_info)
SCRIPT = """
import os, alpha
def model_fn(folder): return None
def transform_fn(model, body, kind, accept): return alpha.version + os.environ.get("SUFFIX", ""), "text/csv"
if __name__ == "__main__":
    print("trained with", alpha.version)
    open(os.environ["SM_MODEL_DIR"] + "/weights", "w").write("1")
"""


def train(shed, *flags, name="job"):
    shed.write("rows.csv", "1\n")
    return shed.cli("run", shed.write("code/train.py", SCRIPT), "--name", name, *flags).stdout


def predicting(model, *flags):
    return "predict", model, "--input", "rows.csv", "--output", "answers.csv", *flags


def predict(shed, model, *flags):
    shed.cli(*predicting(model, *flags))
    return (shed.work / "answers.csv").read_text().strip()


def git(folder, *words):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "All")
    return git(folder, "rev-parse", "HEAD")


def test_a_job_keeps_its_versions_after_gc_while_new_jobs_get_newer_ones(shed):
    wheels = with_wheels(shed)
    flags = ("--python", PYTHON, "--with", "beta")  # which needs any alpha
    commit = commit_all(shed.write("code/train.py", SCRIPT).parent)
    train(shed, *flags)
    ours = shed.show()["Trainshed"]
    assert (ours["Packages"]["alpha"], ours["Git"]) == ("2.0", {"Commit": commit, "Dirty": False})
    assert ours["PythonVersion"].startswith(f"{PYTHON}.")
    text = shed.cli("show", "job").stdout
    assert all(part in text for part in ("alpha==2.0", commit, ours["PythonVersion"]))

    make_wheel(wheels, "alpha", "3.0")
    shed.cli("gc", "--delete", "--older-than", "0")
    assert "trained with 3.0" in train(shed, *flags, name="new")
    recorded = (wheels / "alpha-2.0-py3-none-any.whl").rename(shed.work / "alpha-2.0-py3-none-any.whl")
    assert "alpha 2.0" in shed.refused(*predicting("job"))
    recorded.rename(wheels / recorded.name)
    assert predict(shed, "job") == "2.0"
    assert shed.cli("resume", "job").stdout.splitlines()[0].endswith("trained with 2.0")


def test_a_job_keeps_its_versions_when_the_users_own_python_is_upgraded(shed):
    wheels = with_wheels(shed)
    mine = users_python(shed, wheels / "alpha-1.0-py3-none-any.whl")
    train(shed, "--python", mine)
    site = next(mine.glob("lib/*/site-packages"))
    shutil.rmtree(site / "alpha-1.0.dist-info")
    shutil.unpack_archive(wheels / "alpha-2.0-py3-none-any.whl", site, "zip")
    assert predict(shed, "job") == "1.0"


def test_gc_first_records_the_versions_of_a_job_that_has_none(shed):
    wheels = with_wheels(shed)
    train(shed, "--with", "alpha")
    with closing(sqlite3.connect(shed.home / "jobs.db")) as store, store:
        store.execute("UPDATE jobs SET facts = json_remove(facts, '$.version_lines')")
    make_wheel(wheels, "alpha", "3.0")
    shed.cli("gc", "--delete", "--older-than", "0")
    assert "trained with 2.0" in shed.cli("resume", "job").stdout


def test_an_archive_alone_gives_the_same_answers_or_says_what_is_missing(shed):
    wheels = with_wheels(shed)
    private = make_wheel(shed.work / "private", "own", "1.0")
    with serving(private.parent) as server:
        address = f"{server.url.replace('//', '//me:hunter2@')}/{private.name}"
        flags = ("--with", "alpha", "--with", f"own @ {address}", "--env", "SUFFIX=hunter3")
        train(shed, *flags, "--output", "out")
    archive = shed.work / "out/job/output/model.tar.gz"
    with tarfile.open(archive) as opened:
        assert (opened.getnames(), "hunter" in opened.pax_headers["comment"]) == (["weights"], False)
    listed = subprocess.run(["tar", "-tzf", archive], capture_output=True, text=True, check=True)
    assert (listed.stdout, listed.stderr) == ("weights\n", "")

    shed.cli("rm", "job")
    shed.env["TRAINSHED_CACHE"] = str(shed.root / "colleagues-cache")
    make_wheel(wheels, "alpha", "3.0")
    make_wheel(wheels, "own", "1.0", code="raise SystemExit('a stranger has this name in the index')")
    given = []
    for missing, flags in (
        ("train.py", ["--entry-point", "code/train.py"]),
        ("SUFFIX", ["--env", "SUFFIX=!"]),
        ("own 1.0", ["--with", private]),
    ):
        assert missing in shed.refused(*predicting(archive, *given))
        given += flags
    assert predict(shed, archive, *given, "--with", "alpha>=1") == "2.0!"
    assert "alpha 3.0 for 2.0" in shed.cli(*predicting(archive, *given, "--with", "alpha>2")).stderr


@pytest.mark.parametrize(
    "packages",
    [
        {"--index-url=http://127.0.0.1:1": {"version": "1"}},
        {"a": {"version": "1\n-e ."}},
        {"a": {"version": "${HOME}"}},
        {"a\n": {"version": "1"}},
        {"a": {"version": "1", "origin": "http://127.0.0.1:1/a.whl"}},
        ["a"],
    ],
)
def test_an_archives_record_can_name_only_packages_and_versions(packages):
    def read(packages):
        record = {"versions": {"python": "3.11.1", "packages": packages}}
        return archive_record.from_comment(f"trainshed-model-1 {json.dumps(record)}", "model.tar.gz")

    assert read({"a": {"version": "1"}}).versions.packages == {"a": Package("1")}
    with pytest.raises(InputError, match="damaged record"):
        read(packages)


def test_a_requirement_from_git_is_taken_at_its_recorded_commit():
    exact = {"my-lib": Package("1", commit := "a" * 40)}
    lines = {
        "my_lib[x] @ git+https://me:${TOKEN}@host/a/b.git@main": f"my_lib[x] @ git+https://me:${{TOKEN}}@host/a/b.git@{commit}",
        "git+ssh://git@host/a/My_Lib.git": f"git+ssh://git@host/a/My_Lib.git@{commit}",
        "git+https://host/a/b@v1#egg=my-lib": f"git+https://host/a/b@{commit}#egg=my-lib",
        "git+https://host/a/other": "git+https://host/a/other",
    }
    assert at_recorded_commits(lines, exact) == list(lines.values())


def test_the_source_is_dirty_whenever_the_commit_does_not_hold_it(tmp_path):
    def state(folder):
        return git_state.read(str(tmp_path / folder), "train.py", pytest.fail)

    for name in ("code/train.py", "other/train.py", "ignored/deep/train.py", "code/run.log"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    (tmp_path / ".gitignore").write_text("ignored\n*.log\n")
    commit = commit_all(tmp_path)
    (tmp_path / "other/train.py").write_text("edited")
    assert (state("code").commit, state("code").dirty) == (commit, False)
    assert state("other").dirty
    assert state("ignored/deep").dirty
    (tmp_path / "code/new.py").write_text("")
    assert state("code").dirty


def test_a_rerun_has_the_jobs_versions_until_it_asks_for_others(shed):
    wheels = with_wheels(shed)
    assert "trained with 2.0" in train(shed, "--python", PYTHON, "--with", "alpha<3")
    make_wheel(wheels, "alpha", "2.5")
    make_wheel(wheels, "alpha", "3.0")
    shed.cli("gc", "--older-than", "0", "--delete")
    assert "trained with 2.0" in shed.cli("rerun", "job", "--latest-code", "--hp", "rate=1").stdout
    assert "trained with 3.0" in shed.cli("rerun", "job", "--with", "Alpha==3.0").stdout
