"""What a model's folder holds, told without loading it."""

import os
from pathlib import Path

_DEEPEST = 4  # folders below the model's, in which a SavedModel is looked for
_ENDINGS = {  # of the files that each framework saves. The first framework with such a file is taken
    "mxnet": ("-symbol.json",),
    "pytorch": (".pt", ".pth", ".pt2"),
    "xgboost": ("xgboost-model", ".ubj", ".bst", ".xgb"),
    "sklearn": (".joblib", ".pkl"),
    "tensorflow": (".keras", ".h5"),
}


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
    """The framework that the names of the model's files point to, if any."""
    if saved_models(folder):
        return "tensorflow"
    names = os.listdir(folder)
    for framework, endings in _ENDINGS.items():
        if any(name.endswith(endings) for name in names):
            return framework
    return None


def _name_and_version(parts: tuple[str, ...]) -> tuple[str, int]:
    """What a SavedModel's path, such as NAME/3, says. With no name it is "model", and with no number version 1."""
    version = 1
    if parts and parts[-1].isascii() and parts[-1].isdigit():
        version = int(parts[-1])
        parts = parts[:-1]
    name = parts[-1] if parts else "model"
    return name, version
