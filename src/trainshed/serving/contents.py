"""What a model's folder and a script hold, told without running either."""

import ast
import os
from contextlib import suppress
from pathlib import Path

_HANDLERS = {"model_fn", "input_fn", "predict_fn", "output_fn", "transform_fn"}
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


def has_handlers(script: Path) -> bool:
    """A training script that has none is not imported, since it may train as soon as it is."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.parse(script.read_bytes()).body:
            names = [node.name] if isinstance(node, ast.FunctionDef) else []
            if isinstance(node, ast.ImportFrom):
                names = [alias.asname or alias.name for alias in node.names]
            elif isinstance(node, ast.Assign):
                names = [target.id for target in node.targets if isinstance(target, ast.Name)]
            if _HANDLERS.intersection(names):
                return True
    return False
