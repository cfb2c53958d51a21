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

_PACKAGES = ".trainshed-packages"
_NEVER = {".git", ".hg", "__pycache__", ".ipynb_checkpoints"}
_ARCHIVE_OF_A_JOB = r"/[^/]+/(output|attempts/\d+)/(model|output|other-output)\.tar\.gz"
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
    for line, (folder, _) in local_packages(spec).items():
        copy = target / _PACKAGES / str(spec.requirements.index(line))
        _copy_code(JobSpec("setup.py", source_dir=folder), copy, own_folders)


def local_packages(spec: JobSpec) -> dict[str, tuple[str, str]]:
    """The requirements that name a folder, each with that folder and the line that names its copy in the snapshot."""
    found = {}
    for line in spec.requirements:
        folder, bracket, extras = line.partition("[") if line.endswith("]") else (line, "", "")
        if os.path.isabs(folder) and os.path.isdir(folder):
            found[line] = folder, f"./{_PACKAGES}/{spec.requirements.index(line)}{bracket}{extras}"
    return found


def _copy_code(spec: JobSpec, target: Path, own_folders: Collection[Path]) -> None:
    root = Path(spec.source_dir).resolve()
    rules = IgnoreRules(root, spec.entry_point)
    needed = {"requirements.txt", spec.entry_point, *map(str, Path(spec.entry_point).parents)}
    own = {str(folder) for folder in own_folders} | {spec.checkpoints and os.path.realpath(spec.checkpoints)}
    output = spec.output and os.path.realpath(spec.output)
    channels = {os.path.realpath(c.source): name for name, c in spec.channels.items() if c.data_type == "S3Prefix"}
    links: dict[str, Entry] = {}

    def choose(entry: Entry) -> Choice:
        if entry.name in needed:
            return Choice.TAKE
        if os.path.basename(entry.name) in _NEVER or entry.path in own or _is_environment(entry):
            return Choice.LEAVE
        if output and re.fullmatch(re.escape(output) + _ARCHIVE_OF_A_JOB, entry.path):
            return Choice.LEAVE
        if entry.path in channels and (link := _link_to_channel(entry, spec, channels[entry.path])):
            links[entry.name] = link
            return Choice.LEAVE
        is_left_out = entry.path in channels or rules.ignores(entry.name, is_folder=entry.is_folder)
        return Choice.EMPTY if is_left_out else Choice.TAKE

    try:
        entries = list(_within_limits(trees.walk(str(root), choose), root))
        trees.copy([*entries, *links.values()], target)
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}, in the job's code. Name it in .trainshedignore.") from None
    except OSError as error:
        if error.errno not in (errno.EFBIG, errno.ENAMETOOLONG):  # a full disk is no fault of the input
            raise
        raise InputError(f"Cannot take the job's code: {explain(error)}") from None


def _is_environment(entry: Entry) -> bool:
    return entry.is_folder and any(os.path.exists(f"{entry.path}/{mark}") for mark in _ENVIRONMENT_MARKS)


def _link_to_channel(entry: Entry, spec: JobSpec, name: str) -> Entry | None:
    channel = spec.channels[name]
    if channel.mode == "Pipe":
        return None
    inner = "" if os.path.isdir(entry.path) else f"/{os.path.basename(channel.source)}"
    up = "../" * (entry.name.count("/") + 1)
    return Entry(entry.name, entry.path, link=f"{up}input/data/{name}{inner}")


def _within_limits(entries: Iterator[Entry], root: Path) -> Iterator[Entry]:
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
            largest = (counts if count > MAX_FILES else sizes).most_common(1)[0][0]
            raise InputError(
                f"The code folder {root} holds more than {MAX_FILES:,} files or {size_text(MAX_BYTES)},"
                f' above all in "{largest}". Name that in a .trainshedignore file, pass it as a channel,'
                " or move the script to a folder of its own."
            )
        yield entry
