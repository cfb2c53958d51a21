"""Copying, measuring, removing and decoding files."""

import codecs
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.system.files import copy_content, copy_file, decode_text, remove_tree, size_of

from support.folders import make_deep

MIB = 1 << 20


def test_a_sparse_file_stays_sparse(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    with source.open("wb") as file:
        for offset in (MIB + 1, 9 * MIB):
            file.seek(offset)
            file.write(b"data")
        file.truncate(20 * MIB)
    target.write_bytes(b"old" * MIB)
    copy_file(source, target)
    assert target.read_bytes() == source.read_bytes()
    assert target.stat().st_blocks * 512 < MIB
    assert target.stat().st_mtime_ns == source.stat().st_mtime_ns


@pytest.mark.parametrize("size", [0, 5, 2 * MIB + 1, 4 * MIB])
@pytest.mark.parametrize("in_kernel", [True, False])
def test_exactly_the_size_asked_for_is_copied(tmp_path, monkeypatch, size, in_kernel):
    if not in_kernel:
        monkeypatch.delattr(os, "copy_file_range", raising=False)
    content = random.Random(0).randbytes(3 * MIB)
    (tmp_path / "source").write_bytes(content)
    with (tmp_path / "source").open("rb") as source, (tmp_path / "target").open("wb") as target:
        copy_content(source.fileno(), target.fileno(), size)
    assert (tmp_path / "target").read_bytes() == content[:size].ljust(size, b"\0")


def test_a_fifo_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="Not a regular file"):
        copy_file(tmp_path / "fifo", tmp_path / "copy")


def test_a_folder_of_any_depth_is_measured_and_removed(tmp_path):
    make_deep(tmp_path / "tree", 3000)
    make_deep(tmp_path / "outside", 1)
    (tmp_path / "tree/link").symlink_to("../outside")
    (tmp_path / "tree/deep").chmod(0o500)
    assert size_of(tmp_path / "tree") == size_of(tmp_path / "outside") >= 8192
    (tmp_path / "tree/deep/deep").chmod(0)
    remove_tree(tmp_path / "tree")
    remove_tree(tmp_path / "tree")
    assert os.listdir(tmp_path) == ["outside"]
    assert size_of(tmp_path / "outside") >= 8192


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["é", "5 €", "# °C\nnumpy\n", "µ/\n*.pt\n", "“½”", "# coding: cp1252, Zürich\n"])
def test_even_a_short_text_of_symbols_is_read_as_it_was_saved(text, encoding):
    assert decode_text(text.replace("\n", "\r\n").encode(encoding)) == text


def test_a_comment_in_another_encoding_spoils_only_itself():
    assert decode_text("# 。データ\nnumpy\n".encode("shift_jis")).endswith("\nnumpy\n")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode()) == text


@given(st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE, b"+/v8"]), st.binary())
def test_any_bytes_give_some_text(mark, data):
    assert "\r" not in decode_text(mark + data)
