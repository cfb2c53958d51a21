"""The toolkit's modules under the names that older scripts, which both train and serve, import at their top."""

import sys

from sagemaker_containers import training_env
from sagemaker_containers.beta.framework import env, worker
from sagemaker_training import content_types, encoders

__all__ = ["content_types", "encoders", "env", "modules", "training_env", "transformer", "worker"]

# These two live in another package, and `from ...framework.encoders import ...` must find them.
sys.modules[f"{__name__}.content_types"] = content_types
sys.modules[f"{__name__}.encoders"] = encoders


class _ContainerInternals:
    """Stands for a module that AWS's examples import and never use: one that ran the container."""

    def __init__(self, name: str) -> None:
        self._name = f"{__name__}.{name}"

    def __getattr__(self, attribute: str) -> None:
        raise AttributeError(
            f"Trainshed's stand-in has no {self._name}.{attribute}. To use the real package, add"
            " sagemaker-containers to the job's requirements and set drop_ins = false."
        )


modules = _ContainerInternals("modules")
transformer = _ContainerInternals("transformer")
