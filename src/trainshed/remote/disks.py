"""The files of an attempt's remote hosts: what goes out to them, and what comes back."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.parts.checkpoints.sources import Moment, Place, Version
from trainshed.parts.files import remove_tree
from trainshed.remote import cargo, parcels, requests
from trainshed.remote.cargo import Load
from trainshed.remote.post import Post, Report
from trainshed.remote.results import AT_ONCE, RemoteResults
from trainshed.storage.saved_files import Listing
from trainshed.vocabulary.contract import Saved
from trainshed.vocabulary.errors import HostLostError, TrainshedError
from trainshed.vocabulary.events import Notice
from trainshed.vocabulary.locations import is_s3
from trainshed.vocabulary.plan import HostPlan

_POLL_S = 0.1


class RemoteDisks:
    """`folder` is where the hosts have their folders on this machine."""

    def __init__(self, posts: Sequence[Post], folder: Path) -> None:
        self.checkpoints = RemoteCheckpoints(posts)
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
            post.put("ml/checkpoints", restored, "the checkpoints", report)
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


class RemoteCheckpoints:
    def __init__(self, posts: Sequence[Post]) -> None:
        self._posts = posts

    def may_hold_any(self) -> bool:
        return True

    def watch(self) -> None:
        for post in self._posts:
            with suppress(HostLostError):
                post.call(requests.Watch())

    def scan(self) -> list[dict[str, Version] | None]:
        return list(map(_scan, self._posts))

    def take(self, place: Place, version: Version, staged: Path, moment: Moment) -> bool:
        host, name = place
        return self._posts[host].get(requests.Take(name, version, moment, staged.name), staged.parent, name, _ignore)

    def digest(self, place: Place) -> str | None:
        digest: str | None = None
        with suppress(HostLostError):
            digest = self._posts[place[0]].call(requests.Digest(place[1]), str | None)
        return digest

    def close(self) -> None:
        """A station's watch ends with it."""


def _scan(post: Post) -> dict[str, Version] | None:
    try:
        found: dict[str, Version] = post.call(requests.Scan(), dict[str, Version])
    except HostLostError:
        return None
    if strays := [name for name in found if {"", ".", ".."}.intersection(name.split("/"))]:
        raise TrainshedError(f"{post.host.name} offers {strays[0]!r}, which is no path in /opt/ml/checkpoints")
    return found


def _ignore(_: Notice) -> None:
    """Mirroring goes on all the time, and shows no progress."""
