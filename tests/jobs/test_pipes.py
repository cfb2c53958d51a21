"""Pipe mode: the FIFOs, what flows through them, and the readers that jobs get."""

import gzip
import io
import json
import random
from pathlib import Path

import pytest

from trainshed import Channel
from trainshed.channels.catalog import Catalog
from trainshed.channels.stream import Stream
from trainshed.core.reporter import SILENT
from trainshed_job.pipes import read_records

from support.records import recordio, tfrecord
from support.shed import repeated_in, reports, train

EPOCHS = """
def epoch(number, size=-1, channel="TRAIN"):
    with open(f"{env['SM_CHANNEL_' + channel]}_{number}", "rb") as fifo:
        return fifo.read(size).decode("latin-1")
"""


@pytest.fixture(params=["local", "s3"])
def place(request, shed):
    """Puts files into a source, and returns its name."""

    def put(files):
        if request.param == "local":
            return [shed.write(f"data/{name}", data) for name, data in files.items()] and "data"
        bucket = request.getfixturevalue("bucket")
        bucket.put(files)
        return bucket.uri

    return put


def first_epoch(shed, source, **settings):
    return shed.report(EPOCHS + "report(epoch(0))", *train(source, "Pipe", **settings)).encode("latin-1")


def test_a_pipe_gives_the_files_in_order_every_epoch_and_survives_an_early_close(any_shed):
    any_shed.write("data/b", b"b" * 3_000_000)
    any_shed.write("data/a/1", "first")
    seen = any_shed.report(
        EPOCHS
        + "report([[text[:6], len(text)] for text in (epoch(0), *(epoch(n, 2) for n in range(1, 40)), epoch(40))])",
        *(*train("data", "pipe"), "--channel", "unread=data", "--channel-set", "unread.mode=Pipe"),
    )
    assert seen == [["firstb", 3_000_005], *[["fi", 2]] * 39, ["firstb", 3_000_005]]


def test_epochs_and_channels_may_be_read_in_any_mixture(shed, place):
    source = place({"a": b"a" * 9_000_000, "b": b"", "c": b"c"})
    script = """
        held = open(env["SM_CHANNEL_TRAIN"] + "_0")
        seen = [held.read(1), epoch(0, 1, "OTHER"), epoch(1)[-2:], epoch(2, 1), epoch(1, channel="OTHER")[-2:]]
        report([*seen, len(held.read())])
    """
    flags = (*train(source, "Pipe"), "--channel", f"other={source}", "--channel-set", "other.mode=Pipe")
    assert shed.report(EPOCHS.replace("\n", "\n        ") + script, *flags) == ["a", "a", "ac", "a", "ac", 9_000_000]


def test_shuffled_shards_add_up_differ_between_epochs_and_repeat(shed, place):
    letters = "abcdefghijklmn"
    flags = (*train(place({x: x.encode() for x in letters}), "Pipe", sharded="true", shuffle_seed=7), "--hosts", "3")
    first, again = (reports(shed.run(EPOCHS + "report([epoch(0), epoch(1)])", *flags, name=n).stdout) for n in "xy")
    assert first == again
    for number in (0, 1):
        assert sorted("".join(epochs[number] for epochs in first.values())) == list(letters)
    assert set(first["algo-1"][0]) != set(first["algo-1"][1])


def test_spare_hosts_get_empty_epochs_and_a_warning(shed):
    shed.write("data/a", "a")
    result = shed.run(EPOCHS + "report(epoch(0))", *train("data", "Pipe", sharded="true"), "--hosts", "3")
    assert reports(result.stdout) == {"algo-1": "a", "algo-2": "", "algo-3": ""}
    assert result.stderr.count('Channel "train" has 1 file for 3 hosts, so there is no file for algo-2, algo-3') == 1


@pytest.mark.parametrize(("compression", "wrapper"), [("Gzip", "None"), ("None", "RecordIO"), ("Gzip", "RecordIO")])
def test_objects_are_unpacked_and_wrapped_on_the_way(shed, place, compression, wrapper):
    contents = [b"hello", b"", random.Random(0).randbytes(5_000_001), b"last"]
    pack = (lambda data: gzip.compress(data[:3]) + gzip.compress(data[3:], 1)) if compression == "Gzip" else bytes
    source = place({str(number): pack(data) for number, data in enumerate(contents)})
    expected = b"".join(map(recordio if wrapper == "RecordIO" else bytes, contents))
    assert first_epoch(shed, source, compression=compression, record_wrapper=wrapper) == expected


def test_an_object_too_long_for_one_part_is_wrapped_in_several(tmp_path, monkeypatch):
    monkeypatch.setattr("trainshed.channels.stream._LONGEST_RECORDIO_PART", 4)
    (tmp_path / "object").write_bytes(b"0123456789")
    channel = Channel(str(tmp_path / "object"), "Pipe", record_wrapper="RecordIO")
    with open(tmp_path / "stream", "wb") as target:
        Stream(channel, Catalog(channel), target.fileno(), str(tmp_path)).send(Catalog(channel).items(SILENT))
    assert (tmp_path / "stream").read_bytes() == recordio(b"0123", b"4567", b"89")


@pytest.mark.parametrize("content", [b"plain text", gzip.compress(b"x" * 1000)[:-9]], ids=["not gzip", "cut short"])
def test_bad_gzip_fails_the_job_and_names_the_object(shed, place, content):
    source = place({"a.gz": gzip.compress(b"a"), "b.gz": content})
    result = shed.run(EPOCHS + "report(epoch(0))", *train(source, "Pipe", compression="Gzip"), expect=1)
    assert "/b.gz is not whole gzip data" in shed.show()["FailureReason"]
    assert not reports(result.stdout)


@pytest.mark.parametrize("harm", ["os.remove(path)", "os.truncate(path[:-1] + 'a', 2_000_000)"])
def test_a_source_that_fails_is_never_taken_for_a_whole_epoch(local_shed, harm):
    local_shed.write("data/a", bytes(9_000_000))
    path = local_shed.write("data/b", "b")
    script = f"""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        path, fifo = {str(path)!r}, open(env["SM_CHANNEL_TRAIN"] + "_0")
        fifo.read(1); {harm}; fifo.read()
        report("the epoch ended")
    """
    result = local_shed.run(script, *train("data", "Pipe"), "--stop-grace", "0.3", expect=1)
    assert 'Cannot deliver channel "train"' in result.stdout
    assert not reports(result.stdout)


def test_an_augmented_manifest_sends_the_chosen_attributes_in_order(shed, place):
    source = place({"cat é.jpg": b"\xff\xd8cat", "dog.jpg": b"\xff\xd8dog"})
    lines = [
        {"label": 1, "ignored": 0, "source-ref": f"{source}/dog.jpg", "box": {"at": [1, 2.5], "is": "é"}},
        {"source-ref": f"{source}/cat é.jpg", "label": "one\u2028line", "box": None},
    ]
    shed.write("train.manifest", "\n".join(json.dumps(line, ensure_ascii=False) for line in lines).encode())
    settings = {"data_type": "AugmentedManifestFile", "attribute_names": "source-ref, label,box"}
    stream = first_epoch(shed, "train.manifest", record_wrapper="RecordIO", **settings)
    assert list(read_records(io.BytesIO(stream))) == [
        *(b"\xff\xd8dog", b"1", '{"at":[1,2.5],"is":"é"}'.encode()),
        *(b"\xff\xd8cat", "one\u2028line".encode(), b"null"),
    ]
    described = shed.show()["InputDataConfig"][0]["DataSource"]["S3DataSource"]
    assert described["AttributeNames"] == ["source-ref", "label", "box"]


@repeated_in("full", "preload")
def test_the_plain_reader_takes_an_epoch_for_each_loop_and_each_process(any_shed):
    any_shed.write("data/a", b"one\r\n\ntw")
    any_shed.write("data/b", b"o")
    script = """
        import multiprocessing
        from trainshed_job.pipes import PipeChannel
        lines = PipeChannel("train", "TextLine")
        def read(_): return [line.decode() for line in lines]
        peeked = next(iter(lines)).decode()
        with multiprocessing.get_context("fork").Pool(5) as pool:
            report([peeked, pool.map(read, range(10)), Path(lines.state_dir, ".train-pipe_mode-state").read_text()])
    """
    assert any_shed.report(script, *train("data", "Pipe")) == ["one\r", [["one\r", "", "two"]] * 10, "11"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("PipeChannel('trian')", 'Did you mean "train"? The job\'s channels: train (Pipe), test (File).'),
        ("PipeChannel('test')", "is not in Pipe mode: add --channel-set test.mode=Pipe. The job's channels: train"),
        ("PipeChannel('train', 'CSV')", "must be one of RecordIO, TFRecord, TextLine"),
        ("PipeChannel('train', max_corrupted_records_to_skip=1)", 'only for record_format="TFRecord"'),
        (
            "r = PipeChannel('train'); next(iter(r)); list(r)",
            'Channel "train", epoch 1: record 2, at byte 12, is corrupt',
        ),
        ("open(env['SM_CHANNEL_TRAIN'] + '_0', 'rb').read(); list(PipeChannel('train'))", "can be read only once"),
    ],
)
def test_a_readers_mistakes_are_the_jobs_reason(shed, call, complaint):
    shed.write("data/a", recordio(b"a") + tfrecord(b"b"))
    script = f"from trainshed_job.pipes import PipeChannel\n{call}"
    shed.run(script, *train("data", "Pipe"), "--channel", "test=data", expect=1)
    assert complaint in shed.show()["FailureReason"].splitlines()[0]


@pytest.mark.index
def test_a_data_loader_gets_each_record_once_or_is_refused(shed):
    shed.use_index()
    shed.write("data/a", b"one\ntwo\n")
    script = """
        from torch.utils.data import DataLoader, IterableDataset
        from trainshed_job.pipes import PipeChannel
        class Lines(IterableDataset):
            def __iter__(self): return map(bytes.decode, PipeChannel("train", "TextLine"))
        for workers in (1, 2):
            report(list(DataLoader(Lines(), batch_size=None, num_workers=workers)))
    """
    result = shed.run(script, *train("data", "Pipe"), "--framework", "pytorch", expect=1)
    assert reports(result.stdout) == {"algo-1": ["one", "two"]}
    assert "is read by 2 workers of a DataLoader" in result.stdout


def test_a_long_stream_takes_no_more_memory_than_a_short_one(shed):
    with shed.write("data/a").open("wb") as file:
        file.truncate(1 << 30)
    script = """
        def peak(): return int(Path(f"/proc/{os.getppid()}/status").read_text().split("VmHWM:")[1].split()[0])
        with open(env["SM_CHANNEL_TRAIN"] + "_0", "rb", buffering=0) as fifo:
            fifo.read(1)
            before, buffer = peak(), bytearray(1 << 20)
            report([1 + sum(iter(lambda: fifo.readinto(buffer), 0)), peak() - before])
    """
    if not Path("/proc/self/status").exists():
        pytest.skip("needs /proc")
    size, grown_kb = shed.report(script, *train("data", "Pipe"))
    assert size == 1 << 30
    assert grown_kb < 5000
