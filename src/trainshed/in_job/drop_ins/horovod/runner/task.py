"""The program of a rank that `horovod.run` has started, and the files through which the two talk."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from pathlib import Path


def call_file(folder: Path) -> Path:
    """The file that holds the caller's import path, and the pickled function with its arguments."""
    return folder / "call"


def result_file(folder: Path, rank: int) -> Path:
    return folder / f"result-{rank}"


def error_file(folder: Path, rank: int) -> Path:
    """The file that holds a rank's exception, in words."""
    return folder / f"error-{rank}"


def main() -> None:
    """Call the function of the folder that the command line names, and leave its result or its exception there."""
    folder = Path(sys.argv.pop())
    rank = int(os.environ["PMI_RANK"])
    try:
        import cloudpickle  # type: ignore[import-not-found]  # the caller imports this module, and may lack it

        sys.path[:], call = pickle.loads(call_file(folder).read_bytes())
        result_file(folder, rank).write_bytes(cloudpickle.dumps(pickle.loads(call)()))
    except Exception as error:
        traceback.print_exc()  # first, since the caller ends all ranks once it sees the file
        sys.stdout.flush()
        unfinished = folder / f"unfinished-{rank}"
        unfinished.write_text("".join(traceback.format_exception_only(type(error), error)).strip(), "utf-8", "replace")
        unfinished.rename(error_file(folder, rank))
        sys.exit(1)
