"""How a training job's `checkpoints_path` and `tensorboard_path` are joined to the usual folders of /opt/ml.

So all that keeps or shows checkpoints and logs needs to know only the usual folders.
"""

from trainshed.core.local_paths import CHECKPOINTS, TENSORBOARD, below, normal
from trainshed.core.sagemaker import OPT_ML
from trainshed.core.spec import JobSpec


def checkpoints_path(spec: JobSpec) -> str:
    """Where the script writes its checkpoints."""
    return normal(spec.checkpoints_path or f"{OPT_ML}/{CHECKPOINTS}")


def tensorboard_path(spec: JobSpec) -> str:
    """Where the script writes its logs for TensorBoard."""
    return normal(spec.tensorboard_path or f"{OPT_ML}/{TENSORBOARD}")


def tensorboard_folder(spec: JobSpec) -> str:
    """The folder below /opt/ml in which those logs are found: the usual one, or one inside it."""
    place = below(tensorboard_path(spec), OPT_ML)
    return place if place and below(place, TENSORBOARD) else TENSORBOARD


def tensorboard_source(spec: JobSpec) -> str | None:
    """The other folder below /opt/ml that really holds those logs, if the usual one is only a link to it."""
    path = tensorboard_path(spec)
    among_checkpoints = below(path, checkpoints_path(spec))
    if among_checkpoints is not None:
        return f"{CHECKPOINTS}/{among_checkpoints}".rstrip("/")
    place = below(path, OPT_ML)
    return place if place and below(place, TENSORBOARD) is None else None


def checkpoints_link(spec: JobSpec) -> str | None:
    """The place below /opt/ml that is a link to the checkpoints' usual folder, if there is one."""
    place = below(checkpoints_path(spec), OPT_ML)
    return place if place and below(place, CHECKPOINTS) is None else None


def links(spec: JobSpec) -> dict[str, str]:
    """The links between folders of /opt/ml. An archive takes what a link leads to, so the model may hold either."""
    found = {}
    link = checkpoints_link(spec)
    if link:
        found[link] = CHECKPOINTS
    source = tensorboard_source(spec)
    if source:
        found[TENSORBOARD] = source
    return found


def mounts(spec: JobSpec) -> dict[str, str]:
    """The folders of /opt/ml that are also shown at a path which no link can give, by that path."""
    found = {}
    checkpoints = checkpoints_path(spec)
    if checkpoints != f"{OPT_ML}/{CHECKPOINTS}" and not checkpoints_link(spec):
        found[checkpoints] = CHECKPOINTS
    logs = tensorboard_path(spec)
    if below(logs, OPT_ML) is None and not tensorboard_source(spec):
        found[logs] = TENSORBOARD
    return found
