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
    """Lets TensorFlow be imported as ever, and then puts the old face before it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "tensorflow":
            return None
        sys.meta_path.remove(self)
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
    old = current.compat.v1
    old.disable_v2_behavior()
    _place_softly(current)
    for name, member in vars(old).items():
        if isinstance(member, ModuleType) and ".compat.v1." in member.__name__ and name != "compat":
            sys.modules.setdefault(f"tensorflow.{name}", member)  # for `from tensorflow.train import ...`

    class Face(ModuleType):
        def __getattr__(self, name: str) -> Any:
            asker = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            is_old = asker not in _CURRENT and not name.startswith("_") and name != "compat" and hasattr(old, name)
            return getattr(old if is_old else current, name)

        def __setattr__(self, name: str, value: Any) -> None:
            if not (isinstance(value, ModuleType) and hasattr(current, name)):  # an import would hide the old module
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*dir(old), *dir(current)})

    face = Face("tensorflow", current.__doc__)
    face.__spec__, face.__loader__, face.__package__ = current.__spec__, current.__loader__, current.__package__
    sys.modules["tensorflow"] = face


def _place_softly(tf: Any) -> None:
    """Where there is no GPU, what a script pins to one runs on the CPU of the same task."""
    session = tf.compat.v1.Session.__base__
    original = session.__init__

    @functools.wraps(original)
    def initialise(self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
        if isinstance(config, (tf.compat.v1.ConfigProto, type(None))) and not tf.config.list_physical_devices("GPU"):
            given, config = config, tf.compat.v1.ConfigProto()
            if given is not None:
                config.CopyFrom(given)
            config.allow_soft_placement = True
        original(self, target, graph, config)

    session.__init__ = initialise


def install() -> None:
    sys.meta_path.insert(0, _Hook())
