"""model.tar.gz and output.tar.gz."""

import os
import subprocess
import tarfile

import pytest

from trainshed.storage.archives import write_archive
from trainshed.storage.members import list_folder

from support.shed import repeated_in


def test_odd_things_in_the_model_folder(any_shed):
    result = any_shed.run(
        r"""
        os.chdir(model)
        Path("locked").mkdir(); Path("locked/weights").write_text("w"); Path("empty").mkdir()
        Path("secret").write_text("s"); Path("é " + "x" * 200).write_text("long")
        os.link("secret", "twin"); os.symlink("locked/weights", "latest"); os.symlink("/absent", "dangling")
        socket.socket(socket.AF_UNIX).bind("sock"); os.mkfifo("fifo")
        os.chmod("secret", 0); os.chmod("locked", 0o500); os.chmod("empty", 0); os.chmod(".", 0o500)
        """
    )
    assert any_shed.model() == {"locked/weights": "w", "secret": "s", "twin": "s", "é " + "x" * 200: "long"}
    with tarfile.open(any_shed.show()["ModelArtifacts"]["S3ModelArtifacts"]) as archive:
        assert archive.getmember("latest").linkname == "locked/weights"
        assert archive.getmember("locked").mode == 0o500
        assert archive.getmember("empty").isdir()
    (left_out,) = (line for line in result.stderr.splitlines() if "cannot be kept" in line)
    assert "sock" in left_out.rpartition(":")[2]
    assert "are left out: dangling -> /absent" in result.stderr
    assert not (any_shed.home / "jobs/job/hosts").exists()


@repeated_in("full", "preload")
def test_a_model_folder_that_the_script_replaced_by_a_link_is_followed(any_shed):
    any_shed.run(
        "os.mkdir('run'); Path('run/w').write_text('w'); model.rmdir(); model.symlink_to(Path('run').resolve())"
    )
    assert any_shed.model() == {"w": "w"}


def test_output_is_laid_out_as_in_s3_and_is_never_overwritten_or_removed(shed):
    shed.run("(model / 'a').touch(); (output / 'b').touch()", "--output", "out")
    folder = shed.work / "out/job/output"
    assert sorted(os.listdir(folder)) == ["model.tar.gz", "output.tar.gz"]
    shed.cli("rm", "job")
    assert "would be overwritten" in shed.refused("run", "code/train.py", "--name", "job", "--output", "out")
    assert len(os.listdir(folder)) == 2


def test_many_threads_write_one_ordinary_archive(tmp_path):
    (tmp_path / "model").mkdir()
    content = os.urandom(3_000_000) + b"compressible" * 1_000_000
    (tmp_path / "model/weights").write_bytes(content)
    write_archive(list_folder(tmp_path / "model"), tmp_path / "model.tar.gz")
    assert subprocess.check_output(["tar", "-xzOf", tmp_path / "model.tar.gz"]) == content
    assert (tmp_path / "model.tar.gz").stat().st_size < 4_000_000


def test_an_archive_that_cannot_be_finished_does_not_appear(tmp_path):
    (tmp_path / "model").mkdir()
    for name in "ab":
        (tmp_path / "model" / name).write_bytes(os.urandom(2_000_000))
    members = list_folder(tmp_path / "model")
    (tmp_path / "model/b").unlink()
    with pytest.raises(FileNotFoundError):
        write_archive(members, tmp_path / "out/model.tar.gz")
    assert os.listdir(tmp_path / "out") == []
