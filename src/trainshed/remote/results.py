"""Fetching what the script left on an attempt's remote hosts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from trainshed.core.contract import Saved
from trainshed.core.errors import HostLostError, TrainshedError, explain
from trainshed.remote import requests
from trainshed.remote.client import DaemonClient, Report
from trainshed.storage.saved_files import MOST_DEPTH, Listing, holds_files
from trainshed.system.files import remove_tree

AT_ONCE = 8  # hosts; all share this machine's link


class RemoteResults:
    """`folder` is where the hosts have their folders on this machine."""

    def __init__(self, clients: Sequence[DaemonClient], folder: Path) -> None:
        self._clients = clients
        self._folder = folder
        self._fetched: dict[DaemonClient, dict[Saved, Listing]] = {client: {} for client in clients}
        self._errors: dict[DaemonClient, TrainshedError] = {}
        self._holding_more: set[DaemonClient] = set()  # results that cannot travel

    def fetch(self, report: Report, *, with_checkpoints: bool) -> None:
        """Fetch from every host, and let those forget that have given all. Raises only after all have been tried."""

        def fetch_results(client: DaemonClient) -> None:
            for part in (Saved.MODEL, Saved.OUTPUT_DATA, Saved.OTHER_OUTPUT, Saved.TMP):
                self._fetch_part(client, part, report)
            if with_checkpoints:
                here = self._folder / client.host.name / "ml/checkpoints"
                client.get(requests.Get("checkpoints"), here, "checkpoints", report)

        self._on_each_host(fetch_results)
        if not any(holds_files(listing.members) for listing in self.listings(Saved.MODEL)):
            self._on_each_host(lambda client: self._fetch_part(client, Saved.WORKING_FOLDER, report))
        for client in self._clients:
            if client not in self._errors and client not in self._holding_more:
                with suppress(HostLostError):
                    client.call(requests.Forget())
        errors = [self._errors[client] for client in self._clients if client in self._errors]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, HostLostError))

    def listings(self, part: Saved) -> list[Listing]:
        """What has been fetched of one folder of each host."""
        return [fetched[part] for fetched in self._fetched.values() if part in fetched]

    def _on_each_host(self, action: Callable[[DaemonClient], None]) -> None:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            work = [pool.submit(self._try, action, client) for client in self._clients if client not in self._errors]
        for future in work:
            future.result()

    def _try(self, action: Callable[[DaemonClient], None], client: DaemonClient) -> None:
        """Note a host's error. Only the folders that arrived whole stay, since half a model must not pass for one."""
        host = client.host
        try:
            action(client)
        except HostLostError as error:
            self._errors[client] = error
        except (OSError, TrainshedError) as error:
            self._errors[client] = TrainshedError(f"{explain(error)}. It is still in {host.address}:{host.tree}")
        if client in self._errors and not self._fetched[client]:
            remove_tree(self._folder / host.name)

    def _fetch_part(self, client: DaemonClient, part: Saved, report: Report) -> None:
        host = client.host
        members, left_behind = client.get_saved(part, self._folder / host.name / "ml" / part, report)
        warnings = list(left_behind.warnings)
        if left_behind.too_deep:
            self._holding_more.add(client)
            warnings.append(
                f"{part}: paths that are over {MOST_DEPTH} folders deep, or too long, cannot be fetched."
                f" They stay for a week in {host.address}:{host.tree}"
            )
        self._fetched[client][part] = Listing(members, [], warnings)
