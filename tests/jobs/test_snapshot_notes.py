"""What the user is told of a snapshot: what it left out, what is large in it, and how the source has changed since."""

import os

import pytest

import trainshed
from trainshed import JobSpec
from trainshed.client.source_changes import changed_files
from trainshed.storage import snapshot

LEFT_OUT = "Left out of the snapshot: data/, vocab.txt (.gitignore); notes.md (.trainshedignore)\n"


def write_project(shed):
    shed.write("code/.gitignore", "vocab.txt\ndata/\n*.pyc\n.DS_Store\n__pycache__/")
    shed.write("code/.trainshedignore", "notes.md")
    for name in ("vocab.txt", "data/rows.csv", "notes.md", ".DS_Store", "old.pyc", "__pycache__/a.pyc", ".hg/store"):
        shed.write(f"code/{name}")
    return shed.script("print('loss=1')")


def sparse_file(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def test_run_dry_run_and_show_say_what_is_left_out_and_what_is_large(shed):
    script = write_project(shed)
    sparse_file(shed.work / "code/weights/base.bin", 60_000_000)
    large = "weights/base.bin (60.0 MB)"
    for flags in (["--dry-run"], ["--name", "job"]):
        said = shed.cli("run", script, *flags).stderr
        assert LEFT_OUT in said
        assert f"Large in the snapshot: {large}. Pass data as a channel" in said
    shown = " ".join(shed.cli("show", "job").stdout.split())
    assert f"Left out data/, vocab.txt (.gitignore) notes.md (.trainshedignore) Large in code {large}" in shown
    assert shed.show()["Trainshed"]["Snapshot"] == {
        "LeftOut": [
            {"Rule": ".gitignore", "Names": ["data/", "vocab.txt"], "Count": 2},
            {"Rule": ".trainshedignore", "Names": ["notes.md"], "Count": 1},
        ],
        "Large": [{"Name": "weights/base.bin", "Bytes": 60_000_000, "Files": 1}],
    }


def test_a_tuning_says_it_once_and_each_trial_remembers_it(shed):
    write_project(shed)
    job_file = """
        entry_point = "train.py"
        metrics = { loss = 'loss=(\\S+)' }
        [tuning]
        objective = "loss"
        goal = "minimize"
        trials = 1
        ranges = { rate = { min = 0.1, max = 1.0 } }
    """
    result = shed.cli("tune", shed.write("code/job.toml", job_file), "--name", "search")
    assert result.stderr.count(LEFT_OUT) == 1
    assert "vocab.txt (.gitignore)" in shed.cli("show", "search-001").stdout


def notes_of(source, **settings):
    (source / "train.py").touch()
    return snapshot.preview_snapshot(JobSpec("train.py", source_dir=str(source), **settings), [source / "home"])


def test_each_rule_names_its_first_few_entries_and_counts_the_rest(tmp_path):
    source = tmp_path / "code"
    logs = [f"code/a/{number}.log" for number in range(7)]
    for name in (".git/HEAD", *logs, "code/z.log", "code/.venv/pyvenv.cfg", "code/home/jobs.db", "code/sub/\udcff\n"):
        sparse_file(tmp_path / name, 0)
    (tmp_path / ".gitignore").write_text("# logs\n\n*.log")
    (source / "sub/.trainshedignore").write_text("*\n!.trainshedignore")
    assert list(map(str, notes_of(source).left_out)) == [
        ".venv/ (a Python environment)",
        "z.log, a/0.log, a/1.log, a/2.log, a/3.log and 3 more (../.gitignore)",
        "home/ (Trainshed's own folder)",
        "sub/\\xff\\n (sub/.trainshedignore)",
    ]


def test_a_folder_is_large_by_its_size_or_by_its_count(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "LARGE_FILES", 4)
    assert not notes_of(tmp_path)
    for number in range(3):
        sparse_file(tmp_path / f"shards/{number}", 30_000_000)
        sparse_file(tmp_path / f"small/{number}", 1)
    for number in range(4):
        sparse_file(tmp_path / f"images/{number}", 1)
    assert list(map(str, notes_of(tmp_path).large)) == ["shards/ (90.0 MB in 3 files)", "images/ (4 B in 4 files)"]


@pytest.fixture
def ended(here):
    """A job that has ended, whose source has a channel, a link and ignored files in it."""
    script = write_project(here)
    for name in ("lib/net.py", "lib/gone.py", "old/tool.py", "rows/train.csv"):
        here.write(f"code/{name}", "1")
    (here.work / "code/link").symlink_to("lib/net.py")
    return trainshed.run(script, name="job", channels={"train": "code/rows"})


def test_only_what_a_new_snapshot_would_take_counts_as_a_change(here, ended):
    for name in ("vocab.txt", "data/more.csv", "rows/more.csv", "lib/__pycache__/net.pyc"):
        here.write(f"code/{name}", "new")
    os.utime(here.work / "code/train.py", (1, 1))
    assert changed_files(ended.record, ended.paths) == []
    assert "changed" not in here.cli("resume", "job").stderr

    here.write("code/lib/net.py", "2")
    here.write("code/added.py")
    (here.work / "code/lib/gone.py").unlink()
    (here.work / "code/old").rename(here.work / "code/new")
    assert changed_files(ended.record, ended.paths) == ["lib/net.py", "old/", "lib/gone.py", "added.py", "new/"]


def test_resume_names_the_changed_files_and_points_to_rerun(here, ended, capsys):
    here.script("print('mended')")
    warning = (
        "warning: The source has changed since the job's snapshot: train.py. The job goes on with its snapshot."
        " To run the new code: trainshed rerun job --latest-code\n"
    )
    detached = here.cli("resume", "job", "--detach")
    assert detached.stdout == "job\n"
    assert warning in detached.stderr
    ended.wait()
    ended.resume().wait()
    assert warning in capsys.readouterr().err
    assert "mended" not in ended.logs()
