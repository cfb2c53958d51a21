"""What can be known of a job's image before the job starts. Other jobs do not load this module."""

import os

from trainshed.client.spec_loader import missing
from trainshed.core.errors import InputError
from trainshed.core.spec import JobSpec
from trainshed.engines.registry import engine_of
from trainshed.images.reference import FileReference, parse_reference
from trainshed.sandbox import namespaces


def check_image(spec: JobSpec) -> None:
    """Raise `InputError` for a bad reference, a missing file, or a machine that cannot run images."""
    reference = parse_reference(spec.image or "")
    if isinstance(reference, FileReference) and not reference.digest and not os.path.exists(reference.path):
        raise missing("The image", reference.path)
    obstacle = namespaces.obstacle() if engine_of(spec).hosts_are_here else None
    if obstacle:
        raise InputError(f"An image needs namespaces ({obstacle}).")
