"""What differs between the kinds of run: where their folders are, and which process manages them."""

from pathlib import Path
from typing import NamedTuple

from trainshed.core.contract import Kind
from trainshed.system.paths import RunPaths


class Manager(NamedTuple):
    """The process that manages each run of a kind."""

    area: str  # the folder of the home that holds the runs' folders
    module: str  # whose `manage(store, name, home)` carries a run out and gives its verdict
    title: str  # starts a sentence about the process


MANAGERS = {
    Kind.TRAINING: Manager("jobs", "trainshed.supervisor.main", "The job's supervisor"),
    Kind.TUNING: Manager("tunings", "trainshed.tuning.tuner", "The tuner"),
}


def paths_of(home: Path, kind: Kind, name: str) -> RunPaths:
    return RunPaths(home / MANAGERS[kind].area / name)
