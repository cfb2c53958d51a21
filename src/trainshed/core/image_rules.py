"""What a job with an image cannot also ask for. The rule yields a sentence for every fault that it finds."""

from collections.abc import Iterator

from trainshed.core.spec import JobSpec

_SETTLED_BY_THE_IMAGE = ("framework", "python", "compat")
# Their ranks or their servers are Trainshed's own code, which runs only in its own environments.
_NEED_DROP_INS = ("mpi", "smdistributed", "parameter_server", "tf_coordinator")


def faults(spec: JobSpec) -> Iterator[str]:
    """The keys that do not go with the spec's image."""
    for key in _SETTLED_BY_THE_IMAGE:
        if getattr(spec, key):
            yield f"{key} cannot be used with an image, which brings its own Python and packages. Leave one out."
    if spec.in_place:
        yield "in_place cannot be used with an image, which sees none of this machine's files."
    if spec.distribution in _NEED_DROP_INS:
        yield (
            f'distribution = "{spec.distribution}" needs Trainshed\'s drop-ins, which an image does not have.'
            ' Use "torch_distributed", "multi_worker_mirrored" or "tf_cluster", or let the image start its own ranks.'
        )
    if spec.profile_steps:
        yield "profile_steps needs Trainshed's probe, which an image does not have."
