"""An image that is ready to run."""

from msgspec import Struct


class Image(Struct, frozen=True):
    """An image in the cache, and the settings that its processes start with."""

    reference: str  # in full: with the registry and the tag, or with an absolute path
    digest: str
    root: str  # the whole file system. Its files are shared with other images, so nobody may write to it
    entry_point: list[str]
    command: list[str]
    variables: dict[str, str]
    working_folder: str  # empty if the image names none
    user: str  # USER, UID, USER:GROUP or UID:GID; empty for root
    has_owners: bool = False  # whether files have the image's owners. If not, all are this user's, and readable

    @property
    def pinned(self) -> str:
        """A reference to this very image, wherever its tag may move. Where it is cached, no source is asked."""
        return f"{self.reference}@{self.digest}"
