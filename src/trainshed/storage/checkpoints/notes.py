"""The notes that a host's processes leave for the mirror, one on a line of one file.

The agent notes what it does to the script and how the ranks end. Each Python notes how it closes a file in the
checkpoint folder, and when it crashes (`trainshed_job.save_notes`). A line is a word, a time, and perhaps numbers.
"""

import fcntl
import os
import time
from contextlib import suppress

STARTED = "started"
SIGNALLED = "signalled"  # the script was told to stop
FAILED = "failed-by-itself"  # a rank exited with an error, unprompted
DIED = "died"  # a rank was ended by a signal
KILLED = "killed"  # with an inode: a process that is about to be killed has this file open for writing
ENDED = "ended"


class AgentNotes:
    """The agent's writer of notes. It holds a lock on the file, so that the mirror can tell when the agent has died."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        with suppress(OSError):  # without locks, the mirror takes the agent for dead, and is only more careful
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.add(STARTED)

    def add(self, word: str, *numbers: int) -> None:
        """Note that something happens now."""
        line = " ".join([word, str(time.time()), *map(str, numbers)])
        with suppress(OSError):  # a full disk must not keep the agent from stopping the script
            os.write(self._descriptor, f"{line}\n".encode())

    def end(self, folder: str) -> None:
        """Note that whatever still runs is about to be killed, and which files of the checkpoint folder that cuts."""
        with suppress(OSError):
            if os.listdir(folder):
                # Every job imports this module, and only those with checkpoints need this one.
                from trainshed.storage.checkpoints.host.open_files import inodes_being_written

                for inode in inodes_being_written(folder):
                    self.add(KILLED, inode)
        self.add(ENDED)
