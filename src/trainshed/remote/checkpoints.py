"""The checkpoint folder of a host on another machine, as the mirror reads it."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.core.errors import TrainshedError
from trainshed.remote import requests
from trainshed.remote.client import DaemonClient
from trainshed.storage.checkpoints.survey import Survey, Upsets, Wanted


class RemoteSource:
    """A `Source` that passes each call on to the host's daemon, whose `LocalSource` does the work."""

    def __init__(self, client: DaemonClient) -> None:
        self._client = client

    def may_hold_any(self) -> bool:
        return True

    def watch(self) -> None:
        self._client.call(requests.Watch())

    def survey(self, *, is_restored: bool = False) -> Survey:
        survey: Survey = self._client.call(requests.TakeSurvey(is_restored), Survey)
        for name in survey.entries:
            if {"", ".", ".."}.intersection(name.split("/")):
                raise TrainshedError(
                    f"{self._client.host.name} offers {name!r}, which is no path in /opt/ml/checkpoints"
                )
        return survey

    def upsets(self) -> Upsets:
        upsets: Upsets = self._client.call(requests.ReportUpsets(), Upsets)
        return upsets

    def take(self, wanted: Sequence[Wanted], stage: Path, *, has_ended: bool) -> list[str]:
        # Mirroring goes on all the time, and shows no progress.
        arrived = self._client.get(requests.Take(list(wanted), has_ended), stage, "checkpoints", lambda _: None)
        copy_names = {entry.name for entry in arrived}
        return [each.name for each in wanted if each.copy_name not in copy_names]

    def close(self) -> None:
        """A daemon's watch ends with it."""
