"""Which process manages each kind of run."""

from msgspec import Struct

from trainshed.core.sagemaker import Kind


class Manager(Struct, frozen=True):
    """The process that carries a run out."""

    module: str  # whose `manage(store, run, home, lock)` does that, and gives the verdict
    title: str  # starts a sentence about the process
    is_started_again: bool = False  # by the API server, if it dies; otherwise the run is lost with it


_SUPERVISOR = Manager("trainshed.supervisor.main", "The job's supervisor")
_OWN_MANAGERS = {
    Kind.TUNING: Manager("trainshed.tuning.tuner", "The tuner"),
    Kind.TRANSFORM: Manager("trainshed.operations.transforms.process", "The transform's process"),
    Kind.EXECUTION: Manager("trainshed.operations.pipelines.runner", "The runner", is_started_again=True),
}


def manager_of(kind: Kind) -> Manager:
    """Jobs that run a script have a supervisor. Other runs have another process."""
    return _OWN_MANAGERS.get(kind, _SUPERVISOR)
