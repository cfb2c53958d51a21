"""Getting an image by its reference.

Every warm job of an image loads this module, so sources and the code that pulls are imported where they are used.
"""

import errno
import os
from pathlib import Path

from trainshed.core.errors import explain
from trainshed.core.reporter import Reporter
from trainshed.core.text import one_line
from trainshed.images.errors import ImageError
from trainshed.images.image import Image
from trainshed.images.reference import OCI_FOLDER, FileReference, Reference, parse_reference
from trainshed.images.slots import ROOT, ImageRecord, Slot
from trainshed.images.source import Source
from trainshed.system import paths

_holds: dict[tuple[int, Path], int] = {}  # descriptors, by process and image


def get_image(reference: str, reporter: Reporter, digest: str | None = None) -> Image:
    """Return an image, pulling and unpacking what the cache lacks. `gc` leaves it alone while this process lives.

    With a digest, given here or in the reference, it is that very image, and a cached one needs no source.
    Raises `InputError` for a bad reference, and its subclass `ImageError` if the image cannot be had.
    """
    parsed = parse_reference(reference)
    if digest:
        parsed = parsed._replace(digest=digest)
    try:
        return _get(parsed, reporter)
    except (ImageError, OSError) as error:
        reason = explain(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = (
                f"the disk that holds {paths.cache()} is full. Make room, as `trainshed gc` does,"
                " or set TRAINSHED_CACHE to a folder on another disk"
            )
        raise ImageError(one_line(f"Cannot get the image {reference}: {reason}.")) from None


def _get(reference: Reference, reporter: Reporter) -> Image:
    source = _source(reference)
    digest = reference.digest or source.current_digest()
    slot = Slot.of_image(digest)
    _hold(slot)
    record = slot.record(ImageRecord)
    if record is None:
        from trainshed.images.pull import Pull

        with slot.turn_to_fill(lambda: reporter.say(f"Waiting for another pull of {one_line(reference.name)}")):
            record = slot.record(ImageRecord) or Pull(source, reference.name, reporter).run(digest, slot)
    return _image(reference.name, digest, slot, record)


def _source(reference: Reference) -> Source:
    if isinstance(reference, FileReference) and reference.transport == OCI_FOLDER:
        from trainshed.images.oci_folder import OciFolder

        return OciFolder(reference)
    raise ImageError("only oci:FOLDER can be read")


def _hold(slot: Slot) -> None:
    """Hold an image until this process ends. A server that asks again and again keeps one descriptor."""
    key = (os.getpid(), slot.folder)
    earlier = _holds.get(key)
    _holds[key] = slot.hold()
    if earlier is not None:
        os.close(earlier)


def _image(name: str, digest: str, slot: Slot, record: ImageRecord) -> Image:
    settings = record.settings
    assignments = [text.partition("=") for text in settings.env or []]
    return Image(
        reference=name,
        digest=digest,
        root=str(slot.folder / ROOT),
        entry_point=settings.entrypoint or [],
        command=settings.cmd or [],
        variables={variable: value for variable, equals, value in assignments if equals},
        working_folder=settings.working_dir or "",
        user=settings.user or "",
        has_owners=record.has_owners,
    )
