"""The paths at which a script may write its checkpoints and its logs for TensorBoard, besides the usual ones."""

import posixpath

from trainshed.core.sagemaker import OPT_ML

CHECKPOINTS = "checkpoints"  # the usual folders, below /opt/ml
TENSORBOARD = "output/tensorboard"

_SYSTEM_FOLDERS = ("/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/tmp", "/usr", "/var", OPT_ML)
_CLOSED_FOLDERS = ("/proc", "/sys", f"{OPT_ML}/input")


def normal(path: str) -> str:
    """An absolute path without `.`, `..` and needless slashes."""
    return posixpath.normpath("/" + path.lstrip("/"))


def below(path: str, folder: str) -> str | None:
    """The way from a folder to a path in it, which is empty for the folder itself. None if it lies elsewhere."""
    if path == folder:
        return ""
    return path.removeprefix(f"{folder}/") if path.startswith(f"{folder}/") else None


def fault(path: str, *, is_checkpoints: bool) -> str | None:
    """Why a script cannot be given a folder at this path, as the end of a sentence about it."""
    if not path.startswith("/"):
        return f'must be an absolute path, as the script sees it, and not "{path}"'
    path = normal(path)
    taken = [*_SYSTEM_FOLDERS, f"{OPT_ML}/code"]
    if is_checkpoints:
        taken += [f"{OPT_ML}/output", f"{OPT_ML}/{TENSORBOARD}"]
    if path in taken:
        return f"cannot be {path}, which the job needs for other files. Name a folder in it"
    for folder in _CLOSED_FOLDERS:
        if below(path, folder) is not None:
            return f"cannot lie in {folder}"
    return None
