"""The checkpoint folder of a host on another machine, as the mirror reads it."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import SILENT
from trainshed.remote import requests
from trainshed.remote.client import DaemonClient
from trainshed.storage.checkpoints.survey import Disruptions, Survey, Wanted


class RemoteSource:
    """A `Source` that passes each call on to the host's daemon, whose `LocalSource` does the work."""

    def __init__(self, client: DaemonClient) -> None:
        self._client = client

    def may_hold_any(self) -> bool:
        return True

    def watch(self) -> None:
        self._client.call(requests.Watch())

    def survey(self, *, is_restored: bool = False, pins: bool = False) -> Survey:
        survey: Survey = self._client.call(requests.TakeSurvey(is_restored, pins), Survey)
        for name in survey.entries:
            if {"", ".", ".."}.intersection(name.split("/")):
                raise TrainshedError(
                    f"{self._client.host.name} offers {name!r}, which is no path in /opt/ml/checkpoints"
                )
        return survey

    def disruptions(self) -> Disruptions:
        disruptions: Disruptions = self._client.call(requests.ReportDisruptions(), Disruptions)
        return disruptions

    def take(self, wanted: Sequence[Wanted], stage: Path, *, has_ended: bool) -> list[str]:
        # Mirroring goes on all the time, and shows no progress.
        arrived = self._client.get(requests.Take(list(wanted), has_ended), stage, "checkpoints", SILENT)
        copy_names = {entry.name for entry in arrived}
        return [each.name for each in wanted if each.copy_name not in copy_names]

    def unpin(self) -> None:
        self._client.call(requests.Unpin())

    def close(self) -> None:
        """A daemon's watch ends with it."""
