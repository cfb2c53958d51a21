"""The files of an attempt's remote hosts: what goes out to them, and what comes back."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from msgspec.structs import replace

from trainshed.parts.files import remove_tree
from trainshed.remote import cargo, parcels, requests
from trainshed.remote.cargo import Load
from trainshed.remote.checkpoints import RemoteSource
from trainshed.remote.post import Post, Report
from trainshed.remote.results import AT_ONCE, RemoteResults
from trainshed.storage.checkpoints.places.layout import is_for_host
from trainshed.storage.saved_files import Listing
from trainshed.vocabulary.contract import Saved
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.locations import is_s3
from trainshed.vocabulary.plan import HostPlan

_POLL_S = 0.1


class RemoteDisks:
    """`folder` is where the hosts have their folders on this machine."""

    def __init__(self, posts: Sequence[Post], folder: Path) -> None:
        self.checkpoints = {post.host.name: RemoteSource(post) for post in posts}
        self._posts = posts
        self._folder = folder
        self._results = RemoteResults(posts, folder)

    def furnish(
        self, plans: Sequence[HostPlan], checkpoints: Path, report: Report, is_stopped: Callable[[], object]
    ) -> list[HostPlan] | None:
        code, restored = parcels.pack(Path(plans[0].code)), parcels.pack(checkpoints)
        channels = self._list_channels(plans[0], report)

        def furnish_one(index: int) -> HostPlan:
            post, plan = self._posts[index], plans[index]
            post.put("code", code, "the code", report)
            own = [parcel for parcel in restored if is_for_host(parcel.name, plan.host.name)]
            post.put("ml/checkpoints", own, "the checkpoints", report)
            post.call(requests.AdoptOwnVersions())
            placed = {name: post.put_channel(name, loads[index], report) for name, loads in channels.items()}
            return replace(
                plan,
                code=f"{plan.host.folder}/code",
                channels=plan.channels | {name: load.channel for name, (load, _) in placed.items()},
                listings={name: listing for name, (_, listing) in placed.items() if listing},
            )

        with ThreadPoolExecutor(AT_ONCE) as pool:
            work = [pool.submit(furnish_one, index) for index in range(len(plans))]
            while (state := wait(work, _POLL_S, FIRST_EXCEPTION)).not_done:
                errors = [error for future in state.done if (error := future.exception())]
                if errors or is_stopped():
                    for post in self._posts:
                        post.lane.cut()
                    for error in errors:
                        raise error
                    return None
        remove_tree(checkpoints)
        return [future.result() for future in work]

    def bring_back(self, report: Report, *, with_checkpoints: bool) -> None:
        self._results.fetch(report, with_checkpoints=with_checkpoints)

    def list_saved(self, part: Saved) -> list[Listing]:
        return self._results.listings(part)

    def _list_channels(self, plan: HostPlan, report: Report) -> dict[str, list[Load]]:
        """Hosts read S3 themselves."""

        def warn(text: str) -> None:
            report(Notice(time.time(), text, warning=True))

        return {
            name: cargo.loads(name, channel, list(plan.addresses), str(self._folder), warn)
            for name, channel in plan.channels.items()
            if not is_s3(channel.source)
        }
