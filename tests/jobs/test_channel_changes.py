"""Local data that is deleted or replaced under a job."""

import shutil
import time
from contextlib import nullcontext

import pytest

from trainshed.channels import changes
from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import Reporter

from support.shed import long, train

SWAP = """
    import shutil
    shutil.rmtree(env["DATA"])
    Path(env["DATA"]).mkdir()
    Path(env["DATA"], "a.csv").write_text("other")
    (model / "weights").write_text("kept")
"""


@pytest.mark.parametrize(
    "flags",
    [train("data"), train("data", "Pipe"), long(train("data", "FastFile")), long(train("data", sharded="true"))],
)
def test_a_job_whose_data_is_replaced_fails_and_names_the_channel(shed, flags):
    if not shed.has_opt_ml:
        pytest.skip("with plain paths, a channel is a copy")
    shed.write("data/a.csv", "first rows")
    shed.run(SWAP, *flags, "--env", f"DATA={shed.work}/data", expect=1)
    assert 'Channel "train" was deleted or replaced' in shed.show()["FailureReason"]
    assert shed.model() == {"weights": "kept"}


def test_a_job_that_has_a_copy_completes_whatever_becomes_of_the_original(paths_shed):
    paths_shed.write("data/a.csv", "first rows")
    script = f"{SWAP}    report(Path(env['SM_CHANNEL_TRAIN'], 'a.csv').read_text())"
    assert paths_shed.report(script, *train("data"), "--env", f"DATA={paths_shed.work}/data") == "first rows"


def swap_for_a_copy(folder):
    shutil.copytree(folder.rename(folder.with_name(".old")), folder)


def verdict(data, change, code="/elsewhere"):
    for name in ("a.csv", "part/b.csv", ".hidden", "checkpoints/c"):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text("rows")
    watch = changes.Watch("train", [str(data)], {str(data / "checkpoints")}, str(code))
    watch.start()
    change(data)
    warnings = []
    try:
        watch.check(Reporter.of_texts(warnings.append))
    except TrainshedError:
        return "fails"
    return "warns" if warnings else "completes"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: (data / "part/b.csv").unlink(), "fails"),
        (lambda data: (data / "a.csv").write_text("new"), "fails"),
        (lambda data: swap_for_a_copy(data / "part"), "fails"),
        (lambda data: (data / "a.csv").write_text("rows and more"), "warns"),
        (lambda data: (data / "new.csv").touch(), "completes"),
        (lambda data: (data / "a.csv").chmod(0o600), "completes"),
        (lambda data: (data / ".hidden").unlink(), "completes"),
        (lambda data: (data / "checkpoints/c").unlink(), "completes"),
    ],
)
def test_only_the_loss_of_data_fails_a_job(tmp_path, change, expected):
    assert verdict(tmp_path, change) == expected


def test_edits_in_a_channel_that_holds_the_code_are_warned_of(tmp_path):
    assert verdict(tmp_path, lambda data: (data / "a.csv").unlink(), code=tmp_path / "part") == "warns"


@pytest.mark.parametrize(("name", "expected"), [("b.csv", "fails"), ("added.csv", "completes")])
def test_a_replaced_file_is_noticed_among_more_files_than_are_looked_at(tmp_path, monkeypatch, name, expected):
    def put(data):
        time.sleep(0.02)  # files are dated in steps of some milliseconds
        (data / ".new").touch()
        (data / ".new").rename(data / "part" / name)

    monkeypatch.setattr(changes, "_MOST_FILES", 1)
    assert verdict(tmp_path, put) == expected


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize(
    ("change", "is_lost"),
    [
        (lambda file: file.write_text("ROWS"), True),
        (lambda file: file.unlink(), True),
        (lambda file: file.with_name(".older").rename(file), True),
        (lambda file: file.chmod(0o600), False),
        (lambda file: file.with_name("added").touch(), False),
    ],
)
def test_every_file_of_a_large_channel_is_compared(tmp_path, monkeypatch, is_listed, change, is_lost):
    monkeypatch.setattr(changes, "_MOST_FILES", 1)
    files = [tmp_path / name for name in ("a", "b", "c")]
    for file in [*files, tmp_path / ".older"]:
        file.write_text("rows")
    watch = changes.Watch("train", list(map(str, files if is_listed else [tmp_path])), set(), "/elsewhere")
    watch.start()
    time.sleep(0.02)  # files are dated in steps of some milliseconds
    change(files[-1])
    with pytest.raises(TrainshedError, match="deleted or replaced") if is_lost else nullcontext():
        watch.check(pytest.fail)
