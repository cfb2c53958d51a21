"""Reading the entries of a tar archive in bounded memory and time.

tarfile believes whatever size a header claims, reads it into memory, and keeps every entry that it has seen.
"""

import bz2
import gzip
import lzma
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, Self, cast

from trainshed.core.errors import InputError

_BLOCK_BYTES = tarfile.BLOCKSIZE
_MAX_ENTRY_HEADER_BYTES = 1 << 20  # a name, attributes, and the map of a sparse file
_MAX_HEADER_BYTES = 256 << 20  # of all long names and PAX records
_MAX_GLOBAL_RECORDS = 64
_MAX_PADDING_BYTES = 16 << 20
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENSION_TYPES = (*_PAX_TYPES, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_RECORD_START = re.compile(rb"([0-9]{1,9}) [^=\n]{1,1024}=")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_MAX_DIGITS = 255  # in a row; a file's name can have no more

# Fields of a plain header
_SIZE_FIELD = slice(124, 136)
_TYPE_FIELD = slice(156, 157)

# How each kind of compressed file begins
GZIP_START = b"\x1f\x8b"
_BZIP2_START = re.compile(rb"BZh[1-9]1AY&SY")
_XZ_AND_LZMA_STARTS = (b"\xfd7zXZ\0", b"\x5d\0\0")
_LONGEST_START = 10


@contextmanager
def open_archive(path: Path) -> Iterator["Archive"]:
    """Open a tar archive that is plain, or compressed with gzip, bzip2 or xz."""
    with path.open("rb") as file, decompressed(file) as stream:
        yield Archive(stream)


class Archive:
    """A tar archive that is read once, from start to end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = _MeteredStream(stream)
        with self._stream.reading_headers():  # tarfile reads the first entry's at once
            self._tar = tarfile.TarFile(fileobj=cast(Any, self._stream), tarinfo=_Header)

    @property
    def comment(self) -> str:
        """The comment in the global PAX header, or an empty text."""
        return self._tar.pax_headers.get("comment", "")

    def entries(self) -> Iterator[tarfile.TarInfo]:
        """Yield each entry. Raises `InputError` or `tarfile.ReadError` for headers that are too large or wrong."""
        while True:
            with self._stream.reading_headers():
                entry = self._tar.next()
            if entry is None:
                break
            cast(Any, self._tar).members.clear()  # or tarfile would keep every entry in memory
            if len(self._tar.pax_headers) > _MAX_GLOBAL_RECORDS:  # they are copied into every entry
                raise InputError(f"it has over {_MAX_GLOBAL_RECORDS} global PAX records")
            stored_bytes = self._tar.offset - entry.offset_data
            if entry.size < 0 or not 0 <= stored_bytes < entry.size + _BLOCK_BYTES:
                raise tarfile.ReadError("an entry's size is wrong")
            # For a sparse file, tarfile may have taken the made-up name in the plain header.
            entry.name = entry.pax_headers.get("GNU.sparse.name", entry.name)
            yield entry
        # gzip's checksum lies behind the padding, where tarfile does not go.
        self._stream.seek(_MAX_PADDING_BYTES, os.SEEK_CUR)

    def content(self, entry: tarfile.TarInfo) -> IO[bytes]:
        """The bytes of a regular file."""
        content = self._tar.extractfile(entry)
        assert content
        return content


def has_more_entries(path: Path, most: int) -> bool:
    """Whether the archive has more than `most` entries. Reading only the plain headers is far quicker than tarfile."""
    count = 0
    with path.open("rb") as file, decompressed(file) as stream:
        while count <= most:
            header = stream.read(_BLOCK_BYTES)
            size = header[_SIZE_FIELD].strip(b" \0")
            if not re.fullmatch(b"[0-7]+", size):  # the end, or a file whose size needs more than this
                return False
            if header[_TYPE_FIELD] not in _EXTENSION_TYPES:
                count += 1
            content_blocks = (int(size, 8) + _BLOCK_BYTES - 1) // _BLOCK_BYTES
            if content_blocks:
                stream.seek(content_blocks * _BLOCK_BYTES, os.SEEK_CUR)
    return True


def decompressed(file: BufferedReader) -> IO[bytes]:
    """A file's content, decompressed as its first bytes call for."""
    start = file.peek(_LONGEST_START)
    stream: Any = file
    if start.startswith(GZIP_START):
        stream = gzip.GzipFile(fileobj=file)
    elif _BZIP2_START.match(start):
        stream = bz2.BZ2File(file)
    elif start.startswith(_XZ_AND_LZMA_STARTS):
        stream = lzma.LZMAFile(file)  # noqa: SIM115
    return cast(IO[bytes], stream)


class _MeteredStream:
    """The archive's bytes, with a limit on how many of them tarfile may read as headers."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.tell = stream.tell
        self._header_bytes_left: int | None = None  # for the present entry; None while no header is being read
        self._extension_bytes = 0
        self._are_records_next = False

    def seekable(self) -> bool:
        return True

    @contextmanager
    def reading_headers(self) -> Iterator[None]:
        """Count all that is read in this block as the headers of one entry."""
        self._header_bytes_left = _MAX_ENTRY_HEADER_BYTES
        try:
            yield
        except RecursionError:
            raise InputError("an entry has hundreds of headers") from None
        except (ValueError, IndexError):
            raise tarfile.ReadError("invalid header") from None
        finally:
            self._header_bytes_left = None

    def expect_extension(self, size: int, *, is_pax: bool) -> None:
        """Announce that the next read is of a long name, or of PAX records."""
        self._are_records_next = is_pax
        self._extension_bytes += size
        if size <= _MAX_ENTRY_HEADER_BYTES and self._extension_bytes > _MAX_HEADER_BYTES:
            raise InputError(f"its long names and PAX headers take over {_MAX_HEADER_BYTES >> 20} MiB")

    def read(self, size: int) -> bytes:
        if self._header_bytes_left is not None:
            if not 0 <= size <= self._header_bytes_left:
                raise InputError(f"an entry's headers take over {_MAX_ENTRY_HEADER_BYTES >> 20} MiB")
            self._header_bytes_left -= size
        data = self._stream.read(size)
        if self._are_records_next:
            self._are_records_next = False
            _check_records(data.rstrip(b"\0"))
        return data


class _Header(tarfile.TarInfo):
    """An entry's header, which tells the stream before tarfile reads a long name or PAX records."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """Read a header. tarfile would take a bad one for the archive's end, and leave the rest out in silence."""
        try:
            return super().fromtarfile(archive)
        except cast(Any, tarfile).InvalidHeaderError as error:
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: Any) -> Any:
        """tarfile's hook for subclasses, which it calls after each block that is a header."""
        if self.type in _EXTENSION_TYPES:
            archive.fileobj.expect_extension(max(0, self.size), is_pax=self.type in _PAX_TYPES)
        return cast(Any, super())._proc_member(archive)


def _check_records(data: bytes) -> None:
    """Raise `InputError` unless these are well-formed PAX records.

    Before Python 3.11.10, tarfile takes quadratic time and memory for malformed ones.
    """
    position = 0
    while position < len(data):
        start = _RECORD_START.match(data, position)  # a record is "LENGTH KEY=VALUE\n"
        end = position + int(start[1]) if start else 0
        if not start or end <= start.end() or data[end - 1 : end] != b"\n":
            raise InputError("a PAX header is malformed")
        position = end
    if b"0" * (_MAX_DIGITS + 1) in data.translate(_DIGITS_TO_ZERO):
        raise InputError(f"a PAX header holds a number of over {_MAX_DIGITS} digits")
