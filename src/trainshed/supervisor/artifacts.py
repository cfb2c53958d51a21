"""The archives in a job's output place, and what becomes of them when a later attempt has its own.

S3's client is imported only where it is used, since most jobs never need it.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.core import repacking
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.locations import is_s3
from trainshed.core.outputs import OutputFolder, Role
from trainshed.storage.archives import write_archive
from trainshed.storage.members import Member
from trainshed.store.records import Archive, JobRecord
from trainshed.supervisor.recorder import Recorder
from trainshed.system.files import atomic_file
from trainshed.system.paths import JobPaths, remote_artifacts, remote_attempt


class Artifacts:
    """Holds one archive for each of the job's output folders."""

    def __init__(self, job: JobRecord, paths: JobPaths, recorder: Recorder) -> None:
        self._job = job
        self._name = job.name
        self._paths = paths
        self._recorder = recorder
        self._folder = paths.artifacts(job.spec.output)
        self._s3 = job.spec.output if job.spec.output and is_s3(job.spec.output) else None

    @property
    def archives(self) -> dict[str, Archive]:
        return self._recorder.facts.archives

    def path(self, output: OutputFolder) -> Path:
        return self._folder / f"{output.archive}.tar.gz"

    def write(self, output: OutputFolder, members: Sequence[Member], attempt: int) -> None:
        """Write an attempt's archive. One that it replaces is first copied to the folder of its own attempt."""
        self._copy_to_attempt(output)
        comment = self.record_comment() if output.role is Role.PRODUCT and members else None
        write_archive(members, self.path(output), comment=comment, reporter=self._recorder)
        files = [member for member in members if not member.is_folder]
        self.archives[output.archive] = Archive(attempt, len(files), str(self.path(output)))

    def record_comment(self) -> str | None:
        """The record of the job's packages and commit, which an archive of its product carries."""
        from trainshed.runtimes import archive_record

        original = repacking.original_of(self._job.spec)
        if original:
            from trainshed.supervisor import repacked_record

            return repacked_record.comment_for(original, self._job.spec.environment[repacking.VARIABLE], self._recorder)
        versions = self._recorder.versions
        return archive_record.of_job(self._job, versions, self._paths.code).comment() if versions else None

    def withdraw(self, output: OutputFolder) -> None:
        """Move an archive to the folder of its attempt, so that nobody takes it for a later attempt's."""
        is_safe_in_s3 = self._copy_to_attempt(output)
        uri = self.archives[output.archive].uri
        if uri and is_safe_in_s3:
            from trainshed.supervisor.uploads import delete

            try:
                delete(uri)
            except TrainshedError as error:
                self._recorder.warn(f"{uri} is an earlier attempt's, and cannot be removed: {explain(error)}")
        self.path(output).unlink(missing_ok=True)
        del self.archives[output.archive]

    def publish(self) -> None:
        """Upload the archives that are not in S3 yet, if the job's output is there."""
        if not self._s3:
            return
        from trainshed.supervisor.uploads import upload, upload_unpacked

        folder = remote_artifacts(self._s3, self._name)
        for name, archive in list(self.archives.items()):
            if archive.uri:
                continue
            path = self._folder / f"{name}.tar.gz"
            if self._job.spec.compress_output:
                uri = upload(path, folder, self._recorder)
            else:
                uri = upload_unpacked(path, folder, self._recorder, replaces=archive.attempt > 1)
            self.archives[name] = replace(archive, uri=uri)

    def _copy_to_attempt(self, output: OutputFolder) -> bool:
        """Copy the present archive to `attempts/N`, in the job's folder and in the output place, which `rm` spares.

        Returns whether S3 now has that copy.
        """
        archive, path = self.archives.get(output.archive), self.path(output)
        if archive and archive.uri and not path.exists():
            self._fetch_back(archive.uri, path)
        if not (archive and archive.files and path.exists()):
            return False
        for folder in (self._paths, JobPaths(self._folder.parent)):
            _copy_unless_there(path, folder.attempt(archive.attempt) / path.name)
        if not (self._s3 and archive.uri):
            return False
        from trainshed.supervisor.uploads import upload

        try:
            upload(path, remote_attempt(self._s3, self._name, archive.attempt), self._recorder)
        except TrainshedError as error:
            kept = self._paths.attempt(archive.attempt)
            self._recorder.warn(f"Attempt {archive.attempt}'s {path.name} is kept only in {kept}: {explain(error)}")
            return False
        return True

    def _fetch_back(self, uri: str, path: Path) -> None:
        """Download an archive whose copy here the user has deleted."""
        from trainshed.supervisor.uploads import fetch_back

        try:
            fetch_back(uri, path, self._recorder)
        except TrainshedError as error:
            self._recorder.warn(f"No copy of {uri} is kept with its attempt: {explain(error)}")


def _copy_unless_there(source: Path, target: Path) -> None:
    """Make a hard link, or else a whole copy, unless the target exists."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        os.link(source, target)
        return
    with source.open("rb") as reader, atomic_file(target) as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)
