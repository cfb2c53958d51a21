"""The code that a job gets."""

import os

import pytest

from trainshed import InputError, JobSpec
from trainshed.storage import snapshot

from support.shed import repeated_in, until


def snapshot_of(source, files, entry_point="train.py", **settings):
    """Write the files, take a snapshot of `source`, and list it. Folders end in a slash."""
    for name, content in {entry_point: "", **files}.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content.encode())
    target = source.parent / "snapshot"
    snapshot.take_snapshot(JobSpec(entry_point, source_dir=str(source), **settings), target, [source / "home"])
    return sorted(f"{path.relative_to(target)}{'/' if path.is_dir() else ''}" for path in target.rglob("*"))


def test_history_environments_and_ignored_files_stay_out_and_their_folders_arrive_empty(tmp_path):
    (tmp_path / "code/empty").mkdir(parents=True)
    files = {
        ".gitignore": "\ufefflogs/\r\n*.ckpt\r\n\\\r\n*.yaml\r\n",
        ".trainshedignore": "notes.txt\n!config.yaml",
        "sub/.gitignore": "local.py\n!best.ckpt",
        **dict.fromkeys([".git/HEAD", "env/pyvenv.cfg", "conda/conda-meta/x", "__pycache__/a.pyc", "home/jobs.db"], ""),
        **dict.fromkeys(
            ["logs/old.log", "a.ckpt", "notes.txt", "config.yaml", "out/old/output/model.tar.gz", "out/net.py"], ""
        ),
        **dict.fromkeys(["sub/local.py", "sub/best.ckpt", "sub/b.ckpt", "local.py"], ""),
    }
    assert " ".join(snapshot_of(tmp_path / "code", files, output=str(tmp_path / "code/out"))) == (
        ".gitignore .trainshedignore config.yaml empty/ local.py logs/ out/ out/net.py out/old/ out/old/output/"
        " sub/ sub/.gitignore sub/best.ckpt train.py"
    )


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("*.ckpt", ["lib.py", "train.py"]),
        ("*", ["a.ckpt", "lib.py", "train.py"]),
        ("code/", ["a.ckpt", "lib.py", "train.py"]),
    ],
)
def test_the_repositorys_rules_count_unless_they_ignore_the_job_itself(tmp_path, rules, expected):
    files = {"../.git/HEAD": "", "../.gitignore": rules, "a.ckpt": "", "lib.py": ""}
    assert snapshot_of(tmp_path / "code", files) == expected


def test_an_ignored_script_still_arrives(tmp_path):
    assert "build/run.py" in snapshot_of(tmp_path / "code", {".gitignore": "build/"}, "build/run.py")


def test_links_that_lead_outside_are_replaced_by_their_content(tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    (code / "library").symlink_to("../library")
    (code / "alias.py").symlink_to(code / "train.py")
    os.mkfifo(code / "fifo")
    assert snapshot_of(code, {"../library/a.py": "a"}) == ["alias.py", "library/", "library/a.py", "train.py"]
    assert not (tmp_path / "snapshot/library").is_symlink()
    assert os.readlink(tmp_path / "snapshot/alias.py") == "train.py"


def test_a_huge_code_folder_is_refused_with_the_culprit(tmp_path):
    (tmp_path / "code/dataset").mkdir(parents=True)
    with (tmp_path / "code/dataset/sparse").open("wb") as file:
        file.truncate(snapshot.MAX_BYTES + 1)
    with pytest.raises(InputError, match='above all in "dataset"'):
        snapshot_of(tmp_path / "code", {})


@repeated_in("full", "preload", "ray")
def test_edits_after_submission_do_not_reach_the_job_nor_the_jobs_edits_the_user(any_shed):
    library = any_shed.write("code/library.py", "value = 'submitted'")
    go = any_shed.meeting / "go"
    any_shed.start(
        f"""
        print("up")
        while not os.path.exists({str(go)!r}): time.sleep(0.01)
        import library
        (model / "value").write_text(library.value)
        os.remove("library.py")
        """
    )
    library.write_text("value = 'edited'")
    go.touch()
    until(lambda: any_shed.show()["TrainingJobStatus"] == "Completed", "the job has completed")
    assert any_shed.model() == {"value": "submitted"}
    assert library.exists()
