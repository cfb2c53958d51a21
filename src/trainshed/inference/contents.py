"""What a model's folder holds, told without loading it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DEEPEST = 4  # folders below the model's, in which a SavedModel is looked for
_START_BYTES = 1 << 20  # of a file, in which its framework's mark is looked for


class _Sign(NamedTuple):
    """A kind of file that a framework saves."""

    framework: str
    patterns: tuple[str, ...]
    mark: bytes = b""  # what the file must hold, where others have such names too


# The first sign that fits decides. Pickles come late, since they also hold other models' tokenizers and labels.
_SIGNS = (
    _Sign("mxnet", ("*-symbol.json",)),
    _Sign("pytorch", ("model.pt", "model.pt2")),
    _Sign("huggingface", ("config.json",), b'"transformers_version"'),
    _Sign("huggingface", ("config.json",), b'"architectures"'),
    _Sign("huggingface", ("adapter_config.json",), b'"peft_type"'),
    _Sign("pytorch", ("*.pt", "*.pth", "*.pt2")),
    _Sign("xgboost", ("*xgboost-model", "*.ubj", "*.bst", "*.xgb")),
    _Sign("sklearn", ("model.joblib", "model.pkl")),
    _Sign("xgboost", ("*.json",), b'{"learner":'),
    _Sign("tensorflow", ("*.keras",)),
    _Sign("tensorflow", ("*.h5", "*.hdf5"), b"keras_version"),
    _Sign("sklearn", ("*.joblib", "*.pkl", "*.pickle")),
    _Sign("tensorflow", ("*.h5", "*.hdf5", "*/*.keras", "*/*.h5")),
)


def saved_models(folder: Path) -> dict[str, dict[str, str]]:
    """TensorFlow's SavedModels: for each name, the relative folder of each version, the newest first."""
    found: dict[str, dict[int, str]] = {}
    for parent, folders, files in os.walk(folder, followlinks=True):
        parts = Path(parent).relative_to(folder).parts
        is_saved_model = "saved_model.pb" in files
        folders[:] = [] if is_saved_model or len(parts) >= _DEEPEST else sorted(folders)
        if is_saved_model:
            name, version = _name_and_version(parts)
            found.setdefault(name, {})[version] = "/".join(parts)
    return {
        name: {str(version): versions[version] for version in sorted(versions, reverse=True)}
        for name, versions in found.items()
    }


def framework_of(folder: Path) -> str | None:
    """The framework that the model's files point to, if any."""
    if saved_models(folder):
        return "tensorflow"
    for sign in _SIGNS:
        files = (path for pattern in sign.patterns for path in folder.glob(pattern))
        if any(_holds(path, sign.mark) for path in files):
            return sign.framework
    return None


def _holds(path: Path, mark: bytes) -> bool:
    """Whether the start of a file holds these bytes."""
    if not mark:
        return True
    with suppress(OSError):  # whoever loads the file says why it cannot be read
        if path.is_file():
            with path.open("rb") as file:
                return mark in file.read(_START_BYTES)
    return False


def _name_and_version(parts: tuple[str, ...]) -> tuple[str, int]:
    """What a SavedModel's path, such as NAME/3, says. With no name it is "model", and with no number version 1."""
    version = 1
    if parts and parts[-1].isascii() and parts[-1].isdigit():
        version = int(parts[-1])
        parts = parts[:-1]
    name = parts[-1] if parts else "model"
    return name, version
