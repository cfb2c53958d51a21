"""Keeping what each attempt's script left: as archives, or as plain files in the attempt's folder."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.core.outputs import TMP_FOLDER, WORKING_FOLDER, OutputFolder, Role
from trainshed.core.status import Phase
from trainshed.core.text import some_of
from trainshed.storage.archives import write_archive
from trainshed.storage.members import Member, merge
from trainshed.storage.saved_files import MAX_DEPTH, Listing, holds_files
from trainshed.store.records import JobRecord, Kept
from trainshed.supervisor.artifacts import Artifacts
from trainshed.supervisor.recorder import Recorder
from trainshed.system.files import copy_file, is_within
from trainshed.system.paths import JobPaths

Lister = Callable[[OutputFolder], list[Listing]]  # lists one folder of each host

# Names in an attempt's folder.
_CLASHES = "clashes"  # the other hosts' versions of a name
_TOO_DEEP = "too-deep"  # what no archive can hold

_MESSAGE = "message"
_MESSAGE_BYTES = 1024


class Results:
    """Keeps each of a job's output folders as its role asks."""

    def __init__(self, job: JobRecord, outputs: Sequence[OutputFolder], paths: JobPaths, recorder: Recorder) -> None:
        self.artifacts = Artifacts(job, paths, recorder)
        self._outputs = outputs
        self._has_output_place = bool(job.spec.output)
        self._paths = paths
        self._recorder = recorder
        self._phases = {number: past.phase for number, past in enumerate(job.facts.past_attempts, 1)}

    def collect(self, attempt: int, phase: Phase, list_hosts: Lister) -> None:
        """Keep all that an attempt left, so that its hosts' folders may go. `phase` is how it ended."""
        self._phases[attempt] = phase
        lacks_product = False
        for output in self._outputs:
            if output.role is Role.MESSAGE:
                self._keep_message(attempt, output, list_hosts(output))
                continue
            members = self._merged(attempt, output, list_hosts(output))
            match output.role:
                case Role.PRODUCT:
                    self._keep_product(attempt, output, members)
                    lacks_product = not holds_files(members)
                case Role.ARCHIVE if members:
                    self.artifacts.write(output, members, attempt)
                case Role.SIDE_FILES:
                    self._keep_side_files(attempt, output, members)
                case Role.FILES:
                    self._keep_output(attempt, output, members)
        if lacks_product:
            new_files = self._merged(attempt, WORKING_FOLDER, list_hosts(WORKING_FOLDER))
            if new_files:
                self._keep_files(attempt, Role.WORKING_FOLDER, new_files)
        self._keep_named_tmp(attempt, list_hosts)
        self._recorder.facts.collected_attempt = attempt

    def withdraw_output(self) -> None:
        """Leave all archives but the product's with the attempts that made them, since another attempt begins."""
        for output in self._outputs:
            archive = self.artifacts.archives.get(output.archive)
            if output.role is Role.PRODUCT or not archive:
                continue
            self.artifacts.withdraw(output)
            if output.role is Role.ARCHIVE:  # side files are noted already, as plain files
                self._note_archive(archive.attempt, output)
        self._recorder.store_facts()

    def _keep_side_files(self, attempt: int, output: OutputFolder, members: list[Member]) -> None:
        if all(member.is_folder for member in members):
            return
        self._keep_files(attempt, output.path, members)
        if self._has_output_place:
            self.artifacts.write(output, members, attempt)

    def _keep_output(self, attempt: int, output: OutputFolder, members: list[Member]) -> None:
        self._recorder.facts.outputs = self._recorder.facts.outputs | {output.archive: output.path}
        if members:
            self._keep_files(attempt, output.path, members)

    def _keep_message(self, attempt: int, output: OutputFolder, listings: list[Listing]) -> None:
        """Join the hosts' exit messages, and keep the other files of that folder."""
        files = [member for each in listings for member in each.members if member.name == _MESSAGE and member.is_file]
        texts = []
        for file in files:
            with open(file.path, "rb") as message:
                texts.append(message.read(_MESSAGE_BYTES))
        self._recorder.facts.exit_message = b"".join(texts)[:_MESSAGE_BYTES].decode(errors="replace") or None
        others = [each._replace(members=[one for one in each.members if one not in files]) for each in listings]
        self._keep_side_files(attempt, output, self._merged(attempt, output, others))

    def _keep_named_tmp(self, attempt: int, list_hosts: Lister) -> None:
        """Keep what the script wrote to a place in /tmp that it was given, as by `--hp out=/tmp/results`."""
        members = self._merged(attempt, TMP_FOLDER, list_hosts(TMP_FOLDER))
        if holds_files(members):
            folder = self._keep_files(attempt, Role.TMP, members)
            names = sorted({f"/tmp/{member.name.partition('/')[0]}" for member in members})
            self._recorder.say(f"The script made {some_of(names)} in the host's own /tmp. That is kept in {folder}")

    def _keep_product(self, attempt: int, output: OutputFolder, members: list[Member]) -> None:
        """Make this attempt's product the job's, unless that would replace a better one."""
        earlier = self.artifacts.archives.get(output.archive)
        has_earlier = earlier and earlier.files and (earlier.uri or self.artifacts.path(output).exists())
        if not (earlier and has_earlier):
            if members or self._phases[attempt] is Phase.COMPLETED:
                self.artifacts.write(output, members, attempt)
            return
        objection = self._objection_to_replacing(earlier.attempt, attempt, members)
        if objection is None:
            self.artifacts.write(output, members, attempt)
            self._note_archive(earlier.attempt, output)
            return
        self._recorder.say(
            f"The job's {output.archive} stays that of attempt {earlier.attempt}: attempt {attempt} {objection}"
        )
        if holds_files(members):
            path = self._paths.attempt(attempt) / self.artifacts.path(output).name
            comment = self.artifacts.record_comment()
            write_archive(members, path, comment=comment, reporter=self._recorder)
            self._note_archive(attempt, output)

    def _objection_to_replacing(self, earlier: int, attempt: int, members: list[Member]) -> str | None:
        """Why an attempt's product must not replace an earlier one's, as the end of a sentence about the attempt."""
        if not holds_files(members):
            return "saved none"
        if not any(member.is_file and member.status.st_size for member in members):
            return "saved only empty files"
        if self._phases[attempt] is Phase.FAILED and self._phases.get(earlier) is Phase.COMPLETED:
            return "failed, so what it saved may not be whole"
        return None

    def _merged(self, attempt: int, output: OutputFolder, listings: list[Listing]) -> list[Member]:
        """Merge one folder of the hosts, and set aside whatever has no place in the result."""
        for listing in listings:
            for warning in listing.warnings:
                self._recorder.warn(warning)
            if listing.too_deep:
                self._keep_too_deep(attempt, output, listing.too_deep)
        merged = merge([listing.members for listing in listings])
        if merged.clashes:
            renamed = [
                member._replace(name=f"{member.host}/{output.path}/{member.name}") for member in merged.displaced
            ]
            folder = self._keep_files(attempt, _CLASHES, renamed)
            self._recorder.warn(
                f"{output.path}: hosts saved different content under one name: {some_of(merged.clashes)}"
            )
            self._recorder.say(f"The other hosts' versions are in {folder}")
        return merged.members

    def _keep_files(self, attempt: int, kind: str, members: Sequence[Member]) -> Path:
        """Put members into a folder of the attempt's, as plain files."""
        folder = self._paths.attempt(attempt) / kind
        before = self._paths.attempt(attempt - 1) / kind
        hosts = os.path.realpath(self._paths.hosts)
        for member in members:
            target = folder / member.name
            if member.is_folder:
                target.mkdir(parents=True, exist_ok=True)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # left by a try that was cut off
            if member.link is not None:
                target.symlink_to(member.link)
            elif _has_same_content(before / member.name, member):  # such as data that every attempt downloads
                _link_or_copy(before / member.name, target)
            elif is_within(os.path.realpath(member.path), hosts):
                _link_or_copy(member.path, target)
            else:
                copy_file(member.path, target)
        self._note(attempt, kind)
        return folder

    def _keep_too_deep(self, attempt: int, output: OutputFolder, members: Sequence[Member]) -> None:
        """Keep paths that are too deep by moving them, which works at any depth.

        Those outside the hosts' folders are in no danger."""
        folder = self._paths.attempt(attempt) / _TOO_DEEP
        hosts = os.path.realpath(self._paths.hosts)
        for number, member in enumerate(members, 1):
            if is_within(member.path, hosts) and os.path.lexists(member.path):
                parent = folder / member.host / output.path / str(number)
                parent.mkdir(parents=True, exist_ok=True)
                os.rename(member.path, parent / os.path.basename(member.path))
                self._note(attempt, _TOO_DEEP)
        tops = sorted({member.name.partition("/")[0] for member in members})
        self._recorder.warn(
            f"{output.path}: {some_of(tops)} holds paths that are over {MAX_DEPTH} folders deep, or too long."
            f" Those parts are moved to {folder}"
        )

    def _note_archive(self, attempt: int, output: OutputFolder) -> None:
        """Note an archive that has been left with an attempt, if it is there."""
        name = self.artifacts.path(output).name
        if (self._paths.attempt(attempt) / name).exists():
            self._note(attempt, name)

    def _note(self, attempt: int, kind: str) -> None:
        """Add an entry of an attempt's folder to the results that `show` lists."""
        kept = Kept(attempt, kind, str(self._paths.attempt(attempt) / kind))
        if kept not in self._recorder.facts.kept:
            self._recorder.facts.kept.append(kept)


def _has_same_content(path: Path, member: Member) -> bool:
    import filecmp  # most jobs keep no plain files

    with suppress(OSError):
        return not path.is_symlink() and filecmp.cmp(path, member.path, shallow=False)
    return False


def _link_or_copy(source: str | Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        copy_file(source, target)
