"""What can be known of a job's image before the job starts. Other jobs do not load this module."""

import os
from contextlib import suppress
from pathlib import Path

from trainshed.client.spec_loader import missing
from trainshed.core.errors import InputError, UnavailableError
from trainshed.core.reporter import Reporter
from trainshed.core.spec import JobSpec
from trainshed.engines.registry import engine_of
from trainshed.images.reference import FileReference, parse_reference
from trainshed.sandbox import namespaces


def check_image(spec: JobSpec, reporter: Reporter) -> None:
    """Raise `InputError` for a bad reference, a missing file, or a machine that cannot run images."""
    reference = parse_reference(spec.image or "")
    if isinstance(reference, FileReference) and not reference.digest and not os.path.exists(reference.path):
        raise missing("The image", reference.path)
    obstacle = namespaces.obstacle() if engine_of(spec).hosts_are_here else None
    if obstacle:
        _check_without_namespaces(obstacle, reporter)


def _check_without_namespaces(obstacle: str, reporter: Reporter) -> None:
    """Refuse the job unless PRoot can take their place, and warn of what that costs."""
    # A job with namespaces does not pay for these.
    from trainshed.client.machine_checks import sandbox_remedy
    from trainshed.runtimes.containers import proot_program

    try:
        proot_program.find(reporter)
    except UnavailableError as error:
        raise InputError(
            f"An image needs namespaces ({obstacle}), or else PRoot ({error})."
            f"\n{sandbox_remedy(obstacle, _kernel_setting)}"
        ) from None
    reporter.warn(
        f"No namespaces ({obstacle}): the image runs under PRoot, so system calls are slower and channels are copied."
        " See `trainshed doctor`."
    )


def _kernel_setting(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    return None
