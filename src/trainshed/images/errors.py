"""The ways in which getting an image fails."""

from trainshed.core.errors import UnavailableError


class ImageError(UnavailableError):
    """An image cannot be had. Inside this package the message is a phrase, which `get_image` completes."""


class UnreachableError(ImageError):
    """The image's source gave no verdict, so a cached copy may stand in."""


class NoDaemonError(UnreachableError):
    """No Docker daemon is running."""


class NotInDaemonError(ImageError):
    """Docker's daemon has answered that it lacks the image."""
