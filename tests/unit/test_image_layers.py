"""What layers become on the disk, friendly ones and hostile ones."""

import bz2
import gzip
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.images import file_tree, limits
from trainshed.images.entries import Entry, Type
from trainshed.images.errors import ImageError
from trainshed.images.file_tree import FileTree
from trainshed.images.layer_stream import zstd

from support import images
from support.images import build_image, contents, file, folder, hard_link, link, tar


@pytest.fixture
def unpack(puller, tmp_path):
    """A function that gets the image of these layers."""
    return lambda *layers, **options: puller.get(build_image(tmp_path / "image", *layers, **options))


@pytest.fixture
def refusal(puller, tmp_path):
    """A function that gives the message with which the image of these layers is refused."""
    return lambda *layers, **options: puller.refusal(build_image(tmp_path / "image", *layers, **options))


def test_whiteouts_remove_only_what_lower_layers_have(unpack):
    lower = dict.fromkeys(["gone", "tree/a", "tree/sub/b", "opaque/old", "opaque/sub/old", "again/old", "kept"], "old")
    upper = {
        ".wh.gone": "",
        ".wh.tree": "",
        ".wh.never-was": "",
        "opaque/sub/new": "new",
        "opaque/.wh..wh..opq": "",
        "again/new": "new",
        ".wh.again": "",
        ".wh...": "",
    }
    image = unpack(lower, upper)
    assert contents(image) == {"kept": "old", "opaque/sub/new": "new", "again/new": "new"}
    assert sorted(os.listdir(image.root)) == ["again", "kept", "opaque"]


def test_links_are_followed_inside_the_root(unpack, tmp_path):
    run, top = f"{tmp_path}/run", f"{tmp_path}/d"
    lower = {
        "usr/lib/old": "",
        "lib": link("usr/lib"),
        "var/run": link(run),
        "up": link("../../.."),
        "bin": link("lib"),
    }
    upper = {"lib/a": "a", "lib/.wh.old": "", "var/run/b": "b", "up/c": "c", top: "d"}
    replacing = {"bin": folder(), "bin/.wh..wh..opq": "", "bin/e": "e"}
    image = unpack(lower, upper, replacing)
    assert contents(image) == {"usr/lib/a": "a", f"{run[1:]}/b": "b", "c": "c", top[1:]: "d", "bin/e": "e"}
    assert os.readlink(f"{image.root}/var/run") == run


def test_hard_links_share_a_file_until_one_is_replaced(unpack):
    image = unpack({"a": "old", "b": hard_link("a")}, {"c": hard_link("./a"), "a": "new"})
    assert contents(image) == {"a": "new", "b": "old", "c": "old"}
    assert os.path.samefile(f"{image.root}/b", f"{image.root}/c")


def test_a_layer_may_come_twice(unpack):
    assert contents(unpack({"a": "1"}, {"a": "2"}, {"a": "1"})) == {"a": "1"}


def test_a_file_system_without_hard_links_gets_copies(unpack, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    image = unpack({"a": file("1", 0o555)})
    assert contents(image) == {"a": "1"}
    assert stat.S_IMODE(os.stat(f"{image.root}/a").st_mode) == 0o555


def test_attributes_are_kept_but_give_nobody_any_rights(unpack, puller, tmp_path):
    layer = {
        "tmp": folder(0o1777),
        "home": folder(0o750, uid=1000, gid=100, mtime=5),
        "home/su": file("", 0o6755, uid=7, gid=8, mtime=6),
        "home/link": link("su", uid=9, gid=9, mtime=7),
        "fifo": {"type": tarfile.FIFOTYPE, "mode": 0o640},
        "dev/null": {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3},
        "disk": {"type": tarfile.BLKTYPE, "devmajor": 8, "mode": 0o666},
        "caf\udce9": "not UTF-8",
    }
    image = unpack(layer)
    found = {name: os.lstat(f"{image.root}/{name}") for name in ("tmp", "home", "home/su", "home/link", "fifo")}
    modes = ["drwxrwxrwt", "drwxr-x---", "-rwxr-xr-x", "lrwxrwxrwx", "prw-r-----"]
    assert [stat.filemode(status.st_mode) for status in found.values()] == modes
    assert [status.st_mtime for status in found.values()][1:4] == [5, 6, 7]
    owners = [(status.st_uid, status.st_gid) for status in found.values()][1:4]
    assert image.has_owners == (os.geteuid() == 0)
    assert owners == ([(1000, 100), (7, 8), (9, 9)] if image.has_owners else [(os.geteuid(), os.getegid())] * 3)
    assert sorted(os.listdir(image.root)) == ["caf\udce9", "dev", "fifo", "home", "tmp"]
    assert puller.said.endswith("are left out: /disk.")
    assert stat.S_IMODE((tmp_path / "cache/images").stat().st_mode) == 0o700


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress, bz2.compress, lzma.compress])
def test_any_compression_is_read_and_its_damage_is_told(unpack, refusal, compress):
    assert contents(unpack({"a": "1"}, compress=compress)) == {"a": "1"}
    cut = refusal({"a": "2" * 100_000}, compress=lambda archive: compress(archive)[: len(compress(archive)) // 2])
    assert "is not a whole tar archive" in cut


def test_archives_without_their_padding_are_read_as_docker_reads_them(unpack):
    assert contents(unpack(b"", tar({"a": "1"})[:513], tar({"b": "2"})[:1024])) == {"a": "1", "b": "2"}


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ({"../escaped": "x"}, "leads outside"),
        ({"a": hard_link("../../missing")}, "leads outside"),
        ({"a": hard_link("missing")}, "which is not a file"),
        ({"a": folder(), "b": hard_link("a")}, "which is not a file"),
        ({"a": link("a"), "a/b": ""}, "a loop of links"),
        ({"a": "", "a/b": ""}, "leads through a file"),
        ({".": link("a")}, "the root is not a folder"),
        ({"a": link("")}, "is empty"),
        ({"a" * 256: ""}, "too long"),
        ({"a": link("b/" * 2000), "a/" + "c/" * 2000 + "d": ""}, "too long"),
        ({"a": file(uid=2**40)}, "impossible owner"),
        ({"a": file(pax_headers={"mtime": "nan"})}, "impossible time"),
        ({"a": {"type": b"Z"}}, "no known type"),
        (tar({"a": "12345"})[:515], "unexpected end of data"),
        (tar({"a": ""})[:512] + b"garbage!" * 64 + tar({"b": ""}), "not a whole tar archive"),
        (b"not a tar archive", "not a whole tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_refused_with_its_cause(refusal, tmp_path, layer, cause):
    assert cause in refusal(layer)
    assert not list(tmp_path.glob("cache/images/roots/*/"))


def test_a_layer_must_have_its_diff_id_and_its_digest(refusal, puller, tmp_path):
    assert "is damaged or was changed" in refusal({"a": "1"}, compress=lambda _: tar({"a": "2"}))
    assert not list(tmp_path.glob("cache/images/layers/*/*"))

    reference = build_image(tmp_path / "changed", base=tar({"a": "1"}))
    images.blob_path(tmp_path / "changed", images.digest_of(tar({"a": "1"}))).write_bytes(
        gzip.compress(tar({"a": "1"}))
    )
    assert "is damaged or was changed" in puller.refusal(reference)


def test_limits_hold_for_all_layers_together(unpack, refusal, monkeypatch):
    monkeypatch.setenv("TRAINSHED_IMAGE_LIMIT_GB", "0.001")
    half = {"a": bytes(600_000)}
    unpack(half)
    assert "over 1.0 MB. To allow more, set TRAINSHED_IMAGE_LIMIT_GB" in refusal(half, {"b": bytes(600_000)})
    assert "over 1.0 MB" in refusal({"a/" * 300 + "b": ""})
    sparse = {"GNU.sparse.map": "0,1", "GNU.sparse.size": str(10**12)}
    assert "over 1.0 MB" in refusal({"sparse": file("1", pax_headers=sparse)})
    assert "long after its last entry" in refusal(tar({"a": ""}) + bytes(17 << 20))

    monkeypatch.setattr(limits, "MAX_ENTRIES", 10)
    assert "over 10 files and folders" in refusal(dict.fromkeys("abcdef", ""), dict.fromkeys("ghijkl", ""))
    monkeypatch.setattr(file_tree, "_MAX_STEPS", 100)
    assert "over 100 steps" in refusal({"a": link("./" * 200), "a/b": ""})
    monkeypatch.setattr(file_tree, "_MAX_TEXT_BYTES", 1000)
    assert "its paths and links take over" in refusal({"a": link("b" * 1001)})
    monkeypatch.setenv("TRAINSHED_IMAGE_LIMIT_GB", "much")
    assert "must be a number of gigabytes" in refusal({"c": ""})


def paths(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3).map("/".join)


@st.composite
def plain_entries(draw):
    """An entry without links: a file, a folder or a whiteout."""
    *parents, name = draw(paths("ab")).split("/")
    name = draw(st.sampled_from([name, name, f".wh.{name}", ".wh..wh..opq"]))
    kind = Type.FILE if name.startswith(".wh.") else draw(st.sampled_from([Type.FILE, Type.FOLDER]))
    return Entry("/".join([*parents, name]).encode(), kind)


def by_the_specification(layers):
    """Each path's type, by OCI's rule: a layer's whiteouts come first. None if an entry lies below a file."""
    found = {}
    for layer in layers:
        whiteouts = [entry for entry in layer if b".wh." in entry.path]
        for entry in whiteouts:
            gone = entry.path.replace(b".wh..wh..opq", b"").replace(b".wh.", b"")
            found = {path: kind for path, kind in found.items() if not path.startswith(gone)}
        for entry in layer:
            is_opaque = entry.path.endswith(b".opq")
            if entry in whiteouts and not is_opaque:
                continue
            steps = entry.path.split(b"/")
            for depth in range(1, len(steps)):
                if found.setdefault(b"/".join(steps[:depth]), Type.FOLDER) is Type.FILE:
                    return None
            if entry.type is Type.FILE:
                found = {path: kind for path, kind in found.items() if not path.startswith(entry.path)}
            if not is_opaque:
                found[entry.path] = entry.type
    return found


@given(st.lists(st.lists(plain_entries(), max_size=5), max_size=4))
def test_layers_apply_as_the_specification_says(layers):
    tree = FileTree(limits.Budget())
    try:
        for layer in layers:
            tree.apply(layer)
    except ImageError:
        # As for Docker, a file is in the way until its whiteout has come.
        files = {entry.path + b"/" for layer in layers for entry in layer if entry.type is Type.FILE}
        assert any(entry.path.startswith(tuple(files)) for layer in layers for entry in layer)
    else:
        assert {path: entry.type for path, entry in tree.walk() if path != b"."} == by_the_specification(layers)


HOSTILE_PATHS = paths(["a", "a", "b", "victim", ".wh.victim", ".wh..wh..opq", ".wh..."])
HOSTILE_TARGETS = st.sampled_from(["OUTSIDE", "OUTSIDE/victim", "../" * 20 + "OUTSIDE", "a", "a/victim"])
HOSTILE_ENTRIES = st.one_of(
    st.just(file("changed", 0o4777, uid=7)),
    st.just(folder(0o000, uid=7)),
    st.builds(link, HOSTILE_TARGETS, uid=st.just(7)),
    st.builds(hard_link, HOSTILE_TARGETS),
)


@settings(max_examples=settings().max_examples // 2)
@given(layers=st.lists(st.lists(st.tuples(HOSTILE_PATHS, HOSTILE_ENTRIES), max_size=4), min_size=1, max_size=2))
def test_no_layer_reaches_outside_its_place(puller, tmp_path, layers):
    def aimed(entry):
        return entry | {"linkname": entry.get("linkname", "").replace("OUTSIDE", str(outside))}

    def state():
        return [(path, path.stat()[:7], path.stat().st_ctime_ns) for path in (outside, *outside.iterdir())]

    outside = Path(tempfile.mkdtemp(dir=tmp_path))
    (outside / "victim").write_text("unchanged")
    before = state()
    reference = build_image(tmp_path / "image", *[[(path, aimed(entry)) for path, entry in layer] for layer in layers])
    with suppress(ImageError):
        puller.get(reference)
    assert state() == before
    shutil.rmtree(outside)
    assert sorted(os.listdir(tmp_path)) == ["cache", "image"]
