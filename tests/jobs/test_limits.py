"""Input past a limit, or that cannot work, is refused at once and leaves nothing behind."""

import os
import resource

import pytest

from trainshed import Channel
from trainshed.channels import manifests
from trainshed.channels.catalog import Catalog
from trainshed.client.spec_loader import load
from trainshed.core.errors import InputError
from trainshed.runtimes.requirements import Requirements
from trainshed.storage.transfers.blobs import StorageError

from support.folders import make_deep
from support.shed import train

START = 'entry_point = "train.py"\n'


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


@pytest.mark.parametrize("key", ["output", "checkpoints"])
def test_a_place_that_cannot_be_made_is_refused(shed, key):
    shed.write("file")
    (shed.work / "loop").symlink_to("loop")
    faults = {
        "file/below": "file is not a writable folder",
        "loop/below": "loop is a link that leads to no folder",
        "new/" + "x" * 300: "is longer than 255 bytes",
        "new/" * 980: "its path is longer than",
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


def test_huge_and_endless_files_are_refused_in_little_memory(shed):
    os.truncate(shed.write("huge.json"), 3 << 30)
    os.truncate(shed.write("zeros"), 900_000_000)
    os.mkfifo(shed.work / "fifo.toml")
    (shed.work / "endless.toml").symlink_to("/dev/zero")
    shed.write("dots.toml", START + "a." * 400_000 + "a = 1")
    script = shed.script("")
    for arguments, complaint in [
        (["huge.json"], "limit of 1.0 MB"),
        (["fifo.toml"], "Not a regular file"),
        (["endless.toml"], "Not a regular file"),
        (["dots.toml"], "limit of 64 levels"),
        ([script, *train("huge.json", data_type="ManifestFile")], "the limit is 1.0 GB"),
        ([script, *train("zeros", data_type="ManifestFile")], "is not text"),
        ([script, "--with", f"-r {shed.work}/huge.json"], "limit of 16.0 MB"),
        ([script, "--with", f"-r {shed.work}/fifo.toml"], "Not a regular file"),
    ]:
        assert complaint in shed.cli("run", *arguments, expect=2, preexec_fn=cap_memory).stderr


JOB_FILES = {
    "header.toml": ("[" + '"a" . ' * 3000 + "a]", "64 levels"),
    "inline.toml": ("x = {" + "a." * 3000 + "a = 1}", "64 levels"),
    "lists.toml": ("hyperparameters.x = " + "[" * 63 + "]" * 63, "64 levels"),
    "lists.json": ('"args": ' + "[" * 100_000, "64 levels"),
    "number.toml": ("gpus = 0x" + "f" * 9000, "more than 100 digits"),
    "variable.toml": ("environment.A = 0x" + "f" * 9000, "environment holds a value"),
    "version.toml": (f'python = "{"9" * 9000}"', "python is longer than"),
    "framework.toml": (f'framework = "pytorch=={"9" * 9000}"', "is not a version"),
    "nul.json": (r'"output": "~\u0000"', "output holds a NUL"),
    "path.json": (r'"output": "\ud800"', "not valid Unicode"),
    "key.json": (r'"output": "s3://bucket/\udce9"', "not valid Unicode"),
    "hosts.json": (r'"hosts": "\ud800"', "hosts holds a value"),
}


@pytest.mark.parametrize("name", JOB_FILES)
def test_a_job_file_past_a_limit_is_refused(tmp_path, name):
    text, complaint = JOB_FILES[name]
    (tmp_path / name).write_text(START + text if name.endswith(".toml") else f'{{"entry_point": "train.py", {text}}}')
    with pytest.raises(InputError, match=complaint):
        load(tmp_path / name, {})


def test_nesting_up_to_the_limit_is_taken_and_a_loop_is_not(tmp_path):
    (tmp_path / "job.toml").write_text(START + "hyperparameters.x = " + "[" * 62 + "]" * 62)
    assert str(load(tmp_path, {}).hyperparameters["x"]) == "[" * 62 + "]" * 62
    loop = []
    loop += [loop, loop]
    with pytest.raises(InputError, match="64 levels"):
        load(tmp_path, {"args": loop})


def test_a_manifest_past_a_limit_is_refused(tmp_path):
    def check(text):
        (tmp_path / "manifest").write_text(text)
        settings = {"data_type": "AugmentedManifestFile", "attribute_names": ["a"]}
        Catalog(Channel(str(tmp_path / "manifest"), "Pipe", **settings)).check()

    check('{"a": ' + "[" * 63 + "]" * 63 + "}")
    for text, complaint in [
        ('{"a": ' + "[" * 64 + "]" * 64 + "}", "64 levels"),
        ("\n" * (manifests.MAX_ENTRIES + 1), "20,000,000 entries"),
        ("1" * (manifests.MAX_LINE_LENGTH + 1), "16,000,000 characters"),
    ]:
        with pytest.raises(StorageError, match=complaint):
            check(text)


def test_a_manifest_in_s3_is_measured_before_it_is_read(bucket, proxy, monkeypatch):
    for name, value in proxy.settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(manifests, "MAX_BYTES", 1000)
    bucket.put({"list": b" " * 1001})
    with pytest.raises(StorageError, match=r"the limit is 1\.0 kB"):
        Catalog(Channel(f"{bucket.uri.rstrip('/')}/list", data_type="ManifestFile")).check()
    assert not [request for request in proxy.requests if request[1].endswith("/list")]

    proxy.meddle = lambda request, status, body: (403, b"") if "list-type" in request[1] else (status, body)
    with pytest.raises(StorageError, match=r"the limit is 1\.0 kB"):  # also where listing is forbidden
        Catalog(Channel(f"{bucket.uri.rstrip('/')}/list", data_type="ManifestFile")).check()


def test_requirements_that_cannot_be_read_are_refused(tmp_path):
    for number in range(70):
        (tmp_path / f"{number}.txt").write_text(f"-r {number + 1}.txt")
    for line, complaint in [("-r 0.txt", "64 files deep"), ("-c 0.txt", "64 files deep"), ("caf\udce9", "UTF-8")]:
        with pytest.raises(InputError, match=complaint):
            Requirements([line], tmp_path)


def test_deep_folders_and_odd_names_arrive_or_are_named(shed):
    make_deep(shed.work / "code", 199)
    make_deep(shed.work / "deeper", 3000)
    script = "report([len(list(Path(folder).rglob('last-*'))) for folder in ('.', env['SM_CHANNEL_TRAIN'])])"
    make_deep(shed.work / "data", 199)
    assert shed.report(script, *train("data", sharded="true")) == [1, 1]
    complaint = "File name too long" if shed.has_opt_ml else "limit of 200 levels"
    assert complaint in shed.run(script, *train("deeper"), name="whole", expect=1).stdout
    assert "limit of 200 levels" in shed.run(script, *train("deeper", "Pipe"), name="piped", expect=2).stderr
    assert "limit of 200 levels" in shed.cli("run", shed.script("", "deeper/train.py"), expect=2).stderr
