"""The checkpoint folder of a host on another machine, as the mirror reads it."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.remote import requests
from trainshed.remote.post import Post
from trainshed.storage.checkpoints.survey import Survey, Upsets, Wanted
from trainshed.vocabulary.errors import TrainshedError


class RemoteSource:
    """See `Source`. The host's station has a `LocalSource`, which does the work."""

    def __init__(self, post: Post) -> None:
        self._post = post

    def may_hold_any(self) -> bool:
        return True

    def watch(self) -> None:
        self._post.call(requests.Watch())

    def survey(self, *, is_restored: bool = False) -> Survey:
        survey: Survey = self._post.call(requests.TakeSurvey(is_restored), Survey)
        for name in survey.entries:
            if {"", ".", ".."}.intersection(name.split("/")):
                raise TrainshedError(f"{self._post.host.name} offers {name!r}, which is no path in /opt/ml/checkpoints")
        return survey

    def upsets(self) -> Upsets:
        upsets: Upsets = self._post.call(requests.ReportUpsets(), Upsets)
        return upsets

    def take(self, wanted: Sequence[Wanted], stage: Path, *, has_ended: bool) -> list[str]:
        # Mirroring goes on all the time, and shows no progress.
        arrived = self._post.get(requests.Take(list(wanted), has_ended), stage, "checkpoints", lambda _: None)
        copy_names = {parcel.name for parcel in arrived}
        return [each.name for each in wanted if each.copy_name not in copy_names]

    def close(self) -> None:
        """A station's watch ends with it."""
