"""Sending a job's logs for TensorBoard to its `tensorboard_output` in S3, while it runs and once more at its end."""

import tempfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from trainshed.contracts.training_paths import tensorboard_folder
from trainshed.core.errors import TrainshedError, explain
from trainshed.core.plan import Host
from trainshed.core.reporter import Reporter
from trainshed.storage.transfers.folders import files_below, upload_file
from trainshed.storage.transfers.s3 import S3
from trainshed.store.records import JobRecord
from trainshed.system.files import copy_file
from trainshed.system.paths import JobPaths

_FIRST_PAUSE_S = 1
_LONGEST_PAUSE_S = 30  # a file that has grown is sent whole, so a long job is not looked at often


class TensorBoardUploads:
    """Uploads each file whose size or time has changed since it was last sent."""

    def __init__(self, job: JobRecord, paths: JobPaths, reporter: Reporter) -> None:
        assert job.spec.tensorboard_output
        self.uri = f"{job.spec.tensorboard_output.rstrip('/')}/{job.name}/tensorboard-output"
        self._folder = tensorboard_folder(job.spec)
        self._paths = paths
        self._reporter = reporter
        self._sent: dict[str, tuple[int, int]] = {}
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()

    def follow(self, hosts: Sequence[Host]) -> None:
        """Keep sending what these hosts of this machine write, until `stop`."""
        folders = [Path(host.tree, self._folder) for host in reversed(hosts)]  # as in an archive, the first host wins
        self._stopped.clear()
        self._thread = threading.Thread(target=self._keep_sending, args=[folders], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def finish(self, attempts: int) -> None:
        """Send what is kept with the job's attempts. Raises if that cannot be done."""
        with closing(S3()) as s3:
            self._send(s3, (self._paths.attempt(number) / self._folder for number in range(1, attempts + 1)))
        if self._sent:
            self._reporter.say(f"The logs for TensorBoard are in {self.uri}")
        else:
            self._reporter.warn(f"The script left no logs for TensorBoard in its folder, so {self.uri} has none")

    def _keep_sending(self, folders: list[Path]) -> None:
        pause_s = _FIRST_PAUSE_S
        has_warned = False
        while not self._stopped.wait(pause_s):
            pause_s = min(pause_s + _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
            try:
                with closing(S3()) as s3, suppress(FileNotFoundError):  # the script may delete what was just listed
                    self._send(s3, folders)
            except (OSError, TrainshedError) as error:
                if not has_warned:
                    self._reporter.warn(f"Cannot upload the logs for TensorBoard, and will try again: {explain(error)}")
                has_warned = True

    def _send(self, s3: S3, folders: Iterable[Path]) -> None:
        """Upload the changed files of these folders. Of those with one name, that of the last folder counts."""
        files = {name: path for folder in folders for name, path in files_below(folder).items()}
        for name, path in files.items():
            status = path.stat()
            version = (status.st_size, status.st_mtime_ns)
            if self._sent.get(name) == version:
                continue
            with tempfile.TemporaryDirectory(dir=self._paths.folder) as scratch:
                copy = Path(scratch, "copy")  # an upload reads its file twice, and the script may be writing to it
                copy_file(path, copy)
                upload_file(s3, copy, f"{self.uri}/{name}")
            self._sent[name] = version
