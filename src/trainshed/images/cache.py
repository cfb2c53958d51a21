"""Getting an image by its reference.

Every job of an image loads this module, so sources and the code that pulls are imported where they are used.
"""

import errno
import functools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from trainshed.core.errors import explain
from trainshed.core.reporter import Reporter
from trainshed.core.text import one_line
from trainshed.images import tags
from trainshed.images.digests import short_digest
from trainshed.images.errors import ImageError, NoDaemonError, NotInDaemonError, UnreachableError
from trainshed.images.image import Image
from trainshed.images.reference import (
    DOCKER_ARCHIVE,
    DaemonReference,
    FileReference,
    Reference,
    RegistryReference,
    parse_reference,
)
from trainshed.images.slots import ROOT, ImageRecord, Slot
from trainshed.images.source import Source
from trainshed.images.tags import Tag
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
    with explained(reference):
        if isinstance(parsed, RegistryReference) and parsed.is_bare and not parsed.digest:
            return _get_by_bare_name(parsed, reporter)
        return _get(parsed, reporter)


@contextmanager
def explained(reference: str) -> Iterator[None]:
    """Turn what goes wrong in this block into an `ImageError` that names the image."""
    try:
        yield
    except (ImageError, OSError) as error:
        reason = explain(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = (
                f"the disk that holds {paths.cache()} is full. Make room, as `trainshed gc` does,"
                " or set TRAINSHED_CACHE to a folder on another disk"
            )
        raise ImageError(one_line(f"Cannot get the image {reference}: {reason}.")) from None


def _get_by_bare_name(reference: RegistryReference, reporter: Reporter) -> Image:
    """Take the image from Docker's daemon if that has it, as `docker run` would, and otherwise from Docker Hub."""
    in_daemon = DaemonReference(f"{reference.repository.removeprefix('library/')}:{reference.tag}")
    came_from_daemon = tags.recall(in_daemon.name)
    try:
        return _get(in_daemon, reporter)
    except NotInDaemonError as error:
        tags.forget(in_daemon.name)
        not_in_daemon = str(error)
    except UnreachableError as error:
        if came_from_daemon:  # a stranger's image of that name must not take its place
            raise
        not_in_daemon = str(error)
        if not isinstance(error, NoDaemonError):
            reporter.warn(one_line(f"{in_daemon.image} is looked for on Docker Hub only, since {error}."))
    try:
        return _get(reference, reporter)
    except ImageError as error:
        raise ImageError(f"{not_in_daemon}, and as for {reference.name}, {error}") from None


def _get(reference: Reference, reporter: Reporter) -> Image:
    name = reference.name
    if reference.digest:
        image = cached_image(name, reference.digest)
        if image:
            return image
        with closing(_source(reference, reporter, has_copy=False)) as source:
            return pull_image(name, reference.digest, source, reporter)

    last = tags.recall(name)
    file_state = _file_state(reference)
    if last and file_state and file_state == last.file_state:
        return _get(reference._replace(digest=last.digest), reporter)
    with closing(_source(reference, reporter, has_copy=last is not None)) as source:
        digest = _current_digest(name, source, last, reporter)
        image = cached_image(name, digest) or pull_image(name, digest, source, reporter)
    tags.remember(name, Tag(digest, file_state))
    return image


def _current_digest(name: str, source: Source, last: Tag | None, reporter: Reporter) -> str:
    """The digest that a reference leads to now, or else the last one, if the source gives no verdict."""
    try:
        digest = source.current_digest()
    except UnreachableError as error:
        if last is None:
            raise
        copy = f"the cached copy of {name} ({short_digest(last.digest)})"
        reporter.warn(one_line(f"Using {copy}, which may be out of date: {error}."))
        return last.digest
    if last and digest != last.digest:
        reporter.say(one_line(f"{name} has changed from {short_digest(last.digest)} to {short_digest(digest)}"))
    return digest


def _file_state(reference: Reference) -> str:
    """For an archive, a text that changes whenever the file does. For any other source, an empty one."""
    if isinstance(reference, FileReference) and reference.transport == DOCKER_ARCHIVE:
        with suppress(OSError):  # its source says what is wrong
            status = os.stat(reference.path)
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return ""


def _source(reference: Reference, reporter: Reporter, *, has_copy: bool) -> Source:
    if isinstance(reference, RegistryReference):
        from trainshed.images.registry import Registry

        return Registry(reference, has_copy=has_copy)
    if isinstance(reference, DaemonReference):
        from trainshed.images.docker_daemon import DockerDaemon

        return DockerDaemon(reference.image, reporter)
    if reference.transport == DOCKER_ARCHIVE:
        from trainshed.images.docker_archive import DockerArchive

        return DockerArchive(reference, reporter)
    from trainshed.images.oci_folder import OciFolder

    return OciFolder(reference)


def cached_image(name: str, digest: str) -> Image | None:
    """The image with this digest, held until this process ends, or None if the cache lacks it."""
    slot = Slot.of_image(digest)
    _hold(slot)
    record = slot.record(ImageRecord)
    return _image(name, digest, slot, record) if record else None


def pull_image(name: str, digest: str, source: Source, reporter: Reporter) -> Image:
    """Pull an image that `cached_image` has not found, unless another process does so first."""
    from trainshed.images.pull import Pull

    slot = Slot.of_image(digest)
    say_once = functools.cache(reporter.say)
    with slot.turn_to_fill(lambda: say_once(f"Waiting for another pull of {one_line(name)}")):
        record = slot.record(ImageRecord) or Pull(source, name, reporter).run(digest, slot)
    return _image(name, digest, slot, record)


def _hold(slot: Slot) -> None:
    """Hold an image until this process ends. A server that asks again and again keeps one descriptor."""
    key = (os.getpid(), slot.folder)
    mark = slot.hold()
    earlier = _holds.get(key, mark)
    with suppress(OSError):
        if earlier != mark and os.path.sameopenfile(earlier, mark):  # it is not, if the cache has been deleted since
            os.close(mark)
            return
    _holds[key] = mark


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
