"""Choosing which entries of a source folder belong to a job's code."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from trainshed.core.snapshot_notes import NAMES_KEPT, Omission
from trainshed.core.spec import JobSpec
from trainshed.storage.ignore_rules import IgnoreRules
from trainshed.system.trees import Choice, Entry

_ALWAYS_LEFT_OUT = {".git", ".hg", "__pycache__", ".ipynb_checkpoints"}
# What editors and tools leave behind. No script misses these, so nothing is said where they are ignored.
_LITTER = r"\.(mypy|pytest|ruff)_cache|\.(DS_Store|idea|vscode|tox|hypothesis|coverage)|.*\.(py[co]|swp|egg-info)|.*~"
_ARCHIVE_OF_A_JOB = r"/[^/]+/(output|attempts/\d+)/(model|output|other-output)\.tar\.gz"  # below a job's `output`
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class CodeSelection:
    """Decides on each entry that a walk of `source_dir` finds, and notes those that it keeps out."""

    def __init__(self, spec: JobSpec, own_folders: Collection[Path]) -> None:
        self.root = Path(spec.source_dir).resolve()
        self.links: list[Entry] = []  # that stand in for channels' data
        self._spec = spec
        self._rules = IgnoreRules(self.root, spec.entry_point)
        self._needed = {"requirements.txt", spec.entry_point, *map(str, Path(spec.entry_point).parents)}
        self._own_folders = {str(folder) for folder in own_folders}
        self._checkpoints = os.path.realpath(spec.checkpoints) if spec.checkpoints else None
        self._output = os.path.realpath(spec.output) if spec.output else None
        self._channel_names = {
            os.path.realpath(channel.source): name
            for name, channel in spec.channels.items()
            if channel.data_type == "S3Prefix"
        }
        self._left_out: defaultdict[str, list[str]] = defaultdict(list)  # names, by rule

    def choose(self, entry: Entry) -> Choice:
        """Whether the entry is copied, left out or left empty."""
        if entry.name in self._needed:
            return Choice.TAKE
        own_name = os.path.basename(entry.name)
        if own_name in _ALWAYS_LEFT_OUT:
            return Choice.LEAVE
        reason = self._why_not_code(entry)
        if reason:
            self._note(entry, reason)
            return Choice.LEAVE
        if entry.path in self._channel_names:
            return self._choose_for_channel(entry, self._channel_names[entry.path])
        ignore_file = self._rules.ignoring_file(entry.name, is_folder=entry.is_folder)
        if not ignore_file:
            return Choice.TAKE
        if not re.fullmatch(_LITTER, own_name):
            self._note(entry, ignore_file)
        return Choice.EMPTY

    def omissions(self) -> list[Omission]:
        """What has been kept out so far, by rule. The entries nearest to the top are the ones that are named."""
        omissions = []
        for rule, names in self._left_out.items():
            by_depth = sorted(names, key=lambda name: name.rstrip("/").count("/"))
            omissions.append(Omission(rule, by_depth[:NAMES_KEPT], len(names)))
        return omissions

    def _why_not_code(self, entry: Entry) -> str | None:
        """What the entry is, if it is of a kind that no snapshot holds."""
        if entry.path in self._own_folders:
            return "Trainshed's own folder"
        if entry.path == self._checkpoints:
            return "the job's checkpoints"
        if entry.is_folder and any(os.path.exists(f"{entry.path}/{mark}") for mark in _ENVIRONMENT_MARKS):
            return "a Python environment"
        if self._output and re.fullmatch(re.escape(self._output) + _ARCHIVE_OF_A_JOB, entry.path):
            return "results of earlier jobs"
        return None

    def _choose_for_channel(self, entry: Entry, name: str) -> Choice:
        """Put a link in the place of a channel's data. A pipe has no folder to link to."""
        channel = self._spec.channels[name]
        if channel.mode == "Pipe":
            self._note(entry, "the data of a Pipe channel")
            return Choice.EMPTY
        up_to_opt_ml = "../" * (entry.name.count("/") + 1)
        link = f"{up_to_opt_ml}input/data/{name}"
        if not os.path.isdir(entry.path):
            link += f"/{os.path.basename(channel.source)}"
        self.links.append(Entry(entry.name, entry.path, link=link))
        return Choice.LEAVE

    def _note(self, entry: Entry, rule: str) -> None:
        self._left_out[storable(rule)].append(storable(shown_name(entry)))


def shown_name(entry: Entry) -> str:
    """An entry's name for people, in which a folder ends in a slash."""
    return f"{entry.name}/" if entry.is_folder else entry.name


def storable(name: str) -> str:
    """A file's name with escapes for the bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
