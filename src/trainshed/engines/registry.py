"""The engines by name. Only the one that a job uses is imported."""

from importlib import import_module

from trainshed.core.spec import JobSpec
from trainshed.engines.api import Engine

_CLASSES = {
    "local": ("trainshed.engines.local", "LocalEngine"),
    "ray": ("trainshed.engines.ray.engine", "RayEngine"),
}


def engine_of(spec: JobSpec) -> type[Engine]:
    """The engine that the job's `engine` key names."""
    module, name = _CLASSES[spec.engine]
    engine: type[Engine] = getattr(import_module(module), name)
    return engine
