"""Telling from a file's content whether its end is missing, for the formats that checkpoints have.

Nothing is unpickled or otherwise run.
"""

import json
import math
import pickletools
import re
import struct
import zipfile
from collections import deque
from typing import BinaryIO, NamedTuple

from trainshed.storage.checkpoints.host import databases
from trainshed.storage.checkpoints.survey import Proof

_MAX_PARSED_BYTES = 8 << 20
_HEAD_BYTES = 64

_ZIP_START = b"PK\x03\x04"
_HDF5_START = b"\x89HDF\r\n\x1a\n"
_NUMPY_START = b"\x93NUMPY"
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")  # protocols 2 to 5
_PICKLE_END = b"."
_SAFETENSORS_LENGTH_BYTES = 8  # the length of the JSON header, which follows it
_KEY_TO_REFERENCE = 7  # in PyTorch's pickle, a storage's key is within this many operations before its reference
_TABLE_FOOTER = struct.pack("<Q", 0xDB4775248B80FB57)  # ends the .index file of a TensorFlow checkpoint


class Finding(NamedTuple):
    """What a file's format shows."""

    proof: Proof = Proof.NONE
    is_readable: bool | None = None


_WHOLE = Finding(Proof.CERTAIN, is_readable=True)
_HAS_AN_END = Finding(Proof.LIKELY, is_readable=True)
_TORN = Finding(Proof.CUT, is_readable=False)
_UNREADABLE = Finding(Proof.NONE, is_readable=False)  # it may never have been of this format


def examine(file: BinaryIO, name: str, size: int) -> Finding:
    """Check a closed file against the format that its first bytes or its name claim."""
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    try:
        if head.startswith(_ZIP_START):
            return _zip(file)
        if head.startswith(_HDF5_START):
            return _hdf5(head, size)
        if head.startswith(databases.MAGIC) and databases.lacks_pages(head, size):
            return _TORN
        if head.startswith(_NUMPY_START):
            return _numpy(file, head, size)
        if name.endswith(".safetensors") and head.startswith(b"{", _SAFETENSORS_LENGTH_BYTES):
            return _safetensors(file, head, size)
        if name.endswith(".json") and size <= _MAX_PARSED_BYTES:
            return _json(file, head)
        if _PICKLE_START.match(head):
            return _ends_with(file, size, _PICKLE_END)
        if name.endswith(".index"):
            return _ends_with(file, size, _TABLE_FOOTER)
    except (ValueError, LookupError, TypeError, RuntimeError, EOFError, OSError, struct.error, zipfile.BadZipFile):
        return _UNREADABLE
    return Finding()


def _zip(file: BinaryIO) -> Finding:
    """Check a zip archive. `torch.save` ends its archive properly after an exception too, but without all tensors."""
    if not zipfile.is_zipfile(file):
        return _TORN
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "data.pkl" not in members:
            is_torchs = members.keys() <= {"version", "byteorder", ".data/serialization_id"} and "version" in members
            return _TORN if is_torchs else _HAS_AN_END
        index = members["data.pkl"]
        if index.compress_type != zipfile.ZIP_STORED or index.file_size > _MAX_PARSED_BYTES:
            return _HAS_AN_END
        keys = _storage_keys(archive.read(index))
    return _WHOLE if all(f"data/{key}" in members for key in keys) else _TORN


def _storage_keys(pickled: bytes) -> set[str]:
    """The tensors' storages that PyTorch's pickle refers to. Each key stands shortly before its reference."""
    keys: set[str] = set()
    recent: deque[object] = deque(maxlen=_KEY_TO_REFERENCE)
    for operation, argument, _ in pickletools.genops(pickled):
        if operation.name == "BINPERSID":
            keys.update(value for value in recent if isinstance(value, str) and value.isdecimal())
        recent.append(argument)
    return keys


def _hdf5(head: bytes, size: int) -> Finding:
    """Compare the size with the end that the superblock records, which is brought up to date last."""
    # The layout of the superblock depends on its version. In each, the end of the file is its third address.
    version = head[8]
    address_bytes = head[13] if version < 2 else head[9]
    addresses_start = {0: 24, 1: 28}.get(version, 12)
    start = addresses_start + 2 * address_bytes
    end = int.from_bytes(head[start : start + address_bytes], "little")
    if end == size:
        return _HAS_AN_END
    return _TORN if end > size else _UNREADABLE


def _numpy(file: BinaryIO, head: bytes, size: int) -> Finding:
    """Compare the size with the array's shape. A mapped array has its full size from the start, so that is no proof."""
    # After six bytes of magic and two of version comes the header's length, whose width depends on the version.
    layout = "<H" if head[6] == 1 else "<I"
    (header_bytes,) = struct.unpack_from(layout, head, 8)
    data_start = 8 + struct.calcsize(layout) + header_bytes
    file.seek(0)
    header = file.read(min(data_start, _MAX_PARSED_BYTES))
    described = re.search(rb"'descr': '[<>|][biufc](\d+)'.*'shape': \(([\d, ]*)\)", header)
    if not described:
        return Finding()
    item_bytes, shape = described.groups()
    data_bytes = int(item_bytes) * math.prod(map(int, re.findall(rb"\d+", shape)))
    return _TORN if size < data_start + data_bytes else Finding(is_readable=True)


def _safetensors(file: BinaryIO, head: bytes, size: int) -> Finding:
    """Compare the size with the header. Some writers set the size first, so that is no proof."""
    (header_bytes,) = struct.unpack_from("<Q", head)
    if header_bytes > _MAX_PARSED_BYTES:
        return Finding()
    data_start = _SAFETENSORS_LENGTH_BYTES + header_bytes
    if size < data_start:
        return _TORN
    file.seek(_SAFETENSORS_LENGTH_BYTES)
    tensors = json.loads(file.read(header_bytes))
    ends = [tensor["data_offsets"][1] for key, tensor in tensors.items() if key != "__metadata__"]
    return _TORN if size < data_start + max(ends, default=0) else Finding(is_readable=True)


def _json(file: BinaryIO, head: bytes) -> Finding:
    """Check that the file parses as JSON. Raises `ValueError` if it does not."""
    file.seek(0)
    json.load(file)
    has_closing_mark = head.lstrip().startswith((b"{", b"["))  # half of a bare number is a number too
    return _WHOLE if has_closing_mark else Finding(is_readable=True)


def _ends_with(file: BinaryIO, size: int, end: bytes) -> Finding:
    """Check a format whose only sign of being whole is its last bytes."""
    file.seek(max(0, size - len(end)))
    return _HAS_AN_END if file.read() == end else Finding()
