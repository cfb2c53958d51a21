"""`compat = "keras2"`: both `tf.keras` and `import keras` give Keras 2, which TensorFlow now ships as `tf_keras`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from trainshed_job import after_import

_TF_KERAS = ("keras.api._v2.keras", "tf_keras.api._v2.keras")  # what `tf.keras` is, in TensorFlow 2.14 and later


class _Alias:
    """An import hook that finds `keras.x` as the very module `tf_keras.x`, so that there is one of each class."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "keras" or not importlib.util.find_spec("tf_keras"):
            return None  # up to TensorFlow 2.15, `keras` is Keras 2 itself
        # Modules such as keras.utils.np_utils were public once, and now lie under `src`.
        for real in (f"tf_{name}", name.replace("keras", "tf_keras.src", 1)):
            try:
                module = importlib.import_module(real)
            except ModuleNotFoundError as error:
                if not real.startswith(error.name or "?"):  # the module exists, and lacks something that it imports
                    raise
            else:
                return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Put the real module in the place of the empty one that Python has made."""
        assert module.__spec__
        sys.modules[module.__name__] = module.__spec__.loader_state


def _add_version(module: ModuleType, _: float) -> None:
    """Give `tf.keras` the `__version__` that it had up to TensorFlow 2.13."""
    package = sys.modules[module.__name__.partition(".")[0]]
    if not hasattr(module, "__version__"):
        version = getattr(package, "__version__", None) or sys.modules["tensorflow"].__version__
        vars(module)["__version__"] = version


def install() -> None:
    """Make TensorFlow and `import keras` choose `tf_keras`, if that is installed."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1" if importlib.util.find_spec("tf_keras") else "0"
    sys.meta_path.insert(0, _Alias())
    after_import.watch(_TF_KERAS, _add_version)
