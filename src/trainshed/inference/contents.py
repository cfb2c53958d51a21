"""What a model's folder holds, told without loading it."""

import os
from pathlib import Path

_DEEPEST = 4
_ENDINGS = {
    "mxnet": ("-symbol.json",),
    "pytorch": (".pt", ".pth", ".pt2"),
    "xgboost": ("xgboost-model", ".ubj", ".bst", ".xgb"),
    "sklearn": (".joblib", ".pkl"),
    "tensorflow": (".keras", ".h5"),
}


def saved_models(folder: Path) -> dict[str, dict[str, str]]:
    """The folder of each version of each name, the newest first. A SavedModel under no number is version 1."""
    found: dict[str, dict[int, str]] = {}
    for parent, folders, files in os.walk(folder, followlinks=True):
        parts = Path(parent).relative_to(folder).parts
        folders[:] = [] if "saved_model.pb" in files or len(parts) >= _DEEPEST else sorted(folders)
        if "saved_model.pb" in files:
            is_numbered = bool(parts) and parts[-1].isascii() and parts[-1].isdigit()
            name = ("model", *(parts[:-1] if is_numbered else parts))[-1]
            found.setdefault(name, {})[int(parts[-1]) if is_numbered else 1] = "/".join(parts)
    return {name: {str(n): versions[n] for n in sorted(versions, reverse=True)} for name, versions in found.items()}


def framework_of(folder: Path) -> str | None:
    if saved_models(folder):
        return "tensorflow"
    names = os.listdir(folder)
    return next((framework for framework, ends in _ENDINGS.items() if any(n.endswith(ends) for n in names)), None)
