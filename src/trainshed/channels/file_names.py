"""From keys, which may be any text, to paths that stay inside a channel."""

from collections.abc import Iterable

from trainshed.channels.catalog import Item
from trainshed.core.reporter import Reporter
from trainshed.core.text import some_of
from trainshed.storage.transfers.blobs import Blob, StorageError


def safe_path(name: str) -> str:
    """A key as a relative path that leads nowhere else. What a path cannot hold is percent-encoded."""
    parts = [part.replace("\0", "%00") for part in name.split("/") if part not in ("", ".")]
    return "/".join("%2E%2E" if part == ".." else part for part in parts) or "%2E"


def as_files(items: Iterable[Item], reporter: Reporter) -> dict[str, Blob]:
    """The items' files, by their paths in the channel. Raises rather than let one file hide another."""
    files: dict[str, Blob] = {}
    renamed = []
    for name, (blob,) in items:
        assert isinstance(blob, Blob)  # values come only from augmented manifests, and those only through a pipe
        path = safe_path(name)
        other = files.setdefault(path, blob)
        if other != blob:
            raise StorageError(f'{other.location} and {blob.location} would both be the file "{path}"')
        if path.count("%") != name.count("%"):  # something was encoded
            renamed.append(f'"{name}" is "{path}"')
    if renamed:
        reporter.warn(f"Some names cannot be paths inside a channel: {some_of(renamed, 2)}")
    for folder in _folders(files) & files.keys():
        if files[folder].size or not files[folder].is_remote:
            raise StorageError(f'"{folder}" would be both a folder and the file {files[folder].location}')
        del files[folder]  # some programs mark a folder by an empty object of its name
    return files


def _folders(paths: Iterable[str]) -> set[str]:
    """All the folders in which these paths lie, at any height."""
    folders = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders
