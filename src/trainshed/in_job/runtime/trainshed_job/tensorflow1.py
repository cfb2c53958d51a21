"""`compat = "tf1"`: `import tensorflow` gives TensorFlow 1's names and behaviour, from `tf.compat.v1`."""

from __future__ import annotations

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Packages that are written for TensorFlow 2, and go on seeing it.
_CURRENT = {"tensorflow", "tensorflow_estimator", "tensorboard", "keras", "tf_keras"}
_CURRENT |= {"horovod", "smdistributed", "sagemaker_tensorflow", "trainshed_job"}


class _Hook:
    """An import hook that lets TensorFlow be imported as ever, and then replaces it by a proxy for its old API."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "tensorflow":
            return None
        sys.meta_path.remove(self)  # so that the search below does not come back here
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                _adapt(module)

            spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
        return spec


def _adapt(current: Any) -> None:
    """Switch TensorFlow 2's behaviour off, and put the proxy into `sys.modules`."""
    old = current.compat.v1
    old.disable_v2_behavior()
    _allow_soft_placement(current)
    for name, member in vars(old).items():
        if isinstance(member, ModuleType) and ".compat.v1." in member.__name__ and name != "compat":
            sys.modules.setdefault(f"tensorflow.{name}", member)  # for `from tensorflow.train import ...`

    class Proxy(ModuleType):
        """Gives a script the names of `tf.compat.v1`, and the packages in `_CURRENT` those of TensorFlow 2."""

        def __getattr__(self, name: str) -> Any:
            importer = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            is_old = importer not in _CURRENT and not name.startswith("_") and name != "compat" and hasattr(old, name)
            return getattr(old if is_old else current, name)

        def __setattr__(self, name: str, value: Any) -> None:
            if not (isinstance(value, ModuleType) and hasattr(current, name)):  # an import would hide the old module
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*dir(old), *dir(current)})

    proxy = Proxy("tensorflow", current.__doc__)
    proxy.__spec__ = current.__spec__
    proxy.__loader__ = current.__loader__
    proxy.__package__ = current.__package__
    sys.modules["tensorflow"] = proxy


def _allow_soft_placement(tf: Any) -> None:
    """Without a GPU, make sessions run an operation that is pinned to one on the same task's CPU."""
    session = tf.compat.v1.Session.__base__
    original = session.__init__

    @functools.wraps(original)
    def initialise(self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
        if isinstance(config, (tf.compat.v1.ConfigProto, type(None))) and not tf.config.list_physical_devices("GPU"):
            given = config
            config = tf.compat.v1.ConfigProto()  # a copy, since the script may use its own again
            if given is not None:
                config.CopyFrom(given)
            config.allow_soft_placement = True
        original(self, target, graph, config)

    session.__init__ = initialise


def install() -> None:
    """Have TensorFlow adapted when the script imports it."""
    sys.meta_path.insert(0, _Hook())
