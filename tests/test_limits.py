"""Input past a limit, or that cannot work, is refused at once and leaves nothing behind."""

import pytest


@pytest.mark.parametrize("key", ["output", "checkpoints"])
def test_a_place_that_cannot_be_made_is_refused(shed, key):
    shed.write("file")
    (shed.work / "loop").symlink_to("loop")
    faults = {
        "file/below": "file is not a writable folder",
        "loop/below": "loop is a link that leads to no folder",
        "new/" + "x" * 300: "is longer than 255 bytes",
        "new/" * 1100: "its path is longer than",
        "/proc/new": "is not a writable folder",
    }
    script = shed.script("")
    for place, fault in faults.items():
        refusal = shed.cli("run", script, f"--{key}", place, expect=2).stderr
        assert f"{key} cannot be written" in refusal
        assert fault in refusal
    assert not (shed.work / "new").exists()
    assert not list(shed.home.glob("jobs/*"))


def test_a_file_where_the_jobs_own_output_folder_belongs_is_refused(shed):
    shed.write("out/job")
    assert "out/job is not a writable folder" in shed.refused(
        "run", shed.script(""), "--name", "job", "--output", "out"
    )
