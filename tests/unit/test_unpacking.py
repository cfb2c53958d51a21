"""The limits on an archive's headers, paths and entries."""

import gzip
import os
import subprocess
import tarfile
import tracemalloc

import pytest

from trainshed.core.errors import InputError
from trainshed.storage import unpacker
from trainshed.system.files import remove_tree


def header(name, kind=tarfile.REGTYPE, size=0, link="", form=tarfile.GNU_FORMAT):
    """The bytes of one entry's header."""
    entry = tarfile.TarInfo(name)
    entry.type = kind
    entry.size = size
    entry.linkname = link
    return entry.tobuf(form)


def extension(kind, content):
    """A long name or a PAX header, with its content padded to whole blocks."""
    return header("extension", kind, len(content)) + content + bytes(-len(content) % 512)


def record(key, value):
    """One PAX record, which begins with its own length."""
    rest = f" {key}={value}\n"
    return f"{len(rest) + 7:07}{rest}".encode()


def link(name, text):
    return header(name, tarfile.SYMTYPE, link=text)


@pytest.fixture
def unpack(tmp_path):
    """Unpacks an archive of the given blocks, and checks that this takes little memory."""

    def unpack(*blocks):
        with gzip.open(tmp_path / "model.tar.gz", "wb", 1) as file:
            file.writelines([*blocks, bytes(1024)])
        tracemalloc.start()
        try:
            unpacker.unpack(tmp_path / "model.tar.gz", tmp_path / "model", 10**6)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 16 << 20
        return tmp_path / "model"

    yield unpack
    remove_tree(tmp_path / "model")


SPARSE = record("GNU.sparse.major", 1) + record("GNU.sparse.minor", 0)
LONG_PATH = "/".join(["d" * 250] * 16)  # with the folder's own place, longer than the system takes
# For each fault, a function that makes its blocks, and what the error says.
REFUSED = {
    "long name": (lambda: [extension(tarfile.GNUTYPE_LONGNAME, bytes(32 << 20))], "headers take over 1 MiB"),
    "long link": (lambda: [header("x", tarfile.GNUTYPE_LONGLINK, 8 << 30)], "headers take over 1 MiB"),
    "pax": (lambda: [header("a"), header("x", tarfile.XHDTYPE, 1 << 30)], "headers take over 1 MiB"),
    "sparse map": (
        lambda: [extension(tarfile.XHDTYPE, SPARSE), header("a"), b"999999999\n" + b"1234567\n" * 200_000],
        "headers take over 1 MiB",
    ),
    "chain": (lambda: [extension(tarfile.GNUTYPE_LONGNAME, b"a")] * 5000, "hundreds of headers"),
    "many": (lambda: [extension(tarfile.GNUTYPE_LONGNAME, b"a" + bytes(10**6)), header("a")] * 300, "over 256 MiB"),
    "records": (lambda: [extension(tarfile.XHDTYPE, b"2 " * 400_000 + b"=")], "malformed"),
    "digits": (lambda: [extension(tarfile.XHDTYPE, record("comment", "1" * 900_000))], "255 digits"),
    "globals": (lambda: [extension(tarfile.XGLTYPE, b"".join(record(f"k{n}", 1) for n in range(99)))], "64 global"),
    "negative": (lambda: [header("a"), extension(tarfile.XHDTYPE, record("size", -1536))], "size is wrong"),
    "deep": (lambda: [header("d/" * 2048 + "f")], "over 4,096 bytes"),
    "name": (lambda: [header("n" * 300)], "File name too long"),
    "nul": (lambda: [extension(tarfile.XHDTYPE, record("path", "a\0b"))], "NUL"),
    "far link": (lambda: [link(f"{LONG_PATH}/up", "../" * 16), link("out", f"{LONG_PATH}/up/..")], "leads outside"),
    "folder on file": (lambda: [header("a"), header("a", tarfile.DIRTYPE)], "File exists"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_an_archive_past_a_limit_is_refused_in_little_memory(unpack, fault):
    blocks, complaint = REFUSED[fault]
    with pytest.raises(InputError, match=complaint) as caught:
        unpack(*blocks(), header("last"))
    assert len(str(caught.value)) < 1000


def test_too_many_entries_are_refused_before_they_are_written(unpack, monkeypatch, tmp_path):
    monkeypatch.setattr(unpacker, "MAX_ENTRIES", 1000)
    monkeypatch.setattr(unpacker, "_COUNT_AHEAD_AT", 10)
    with pytest.raises(InputError, match="over 1,000 files"):
        unpack(*(header(f"{number:0120}") for number in range(1001)))
    assert len(os.listdir(tmp_path / "model")) < 10


def test_folders_that_paths_only_imply_are_counted(unpack, monkeypatch):
    monkeypatch.setattr(unpacker, "_MAX_IMPLIED_FOLDERS", 100)
    with pytest.raises(InputError, match="over 100 unlisted folders"):
        unpack(header("a/" * 60 + "f"), header("b/" * 60 + "f"))


def test_the_longest_path_and_every_link_that_stays_inside_are_unpacked(unpack):
    deep = "d/" * 2047
    folder = unpack(
        header(f"./{deep}ff", size=2, form=tarfile.PAX_FORMAT) + b"hi".ljust(512, b"\0"),
        header(f"{deep}ff", tarfile.LNKTYPE, link=f"{deep}ff"),
        header("caf\udce9", tarfile.LNKTYPE, link=f"{deep}ff"),
        link("back", "../model/caf\udce9"),
        link("loop", "loop"),
        link("near", deep),
    )
    assert [(folder / name).read_text() for name in ("caf\udce9", "back", "near/ff")] == ["hi"] * 3


@pytest.mark.parametrize("flags", ["--format=gnu -z", "--format=pax -j", "--format=pax --sparse-version=0.1 -J", ""])
def test_what_gnu_tar_makes_is_unpacked(tmp_path, flags):
    if b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True, check=True).stdout:
        pytest.skip("needs GNU tar")
    source = tmp_path / "source" / ("é" * 100)
    source.parent.mkdir()
    with source.open("wb") as file:
        for offset in range(0, 4_000_000, 100_000):
            file.seek(offset)
            file.write(b"data")
    packing = subprocess.run(
        ["tar", "-S", *flags.split(), "-cf", "a.tar", "-C", "source", "."], cwd=tmp_path, check=False
    )
    if packing.returncode:
        pytest.skip("needs tar's compressor")
    unpacker.unpack(tmp_path / "a.tar", tmp_path / "model", 10**7)
    assert (tmp_path / "model" / source.name).read_bytes() == source.read_bytes()
