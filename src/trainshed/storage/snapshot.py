"""The copy of a job's code that is taken at submission."""

import errno
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from trainshed.core.errors import InputError, explain
from trainshed.core.reporter import SILENT, Reporter
from trainshed.core.snapshot_notes import NAMES_KEPT, LargePart, SnapshotNotes
from trainshed.core.spec import JobSpec
from trainshed.core.text import size_text
from trainshed.storage.code_selection import CodeSelection, storable
from trainshed.storage.transfers.meter import Meter
from trainshed.system import trees
from trainshed.system.trees import Entry

MAX_FILES = 200_000
MAX_BYTES = 5_000_000_000
LARGE_FILES = 5_000
LARGE_BYTES = 50_000_000

PACKAGES_FOLDER = ".trainshed-packages"


def take_snapshot(
    spec: JobSpec, target: Path, own_folders: Collection[Path], reporter: Reporter = SILENT
) -> SnapshotNotes:
    """Copy `source_dir` to `target`, less what is ignored and less Trainshed's `own_folders`.

    Channel data inside `source_dir` is not copied: a link leads to the channel instead.
    """
    target.mkdir()
    copy_packages(spec, target, own_folders)
    if spec.in_place:
        return SnapshotNotes()
    return _copy_code(spec, target, own_folders, reporter)


def preview_snapshot(spec: JobSpec, own_folders: Collection[Path]) -> SnapshotNotes:
    """What `take_snapshot` would return. Copies nothing."""
    if spec.in_place:
        return SnapshotNotes()
    with _refusing_bad_files():
        return _Listing(spec, own_folders).notes


def copy_packages(spec: JobSpec, target: Path, own_folders: Collection[Path]) -> None:
    """Copy each folder that the requirements name into the snapshot at `target`."""
    for package, copy in package_copies(spec, target):
        _copy_code(package, copy, own_folders, SILENT)


def package_copies(spec: JobSpec, snapshot: Path) -> Iterator[tuple[JobSpec, Path]]:
    """For each folder that the requirements name: a spec whose code it is, and its place in the snapshot."""
    for line, (folder, _) in local_packages(spec).items():
        copy = snapshot / PACKAGES_FOLDER / str(spec.requirements.index(line))
        yield JobSpec("setup.py", source_dir=folder), copy


def local_packages(spec: JobSpec) -> dict[str, tuple[str, str]]:
    """Find the requirements that name a folder.

    Maps each such line to its folder, and to the line that names the folder's copy in the snapshot.
    """
    found = {}
    for line in spec.requirements:
        folder = line.partition("[")[0] if line.endswith("]") else line
        extras = line.removeprefix(folder)  # such as "[gpu]"
        if os.path.isabs(folder) and os.path.isdir(folder):
            found[line] = folder, f"./{PACKAGES_FOLDER}/{spec.requirements.index(line)}{extras}"
    return found


def _copy_code(spec: JobSpec, target: Path, own_folders: Collection[Path], reporter: Reporter) -> SnapshotNotes:
    with _refusing_bad_files():
        listing = _Listing(spec, own_folders)
        # A small job is spared the meter's thread.
        with Meter("Copying the code", 0, reporter) if listing.notes.large else nullcontext():
            trees.copy(listing.entries, target)
    return listing.notes


@contextmanager
def _refusing_bad_files() -> Iterator[None]:
    """Raise `InputError` for the errors that the user's files cause."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}, in the job's code. Name it in .trainshedignore.") from None
    except OSError as error:
        if error.errno not in (errno.EFBIG, errno.ENAMETOOLONG):  # a full disk is no fault of the input
            raise
        raise InputError(f"Cannot take the job's code: {explain(error)}") from None


class _Listing:
    """The entries of `source_dir` that a snapshot takes. Raises `InputError` if they are too many or too large."""

    def __init__(self, spec: JobSpec, own_folders: Collection[Path]) -> None:
        selection = CodeSelection(spec, own_folders)
        self.entries: list[Entry] = []
        self.size = 0
        self._file_sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by the entry at the top, and by name
        for entry in trees.walk(str(selection.root), selection.choose):
            self._add(entry)
            if len(self.entries) > MAX_FILES or self.size > MAX_BYTES:
                raise self._refusal(selection.root)
        self.entries += selection.links
        self.notes = SnapshotNotes(selection.omissions(), self._large_parts())

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if not (entry.is_folder or entry.link):
            size = os.stat(entry.path).st_size
            self._file_sizes[_top_of(entry)][entry.name] = size
            self.size += size

    def _refusal(self, root: Path) -> InputError:
        """The error for a folder that is over a limit, which names the entry at its top that is most to blame."""
        if len(self.entries) > MAX_FILES:
            amounts = Counter(map(_top_of, self.entries))
        else:
            amounts = Counter({top: sum(sizes.values()) for top, sizes in self._file_sizes.items()})
        largest, _ = amounts.most_common(1)[0]
        return InputError(
            f"The code folder {root} holds more than {MAX_FILES:,} files or {size_text(MAX_BYTES)},"
            f' above all in "{largest}". Name that in a .trainshedignore file, pass it as a channel,'
            " or move the script to a folder of its own."
        )

    def _large_parts(self) -> list[LargePart]:
        """The largest entries at the top of the folder. One that is large for one file's sake gives that file."""
        parts = []
        for top, sizes in self._file_sizes.items():
            size = sum(sizes.values())
            if size < LARGE_BYTES and len(sizes) < LARGE_FILES:
                continue
            name, largest = max(sizes.items(), key=lambda file: file[1])
            if largest >= LARGE_BYTES and size - largest < LARGE_BYTES and len(sizes) < LARGE_FILES:
                parts.append(LargePart(storable(name), largest, 1))
            else:
                parts.append(LargePart(storable(f"{top}/"), size, len(sizes)))
        return sorted(parts, key=lambda part: -part.size)[:NAMES_KEPT]


def _top_of(entry: Entry) -> str:
    return entry.name.partition("/")[0]
