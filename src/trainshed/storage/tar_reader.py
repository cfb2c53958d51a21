"""Reading the entries of a tar archive in bounded memory and time.

tarfile believes whatever size a header claims, reads it into memory, and keeps every entry that it has seen.
"""

import bz2
import gzip
import lzma
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from trainshed.core.errors import InputError

_BLOCK = tarfile.BLOCKSIZE
_MOST_ENTRY_HEADER_BYTES = 1 << 20  # a name, attributes, and the map of a sparse file
_MOST_HEADER_BYTES = 256 << 20  # of all long names and PAX records
_MOST_GLOBAL_RECORDS = 64
_MOST_PADDING = 16 << 20
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENSION_TYPES = (*_PAX_TYPES, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_RECORD_START = re.compile(rb"([0-9]{1,9}) [^=\n]{1,1024}=")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_MOST_DIGITS = 255  # in a row; a file's name can have no more


@contextmanager
def open_archive(path: Path) -> Iterator["Archive"]:
    with _decompressed(path) as stream:
        yield Archive(stream)


class Archive:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = _MeteredStream(stream)
        with self._stream.reading_headers():  # tarfile reads the first entry's at once
            self._tar = tarfile.TarFile(fileobj=cast(Any, self._stream), tarinfo=_Header)

    @property
    def comment(self) -> str:
        """That of the global PAX header, if there is one."""
        return self._tar.pax_headers.get("comment", "")

    def entries(self) -> Iterator[tarfile.TarInfo]:
        while True:
            with self._stream.reading_headers():
                entry = self._tar.next()
            if entry is None:
                break
            cast(Any, self._tar).members.clear()
            if len(self._tar.pax_headers) > _MOST_GLOBAL_RECORDS:  # they are copied into every entry
                raise InputError(f"it has over {_MOST_GLOBAL_RECORDS} global PAX records")
            stored_bytes = self._tar.offset - entry.offset_data
            if entry.size < 0 or not 0 <= stored_bytes < entry.size + _BLOCK:
                raise tarfile.ReadError("an entry's size is wrong")
            entry.name = entry.pax_headers.get("GNU.sparse.name", entry.name)  # tarfile may take its stand-in
            yield entry
        self._stream.seek(_MOST_PADDING, 1)  # gzip's checksum lies behind the padding, where tarfile does not go

    def content(self, entry: tarfile.TarInfo) -> IO[bytes]:
        """The bytes of a regular file."""
        content = self._tar.extractfile(entry)
        assert content
        return content


def has_more_entries(path: Path, most: int) -> bool:
    """Whether a look at the plain headers alone finds more than `most` entries. It is far quicker than tarfile."""
    count = 0
    with _decompressed(path) as stream:
        while count <= most:
            header = stream.read(_BLOCK)
            size = header[124:136].strip(b" \0")
            if not re.fullmatch(b"[0-7]+", size):  # the end, or a file whose size needs more than this
                return False
            if header[156:157] not in _EXTENSION_TYPES:
                count += 1
            if blocks := -(-int(size, 8) // _BLOCK):
                stream.seek(blocks * _BLOCK, 1)
    return True


@contextmanager
def _decompressed(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        start = file.peek(10)
        stream: Any = file
        if start.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=file)
        elif re.match(rb"BZh[1-9]1AY&SY", start):
            stream = bz2.BZ2File(file)
        elif start.startswith((b"\xfd7zXZ\0", b"\x5d\0\0")):
            stream = lzma.LZMAFile(file)  # noqa: SIM115
        with stream:
            yield stream


class _MeteredStream:
    """The archive's bytes, of which only so many may be read as headers."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek, self.tell = stream.seek, stream.tell
        self._room: int | None = None  # for the present entry's headers, while they are being read
        self._extension_bytes = 0
        self._are_records_next = False

    def seekable(self) -> bool:
        return True

    @contextmanager
    def reading_headers(self) -> Iterator[None]:
        self._room = _MOST_ENTRY_HEADER_BYTES
        try:
            yield
        except RecursionError:
            raise InputError("an entry has hundreds of headers") from None
        except (ValueError, IndexError):
            raise tarfile.ReadError("invalid header") from None
        finally:
            self._room = None

    def expect_extension(self, size: int, *, is_pax: bool) -> None:
        """Announce that the next read is of a long name, or of PAX records."""
        self._are_records_next = is_pax
        self._extension_bytes += size
        if size <= _MOST_ENTRY_HEADER_BYTES and self._extension_bytes > _MOST_HEADER_BYTES:
            raise InputError(f"its long names and PAX headers take over {_MOST_HEADER_BYTES >> 20} MiB")

    def read(self, size: int) -> bytes:
        if self._room is not None:
            if not 0 <= size <= self._room:
                raise InputError(f"an entry's headers take over {_MOST_ENTRY_HEADER_BYTES >> 20} MiB")
            self._room -= size
        data = self._stream.read(size)
        if self._are_records_next:
            self._are_records_next = False
            _check_records(data.rstrip(b"\0"))
        return data


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: Any) -> Any:
        """tarfile's hook for subclasses, which it calls after each block that is a header."""
        if self.type in _EXTENSION_TYPES:
            archive.fileobj.expect_extension(max(0, self.size), is_pax=self.type in _PAX_TYPES)
        return cast(Any, super())._proc_member(archive)


def _check_records(data: bytes) -> None:
    """Before Python 3.11.10, malformed PAX records take tarfile time and memory that grow with their square."""
    position = 0
    while position < len(data):
        start = _RECORD_START.match(data, position)
        end = position + int(start[1]) if start else 0
        if not start or end <= start.end() or data[end - 1 : end] != b"\n":
            raise InputError("a PAX header is malformed")
        position = end
    if b"0" * (_MOST_DIGITS + 1) in data.translate(_DIGITS_TO_ZERO):
        raise InputError(f"a PAX header holds a number of over {_MOST_DIGITS} digits")
