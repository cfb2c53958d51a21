"""The engine of a job. Only the one that is used is imported."""

from trainshed.core.spec import JobSpec
from trainshed.engines.api import Engine
from trainshed.engines.local import LocalEngine
from trainshed.system.paths import JobPaths


def engine_for(spec: JobSpec, job: JobPaths) -> Engine:
    if spec.engine == "local":
        return LocalEngine(job.hosts)
    from trainshed.engines.ray.engine import RayEngine

    return RayEngine(spec, job)
