"""A Pipe channel, from the script's side: finds its FIFOs, and reads its epochs in turn."""

from __future__ import annotations

import difflib
import fcntl
import json
import os
import sys
import time
from contextlib import suppress
from typing import Any, Iterator

from trainshed_job.pipes import framing
from trainshed_job.pipes.blocks import Block

_OPT_ML = "/opt/ml"
_FIFO_WAIT_S = 120
_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031  # `fcntl` has no name for it before Python 3.10
_LONGEST_PAUSE_S = 0.1


class PipeChannelError(ValueError):
    """The job has no such Pipe channel, or it cannot be read as asked."""


class PipeChannel:
    """The records of a Pipe channel, as bytes. Each iteration reads the next epoch.

    All readers on a host share one count of epochs.
    """

    def __init__(
        self,
        channel: str,
        record_format: str = "RecordIO",
        *,
        max_corrupted_records_to_skip: int = 0,
        state_dir: str = f"{_OPT_ML}/pipe_state",
        pipe_dir: str = f"{_OPT_ML}/input/data",
        config_dir: str = f"{_OPT_ML}/input/config",
    ) -> None:
        self.channel = channel
        self.record_format = record_format
        self.max_corrupted_records_to_skip = max_corrupted_records_to_skip
        self.state_dir = _located(state_dir)
        self.pipe_dir = _located(pipe_dir)
        self.input_data_config = _input_data_config(_located(config_dir))
        self._check_channel()
        try:
            framing.check_format(record_format, max_corrupted_records_to_skip)
        except ValueError as error:
            raise PipeChannelError(str(error)) from None
        os.makedirs(self.state_dir, exist_ok=True)

    def __iter__(self) -> Iterator[bytes]:
        for block in self.blocks():
            yield from block

    def blocks(self) -> Iterator[Block]:
        """The next epoch's records, in blocks of about a megabyte. Each must be read before the next is asked for."""
        self._check_single_reader()
        epoch = self._claim_epoch()
        with self._open(f"{self.pipe_dir}/{self.channel}_{epoch}") as fifo:
            if sys.platform == "linux":
                with suppress(OSError):
                    fcntl.fcntl(fifo, _F_SETPIPE_SZ, _PIPE_BYTES)
            title = f'Channel "{self.channel}", epoch {epoch}'
            parser = framing.PARSERS[self.record_format](fifo, title, self.max_corrupted_records_to_skip)
            yield from parser.blocks()

    def _check_channel(self) -> None:
        """Raise unless the job has this channel, in Pipe mode."""
        modes = {name: config.get("TrainingInputMode", "File") for name, config in self.input_data_config.items()}
        described = ", ".join(f"{name} ({mode})" for name, mode in modes.items())
        known = f"The job's channels: {described or 'none'}"
        if self.channel not in modes:
            near = difflib.get_close_matches(str(self.channel), modes, 1)
            advice = f' Did you mean "{near[0]}"?' if near else ""
            raise PipeChannelError(f'There is no channel "{self.channel}".{advice} {known}.')
        if modes[self.channel].lower() != "pipe":
            raise PipeChannelError(
                f'Channel "{self.channel}" is not in Pipe mode: add --channel-set {self.channel}.mode=Pipe. {known}.'
            )

    def _check_single_reader(self) -> None:
        """Refuse to be read by several workers of one PyTorch DataLoader."""
        loading = sys.modules.get("torch.utils.data")
        worker = loading.get_worker_info() if loading else None
        if worker and worker.num_workers > 1:
            raise PipeChannelError(
                f'Channel "{self.channel}" is read by {worker.num_workers} workers of a DataLoader, and each would get'
                " a whole epoch of its own. Give the DataLoader num_workers=1."
            )

    def _claim_epoch(self) -> int:
        """Take the number of the channel's next epoch. The count is kept in the files that AWS's reader uses."""
        stem = f"{self.state_dir}/.{self.channel}-pipe_mode"
        with open(f"{stem}-lock", "a") as lock, open(os.open(f"{stem}-state", os.O_RDWR | os.O_CREAT), "r+") as state:
            fcntl.flock(lock, fcntl.LOCK_EX)
            epoch = int(state.read().strip() or 0)
            state.seek(0)
            state.write(str(epoch + 1))
        return epoch

    def _open(self, path: str) -> Any:
        """Open an epoch's FIFO, waiting for the agent to make it."""
        began = time.monotonic()
        while True:
            with suppress(FileNotFoundError):
                return open(path, "rb", buffering=0)
            waited = time.monotonic() - began
            if waited > _FIFO_WAIT_S or self._is_past(path):
                raise PipeChannelError(
                    f"{path} does not exist. An epoch can be read only once: if the script opens FIFOs itself,"
                    " it cannot also use this reader on that channel."
                )
            time.sleep(min(0.001 + waited / 10, _LONGEST_PAUSE_S))

    @staticmethod
    def _is_past(path: str) -> bool:
        """Whether this FIFO has been read and removed. They are made in order, so a later one shows that."""
        folder, name = os.path.split(path)
        stem, _, epoch = name.rpartition("_")
        names = os.listdir(folder)
        if name in names:
            return False
        for other in names:
            other_stem, _, other_epoch = other.rpartition("_")
            if other_stem == stem and other_epoch.isdigit() and int(other_epoch) > int(epoch):
                return True
        return False


def _located(path: str) -> str:
    """Where a path under /opt/ml really is. Without namespaces, the job's /opt/ml lies elsewhere."""
    path = os.fspath(path)
    is_within = path.startswith(f"{_OPT_ML}/") and not path.startswith(f"{_base()}/")
    return _base() + path[len(_OPT_ML) :] if is_within else path


def _base() -> str:
    """The folder that serves as the job's /opt/ml."""
    return os.environ.get("SAGEMAKER_BASE_DIR", _OPT_ML)


def _input_data_config(folder: str) -> dict[str, Any]:
    try:
        with open(f"{folder}/inputdataconfig.json", encoding="utf-8-sig") as file:
            return json.load(file)
    except FileNotFoundError:
        raise PipeChannelError(f"{folder}/inputdataconfig.json does not exist. Is this running in a job?") from None
