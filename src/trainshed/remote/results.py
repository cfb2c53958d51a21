"""Fetching what the script left on an attempt's remote hosts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from trainshed.parts.files import remove_tree
from trainshed.remote import requests
from trainshed.remote.post import Post, Report
from trainshed.storage.saved_files import MOST_DEPTH, Listing, holds_files
from trainshed.vocabulary.contract import Saved
from trainshed.vocabulary.errors import HostLostError, TrainshedError, explain

AT_ONCE = 8  # hosts; all share this machine's link


class RemoteResults:
    """`folder` is where the hosts have their folders on this machine."""

    def __init__(self, posts: Sequence[Post], folder: Path) -> None:
        self._posts = posts
        self._folder = folder
        self._fetched: dict[Post, dict[Saved, Listing]] = {post: {} for post in posts}
        self._errors: dict[Post, TrainshedError] = {}
        self._holding_more: set[Post] = set()  # results that cannot travel

    def fetch(self, report: Report, *, with_checkpoints: bool) -> None:
        """Fetch from every host, and let those forget that have given all. Raises only after all have been tried."""

        def fetch_results(post: Post) -> None:
            for part in (Saved.MODEL, Saved.OUTPUT_DATA, Saved.OTHER_OUTPUT, Saved.TMP):
                self._fetch_part(post, part, report)
            if with_checkpoints:
                here = self._folder / post.host.name / "ml/checkpoints"
                post.get(requests.Get("checkpoints"), here, "checkpoints", report)

        self._on_each_host(fetch_results)
        if not any(holds_files(listing.members) for listing in self.listings(Saved.MODEL)):
            self._on_each_host(lambda post: self._fetch_part(post, Saved.WORKING_FOLDER, report))
        for post in self._posts:
            if post not in self._errors and post not in self._holding_more:
                with suppress(HostLostError):
                    post.call(requests.Forget())
        errors = [self._errors[post] for post in self._posts if post in self._errors]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, HostLostError))

    def listings(self, part: Saved) -> list[Listing]:
        """What has been fetched of one folder of each host."""
        return [fetched[part] for fetched in self._fetched.values() if part in fetched]

    def _on_each_host(self, action: Callable[[Post], None]) -> None:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            work = [pool.submit(self._try, action, post) for post in self._posts if post not in self._errors]
        for future in work:
            future.result()

    def _try(self, action: Callable[[Post], None], post: Post) -> None:
        """Note a host's error. Only the folders that arrived whole stay, since half a model must not pass for one."""
        host = post.host
        try:
            action(post)
        except HostLostError as error:
            self._errors[post] = error
        except (OSError, TrainshedError) as error:
            self._errors[post] = TrainshedError(f"{explain(error)}. It is still in {host.address}:{host.tree}")
        if post in self._errors and not self._fetched[post]:
            remove_tree(self._folder / host.name)

    def _fetch_part(self, post: Post, part: Saved, report: Report) -> None:
        host = post.host
        members, left_behind = post.get_saved(part, self._folder / host.name / "ml" / part, report)
        warnings = list(left_behind.warnings)
        if left_behind.too_deep:
            self._holding_more.add(post)
            warnings.append(
                f"{part}: paths that are over {MOST_DEPTH} folders deep, or too long, cannot be fetched."
                f" They stay for a week in {host.address}:{host.tree}"
            )
        self._fetched[post][part] = Listing(members, [], warnings)
