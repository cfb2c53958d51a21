"""The record readers, on any records and however the stream is cut up."""

import gzip
import io
import itertools
import random
import re
import struct
import sys
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed_job.pipes import RecordError, framing, read_records, scanner, window
from trainshed_job.pipes.blocks import Spans

from support.records import flipped, recordio, tfrecord
from support.shed import shared

payloads = st.lists(st.binary(max_size=70), max_size=12)
some_payloads = st.lists(st.binary(max_size=70), min_size=1, max_size=12)
in_parts = st.lists(st.lists(st.binary(max_size=20), min_size=1, max_size=4), min_size=1, max_size=10)
cuts = st.lists(st.integers(1, 90), min_size=1, max_size=5)


class Trickle(io.BytesIO):
    def __init__(self, data, sizes):
        super().__init__(data)
        self.sizes = itertools.cycle(sizes)

    def readinto(self, buffer):
        return super().readinto(buffer[: next(self.sizes)])


def read(*args, **options):
    """What `read_once` gives, which must be the same with the scanner's library and without it."""
    with mock.patch.object(scanner, "_library", return_value=None):
        expected = read_once(*args, **options)
    assert read_once(*args, **options) == expected
    return expected


def read_once(data, record_format, sizes=None, skips=0):
    """The records that come, and the text of the error that follows them. `sizes` make reads and blocks tiny."""
    records = []
    with mock.patch.object(window, "_BLOCK_BYTES", sizes[0] * 3 if sizes else window._BLOCK_BYTES):
        try:
            records.extend(read_records(Trickle(data, sizes or [1 << 20]), record_format, skips))
        except RecordError as error:
            return records, str(error)
    return records, None


def number_at(framed, position):
    """Which record a byte belongs to, from 0."""
    return sum(end <= position for end in itertools.accumulate(map(len, framed)))


def test_the_bytes_that_the_originals_write():
    hello = bytes.fromhex("0500000000000000eab2043e68656c6c6fbb1f1c19")
    assert read(hello + bytes.fromhex("000000000000000029039807d8ea82a2"), "TFRecord") == ([b"hello", b""], None)
    assert read(bytes.fromhex("0a23d7ce0500000068656c6c6f000000"), "RecordIO") == ([b"hello"], None)


@pytest.mark.skipif(sys.platform != "linux", reason="the library is built only for Linux")
@pytest.mark.parametrize(
    ("record_format", "frame"), [("TFRecord", tfrecord), ("RecordIO", recordio), ("TextLine", lambda r: r + b"\n")]
)
def test_the_scanner_takes_all_ordinary_records_that_it_has_room_for(record_format, frame, monkeypatch):
    records = [b"x" * length for length in (0, 1, 7, 8, 9, 300, 64, 65, 1000, 3, 2)]
    data = b"".join(map(frame, records))
    (block,) = framing.PARSERS[record_format](io.BytesIO(data), "", 0).blocks()
    assert isinstance(block, Spans)
    assert list(block) == records
    monkeypatch.setattr(scanner, "_MOST_RECORDS", 5)
    assert read(data, record_format) == (records, None)


@given(payloads, cuts)
def test_tfrecords_come_back(records, sizes):
    assert read(b"".join(map(tfrecord, records)), "TFRecord", sizes) == (records, None)


@given(in_parts, cuts)
def test_recordio_comes_back_with_its_parts_joined(records, sizes):
    data = b"".join(recordio(*parts) for parts in records)
    assert read(data, "RecordIO", sizes) == (list(map(b"".join, records)), None)


@given(st.lists(st.sampled_from([b"\n", b"\r", b"a", b"\0", b"\xff", b"long" * 30])).map(b"".join), cuts)
def test_lines_split_at_newlines_alone(text, sizes):
    assert read(text, "TextLine", sizes) == ([line.removesuffix(b"\n") for line in io.BytesIO(text)], None)


@given(some_payloads, cuts, st.data())
def test_any_damaged_byte_of_a_tfrecord_is_found_and_its_record_named(records, sizes, data):
    framed = list(map(tfrecord, records))
    position = data.draw(st.integers(0, sum(map(len, framed)) - 1))
    got, error = read(flipped(b"".join(framed), position, data.draw(st.integers(1, 255))), "TFRecord", sizes)
    number = number_at(framed, position)
    assert got == records[:number]
    assert f"record {number + 1}, at byte {sum(map(len, framed[:number]))}, is corrupt" in error


@given(in_parts, cuts, st.sampled_from(["TFRecord", "RecordIO"]), st.data())
def test_a_stream_cut_inside_a_record_is_truncated(records, sizes, record_format, data):
    whole = list(map(b"".join, records))
    is_padded = record_format == "RecordIO"
    framed = [recordio(*parts) for parts in records] if is_padded else list(map(tfrecord, whole))
    kept = data.draw(st.integers(1, len(framed[-1]) - 1))
    got, error = read(b"".join(framed[:-1]) + framed[-1][:kept], record_format, sizes)
    if is_padded and kept >= len(framed[-1]) - -len(records[-1][-1]) % 4:  # nothing but padding is lost
        assert (got, error) == (whole, None)
    else:
        assert got == whole[:-1]
        assert re.search(rf"record {len(whole)}, .* is truncated", error)


@given(st.lists(st.booleans(), max_size=25), st.integers(0, 3), cuts)
def test_corrupt_records_are_skipped_up_to_the_limit_in_a_row(is_bad, limit, sizes):
    records = [b"%05d" % number for number in range(len(is_bad))]
    data = b"".join(flipped(tfrecord(r), 12) if bad else tfrecord(r) for r, bad in zip(records, is_bad, strict=True))
    fatal = next((n for n in range(limit, len(is_bad)) if all(is_bad[n - limit : n + 1])), None)
    got, error = read(data, "TFRecord", sizes, limit)
    assert got == [record for record, bad in zip(records[:fatal], is_bad, strict=False) if not bad]
    assert error is None if fatal is None else f"record {fatal + 1}," in error


@given(st.binary(max_size=60), st.sampled_from([b"", recordio(b"")[:4]]), st.sampled_from(list(framing.PARSERS)), cuts)
def test_noise_gives_records_or_a_record_error(noise, start, record_format, sizes):
    records, _ = read(start + noise, record_format, sizes)
    assert sum(map(len, records)) <= len(start + noise)


@pytest.mark.parametrize("seed", range(4))
def test_records_of_all_sizes_over_many_blocks(seed, capsys):
    chance = random.Random(seed)
    records = [chance.randbytes(int(2 ** chance.uniform(0, 22.5))) for _ in range(60)]
    framed = list(map(tfrecord, records))
    assert read(b"".join(framed), "TFRecord") == (records, None)
    assert read(b"".join(map(recordio, records)), "RecordIO") == (records, None)
    lines = [record.replace(b"\n", b" ") for record in records]
    assert read(b"\n".join(lines), "TextLine") == (lines, None)
    for number in (bad := chance.sample(range(60), 9)):
        framed[number] = flipped(framed[number], chance.randrange(12, len(framed[number])))
    assert read(b"".join(framed), "TFRecord", skips=9) == ([r for n, r in enumerate(records) if n not in bad], None)
    assert re.findall(r"record (\d+),.* skipped", capsys.readouterr().err) == [str(n + 1) for n in sorted(bad)] * 2


@pytest.mark.parametrize(
    ("data", "record_format", "complaint"),
    [
        (tfrecord(b"x", length=1 << 60), "TFRecord", "has 1,152,921,504,606,846,976 bytes"),
        (tfrecord(b"x", length=(1 << 64) - 1), "TFRecord", "a record may have 1,073,741,824"),
        (recordio(b"")[:4] + struct.pack("<I", (1 << 29) - 1), "RecordIO", "is truncated"),
        (recordio(b"a", b"b")[12:], "RecordIO", "flag 3 is out of place"),
        (recordio(b"a", b"b")[:12] + recordio(b"c"), "RecordIO", "flag 0 is out of place"),
        (tfrecord(b"hello"), "RecordIO", "no RecordIO"),
        (recordio(b"hello, world"), "TFRecord", 'looks like record_format="RecordIO"'),
        (gzip.compress(tfrecord(b"hello")), "TFRecord", 'compression = "Gzip"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_is_named_and_takes_no_memory(data, record_format, complaint):
    read(tfrecord(b""), "TFRecord")
    tracemalloc.start()
    records, error = read(data, record_format)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert records == []
    assert complaint in error
    assert peak < 1_000_000


def test_a_line_or_a_record_in_parts_cannot_grow_without_end(monkeypatch):
    monkeypatch.setattr(framing, "MAX_RECORD_BYTES", 100)
    assert "record 2, at byte 2, has" in read(b"a\n" + bytes(500), "TextLine", [7])[1]
    assert "more than the 100 bytes" in read(recordio(*[bytes(40)] * 3), "RecordIO", [7])[1]


def protobuf_end(message):
    """Where a message of length-delimited fields ends, by its own lengths."""
    position = 0
    while position < len(message):
        assert message[position] & 7 == 2
        length, shift, position = 0, 0, position + 1
        while shift == 0 or message[position - 1] & 128:
            length, shift, position = length | (message[position] & 127) << shift, shift + 7, position + 1
        position += length
    return position


def test_files_that_other_projects_wrote():
    counts = {"tfx_cifar10_train": 128, "tfx_cifar10_test": 128, "tfx_taxi": 424, "pipemode_100": 100}
    counts |= {"mlio_complete_records": 5, "mlio_split_records": 5, "mlio_test_image_0": 1}
    counts |= {"xgboost_train": 5, "xgboost_rectangular_sparse": 4}
    found = {}
    for path in shared("data/records").glob("*/*"):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            record_format = {"tfrecord": "TFRecord", "recordio": "RecordIO"}[path.parent.name]
            found[path.name.partition(".")[0]] = list(read_records(file, record_format))
    assert {name: len(records) for name, records in found.items()} == counts
    assert found.pop("pipemode_100")[-1] == b"hello world 99"
    (image,) = found.pop("mlio_test_image_0")
    assert (image[24:27], image[-2:]) == (b"\xff\xd8\xff", b"\xff\xd9")
    assert all(protobuf_end(record) == len(record) for records in found.values() for record in records)
