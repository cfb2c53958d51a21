"""Each host has a temporary folder of its own."""

import os
import tempfile
from pathlib import Path

import pytest

from trainshed.sandbox.temporary import names_in

from support.shed import reports, train


@pytest.fixture
def machine_tmp():
    """Makes folders in the machine's /tmp, each with a file that holds the folder's label."""
    folders = []

    def make(label):
        folders.append(tempfile.TemporaryDirectory(prefix=f"{label} é-", dir="/tmp"))
        folder = Path(folders[-1].name)
        folder.chmod(0o755)
        (folder / "file").write_text(label)
        return folder

    yield make
    for folder in folders:
        folder.cleanup()


def test_a_host_has_an_empty_temporary_folder_for_sockets_and_for_what_the_model_links_to(any_shed):
    script = """
        import multiprocessing.connection, tempfile
        folder = Path(tempfile.gettempdir())
        (folder / "prepared").mkdir()
        (folder / "prepared/weights").write_text(host)
        (folder / "prepared/latest").symlink_to(folder / "prepared/weights")
        (model / host).symlink_to(folder / "prepared")
        multiprocessing.connection.Listener(family="AF_UNIX").close()
        report([folder, folder.stat().st_dev == model.stat().st_dev])
    """
    seen = reports(any_shed.run(script, "--hosts", "2").stdout)
    assert any_shed.model() == {"algo-1/weights": "algo-1", "algo-2/weights": "algo-2"}
    for folder, is_on_the_homes_disk in seen.values():
        assert is_on_the_homes_disk
        assert folder == "/tmp" if any_shed.private else not os.path.lexists(folder)


def test_of_the_machines_tmp_a_job_sees_what_it_names_and_one_in_place_sees_all(full_shed, machine_tmp):
    folders = {label: machine_tmp(label) for label in ("hp", "variable", "inherited", "linked", "piped", "unnamed")}
    (full_shed.work / "link").symlink_to(folders["linked"])
    (full_shed.work / "data").mkdir()
    (full_shed.work / "data/file").symlink_to(folders["piped"] / "file")
    new = f"/tmp/new-{os.urandom(4).hex()}"
    script = f"""
        if env.get("NEW"): Path(env["NEW"]).write_text("result"), Path(env["NEW"] + "x").touch()
        files = [Path(folder, "file") for folder in {[str(folder) for folder in folders.values()]}]
        report([[file.read_text() for file in files if file.exists()], open(env["SM_CHANNEL_TRAIN"] + "_0").read()])
    """
    flags = ["--hp", f"vocabulary={folders['hp']}/file", "--env", f"FOLDERS=/opt:{folders['variable']}:/usr"]
    flags += ["--hp", f"link={full_shed.work}/link", *train("data", "Pipe")]
    result = full_shed.run(script, *flags, "--env", f"NEW={new}", env={"URL": f"file://{folders['inherited']}"})
    assert reports(result.stdout)["algo-1"] == [["hp", "variable", "inherited", "linked"], "piped"]
    assert f"The script made {new} in the host's own /tmp" in result.stderr
    assert not os.path.exists(new)
    kept = Path(result.stderr.partition("That is kept in ")[2].splitlines()[0])
    assert {path.name: path.read_text() for path in kept.iterdir()} == {Path(new).name: "result"}
    assert full_shed.report(script, *flags, "--in-place", name="in-place")[0] == list(folders)


def test_only_paths_in_tmp_itself_name_its_entries():
    assert names_in(["/var/tmp/a", "./tmp/b", "/tmp", "/tmp/..", "--out=/tmp//c/d", "/tmp/e:/tmp/f"]) >= {"c", "e", "f"}
    assert not names_in(["/var/tmp/a", "./tmp/b", "/tmp", "/tmp/.."])
