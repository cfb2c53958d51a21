"""The copy of a job's code that is taken at submission."""

import errno
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from trainshed.core.errors import InputError, explain
from trainshed.core.spec import JobSpec
from trainshed.core.text import size_text
from trainshed.storage.ignore_rules import IgnoreRules
from trainshed.system import trees
from trainshed.system.trees import Choice, Entry

MAX_FILES = 200_000
MAX_BYTES = 5_000_000_000

_PACKAGES_FOLDER = ".trainshed-packages"
_ALWAYS_LEFT_OUT = {".git", ".hg", "__pycache__", ".ipynb_checkpoints"}
_ARCHIVE_OF_A_JOB = r"/[^/]+/(output|attempts/\d+)/(model|output|other-output)\.tar\.gz"  # below a job's `output`
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def take_snapshot(spec: JobSpec, target: Path, own_folders: Collection[Path]) -> None:
    """Copy `source_dir` to `target`, less what is ignored and less Trainshed's `own_folders`.

    Channel data inside `source_dir` is not copied: a link leads to the channel instead.
    """
    target.mkdir()
    copy_packages(spec, target, own_folders)
    if not spec.in_place:
        _copy_code(spec, target, own_folders)


def copy_packages(spec: JobSpec, target: Path, own_folders: Collection[Path]) -> None:
    """Copy each folder that the requirements name into the snapshot at `target`."""
    for line, (folder, _) in local_packages(spec).items():
        copy = target / _PACKAGES_FOLDER / str(spec.requirements.index(line))
        _copy_code(JobSpec("setup.py", source_dir=folder), copy, own_folders)


def local_packages(spec: JobSpec) -> dict[str, tuple[str, str]]:
    """Find the requirements that name a folder.

    Maps each such line to its folder, and to the line that names the folder's copy in the snapshot.
    """
    found = {}
    for line in spec.requirements:
        folder = line.partition("[")[0] if line.endswith("]") else line
        extras = line.removeprefix(folder)  # such as "[gpu]"
        if os.path.isabs(folder) and os.path.isdir(folder):
            found[line] = folder, f"./{_PACKAGES_FOLDER}/{spec.requirements.index(line)}{extras}"
    return found


def _copy_code(spec: JobSpec, target: Path, own_folders: Collection[Path]) -> None:
    """Copy `source_dir` to `target`, choosing for each entry whether it is copied, left out or left empty."""
    root = Path(spec.source_dir).resolve()
    rules = IgnoreRules(root, spec.entry_point)
    needed = {"requirements.txt", spec.entry_point, *map(str, Path(spec.entry_point).parents)}
    own = {str(folder) for folder in own_folders}
    if spec.checkpoints:
        own.add(os.path.realpath(spec.checkpoints))
    output = os.path.realpath(spec.output) if spec.output else None
    channel_names = {
        os.path.realpath(channel.source): name
        for name, channel in spec.channels.items()
        if channel.data_type == "S3Prefix"
    }
    links: dict[str, Entry] = {}

    def choose(entry: Entry) -> Choice:
        if entry.name in needed:
            return Choice.TAKE
        if entry.path in own or _is_never_code(entry) or _is_archive_of_a_job(entry, output):
            return Choice.LEAVE
        if entry.path in channel_names:
            link = _link_to_channel(entry, spec, channel_names[entry.path])
            if link is None:
                return Choice.EMPTY
            links[entry.name] = link
            return Choice.LEAVE
        return Choice.EMPTY if rules.ignores(entry.name, is_folder=entry.is_folder) else Choice.TAKE

    try:
        entries = list(_within_limits(trees.walk(str(root), choose), root))
        trees.copy([*entries, *links.values()], target)
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}, in the job's code. Name it in .trainshedignore.") from None
    except OSError as error:
        if error.errno not in (errno.EFBIG, errno.ENAMETOOLONG):  # a full disk is no fault of the input
            raise
        raise InputError(f"Cannot take the job's code: {explain(error)}") from None


def _is_never_code(entry: Entry) -> bool:
    """Whether the entry is a repository's history, a cache, or a virtual or conda environment."""
    if os.path.basename(entry.name) in _ALWAYS_LEFT_OUT:
        return True
    return entry.is_folder and any(os.path.exists(f"{entry.path}/{mark}") for mark in _ENVIRONMENT_MARKS)


def _is_archive_of_a_job(entry: Entry, output: str | None) -> bool:
    """Whether the entry is an archive that an earlier job has put into the folder `output`."""
    return output is not None and re.fullmatch(re.escape(output) + _ARCHIVE_OF_A_JOB, entry.path) is not None


def _link_to_channel(entry: Entry, spec: JobSpec, name: str) -> Entry | None:
    """The link that stands in for a channel's data in the snapshot. None for a pipe, which has no folder."""
    channel = spec.channels[name]
    if channel.mode == "Pipe":
        return None
    up_to_opt_ml = "../" * (entry.name.count("/") + 1)
    link = f"{up_to_opt_ml}input/data/{name}"
    if not os.path.isdir(entry.path):
        link += f"/{os.path.basename(channel.source)}"
    return Entry(entry.name, entry.path, link=link)


def _within_limits(entries: Iterator[Entry], root: Path) -> Iterator[Entry]:
    """Pass the entries on, and raise `InputError` once they are too many or too large."""
    # Both by the entry at the top of the folder, so that the error can name the largest.
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    total = 0
    for count, entry in enumerate(entries, 1):
        size = 0 if entry.is_folder or entry.link else os.stat(entry.path).st_size
        top = entry.name.partition("/")[0]
        sizes[top] += size
        counts[top] += 1
        total += size
        if count > MAX_FILES or total > MAX_BYTES:
            exceeded = counts if count > MAX_FILES else sizes
            largest, _ = exceeded.most_common(1)[0]
            raise InputError(
                f"The code folder {root} holds more than {MAX_FILES:,} files or {size_text(MAX_BYTES)},"
                f' above all in "{largest}". Name that in a .trainshedignore file, pass it as a channel,'
                " or move the script to a folder of its own."
            )
        yield entry
