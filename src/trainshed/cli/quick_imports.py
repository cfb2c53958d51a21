"""Importing Trainshed quickly, which is half of an empty job's time."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader


def import_client() -> None:
    """Import most of what any command needs. The later imports of this process and its forks are quicker too."""
    gc.disable()  # imports make many objects and no garbage; collecting during them costs a tenth of start-up
    sys.meta_path.insert(0, _OwnModules())
    _import_msgspec()
    import trainshed.cli.app
    import trainshed.client.api  # noqa: F401

    gc.freeze()
    gc.enable()


class _OwnModules:
    """Finds Trainshed's modules at the one place where each can be. Python's own search adds a sixth to their time."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """The spec of a plain module of ours. None leaves any other, and a package, to Python."""
        if not (path and name.startswith("trainshed.")):
            return None
        file = f"{path[0]}/{name.rpartition('.')[2]}.py"
        if not os.access(file, os.F_OK):
            return None
        spec = ModuleSpec(name, SourceFileLoader(name, file), origin=file)
        spec.has_location = True
        return spec


def _import_msgspec() -> None:
    """Import msgspec without `typing_extensions`, which it loads if it can, but needs only on Pythons before ours."""
    if "typing_extensions" in sys.modules:
        return
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import msgspec  # noqa: F401
    finally:
        del sys.modules["typing_extensions"]
