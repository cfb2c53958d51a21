"""Showing a user's data inside a host with no copy, so that no write can reach the original.

Each folder gets an overlay. So does whatever a link leads to outside it: left alone, a relative link
would break, and an absolute one would let writes through.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainshed.channels import local
from trainshed.core.errors import explain
from trainshed.core.plan import HostPlan
from trainshed.sandbox.overlay import Overlay, mount_points
from trainshed.system import trees
from trainshed.system.files import copy_file, is_within, make_folders

_LINKED = "input/linked"  # where the folders of files that links lead to are shown

# A lone file is shown by an overlay only if copying it would take longer. These are in bytes that could be copied.
_COST_OF_HIDING_A_NAME = 20_000
_COST_OF_AN_OVERLAY = 2_000_000


class Mounter:
    """Mounts one channel.

    A place is a path relative to the host's /opt/ml. A cover is the path of something that stands in for an entry of
    the user's folder, most often in an overlay's upper layer.
    """

    def __init__(self, plan: HostPlan, channel: str) -> None:
        self.refusals: list[str] = []  # why some part had to be copied after all
        self.has_mounted = False  # or else all was copied
        self._plan = plan
        self._channel = channel
        self._tree = Path(plan.host.tree)
        self._shown: dict[str, str] = {}  # real folder -> its place
        self._linked: dict[str, str | None] = {}  # the same, for folders of linked files; None if refused
        self._real_folders: dict[str, str] = {}
        self._mount_points = mount_points()
        self._numbers = itertools.count()
        self._owner = os.geteuid(), os.getegid()

    def show(self, source: str, place: str) -> None:
        """Make `place` a folder that holds the content of a folder, or one file."""
        if os.path.isdir(source):
            self._show_folder(os.path.realpath(source), place)
        else:
            self._show_file(source, place)

    def show_files(self, files: Sequence[trees.Entry], place: str) -> None:
        """Show a choice of files, as links into one overlay of the folder that holds them all."""
        make_folders(f"{self._tree}/{place}")
        reals = [os.path.realpath(file.path) if os.path.islink(file.path) else file.path for file in files]
        common = os.path.commonpath({os.path.dirname(real) for real in reals} or ["/"])
        # One overlay will not do if other mounts, or the host's own tree, lie in that folder.
        obstacles = [*(self._mount_points - {common}), str(self._tree)]
        is_whole = not any(is_within(path, common) for path in obstacles)
        for file, real in zip(files, reals, strict=True):
            cover = f"{self._tree}/{place}/{file.name}"
            make_folders(os.path.dirname(cover))
            self._link_file(real, cover, common if is_whole else None)

    def _show_folder(self, folder: str, place: str, followed: tuple[str, ...] = ()) -> None:
        """Put an overlay of a folder at `place`, and cover its links and mounts. `followed` are those that led here."""
        self._shown.setdefault(folder, place)
        overlay = self._new_overlay()
        nested = []
        for name, entry in self._entries_to_cover(folder, overlay):
            real = self._resolve(entry) if entry.is_symlink() else entry.path
            cover = f"{overlay.upper}/{name}"
            make_folders(os.path.dirname(cover))
            is_folder = os.path.isdir(real)
            links = (*followed, entry.path)
            descends = is_folder and not any(is_within(link, real) for link in links)  # or it would loop
            known_place = self._place_of(real)
            if known_place and entry.is_symlink() and not descends:
                os.symlink(f"{self._plan.host.root}/{known_place}", cover)
            elif is_folder:
                make_folders(cover)  # a real folder, as in S3, so that os.walk enters it
                nested.append((real, f"{place}/{name}", links))
            elif os.path.isfile(real):
                self._link_file(real, cover)
        if self._mount(overlay, folder, place):
            for inner in nested:
                self._show_folder(*inner)
        else:
            trees.copy(local.entries(folder, self._plan.host.siblings_folder), self._tree / place)

    def _show_file(self, source: str, place: str) -> None:
        """Show one file of a folder, as an overlay that hides the rest; or a copy, where that is less work."""
        folder, name = os.path.split(source)
        real = os.path.realpath(source)
        if os.path.islink(source) or real in self._mount_points:
            (self._tree / place).mkdir()
            self._link_file(real, f"{self._tree}/{place}/{name}")
            return
        others = [other for other in os.listdir(folder) if other != name]
        if os.path.getsize(source) > _COST_OF_AN_OVERLAY + len(others) * _COST_OF_HIDING_A_NAME:
            overlay = self._new_overlay()
            if self._mount(overlay, folder, place, hidden=others):
                return
        trees.copy(local.entries(source), self._tree / place)

    def _entries_to_cover(self, root: str, overlay: Overlay) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """The links that lead to folders or may lead outside, and the mount points. This is the only cost per file."""
        pending = [(root, "")]
        own_folder = self._plan.host.siblings_folder
        mounts = self._mount_points
        while pending:
            folder, prefix = pending.pop()
            try:
                with os.scandir(folder) as children:
                    entries = [
                        each for each in children if not each.is_file(follow_symlinks=False) or each.path in mounts
                    ]
            except PermissionError:
                continue  # such as lost+found; the script cannot read it either
            for entry in entries:
                name = prefix + entry.name
                is_link_to_cover = entry.is_symlink() and (_may_leave(entry.path, prefix) or entry.is_dir())
                if entry.path in mounts or is_link_to_cover:
                    yield name, entry
                elif entry.is_dir(follow_symlinks=False) and entry.path != own_folder:
                    pending.append((entry.path, f"{name}/"))
                    if not self._is_ours(entry):  # the overlay shows the owner and mode of the upper folder
                        make_folders(f"{overlay.upper}/{name}")

    def _is_ours(self, folder: os.DirEntry[str]) -> bool:
        status = folder.stat()
        # In a user namespace every stranger shows as `nobody`, and that may be our own name too.
        return (status.st_uid, status.st_gid) == self._owner and os.access(folder, os.W_OK)

    def _resolve(self, link: os.DirEntry[str]) -> str:
        """`realpath`, but quick for a folder of a hundred thousand links into the same few places."""
        target = os.path.join(os.path.dirname(link.path), os.readlink(link.path))
        folder, name = os.path.split(target)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        path = os.path.join(self._real_folders[folder], name)
        return os.path.realpath(path) if name in ("", ".", "..") or os.path.islink(path) else path

    def _place_of(self, real: str) -> str | None:
        """The place at which a real path is shown already, if it is."""
        folder = real
        while folder not in self._shown:
            folder, separator, _ = folder.rpartition("/")
            if not separator:
                return None
        return self._shown[folder] + real[len(folder) :]

    def _link_file(self, real: str, cover: str, through: str | None = None) -> None:
        """Make `cover` a link to a file in an overlay of its folder, or of the folder `through` above that.

        Where no overlay shows the file, `cover` becomes a copy.
        """
        if through:
            folder = through
            name = real.removeprefix(through).lstrip("/")
        else:
            folder, name = os.path.split(real)
        if folder not in self._linked:
            place = f"{_LINKED}/{self._channel}/{len(self._linked)}"
            self._linked[folder] = place if self._mount(self._new_overlay(), folder, place) else None
        if self._linked[folder] and real not in self._mount_points:
            os.symlink(f"{self._plan.host.root}/{self._linked[folder]}/{name}", cover)
        else:
            copy_file(real, cover)

    def _new_overlay(self) -> Overlay:
        return Overlay(Path(self._plan.host.folder, "overlays", self._channel, str(next(self._numbers))))

    def _mount(self, overlay: Overlay, folder: str, place: str, hidden: list[str] | None = None) -> bool:
        """Mount an overlay of `folder`, less the `hidden` names. A refusal is noted, and gives False."""
        make_folders(f"{self._tree}/{place}")
        try:
            for name in hidden or ():
                overlay.hide(name)
            overlay.mount(folder, f"{self._tree}/{place}")
        except OSError as error:
            self.refusals.append(f"{folder} ({explain(error)})")
            return False
        self.has_mounted = True
        return True


def _may_leave(link: str, prefix: str) -> bool:
    """Whether a link may lead out of the folder being shown, below which it lies at `prefix`."""
    text = os.readlink(link)
    climbs_after_descending = "/../" in text.lstrip("./")  # where that leads depends on the links on the way
    return climbs_after_descending or os.path.normpath(os.path.join(prefix, text)).startswith(("/", ".."))
