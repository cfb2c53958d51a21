"""Finding a model's files and its handlers. Local mode takes archives, plain files and folders alike."""

import shutil
import tarfile
from contextlib import closing
from pathlib import Path

from trainshed.aws_api.local_mode.orders import ServingOrder
from trainshed.core.locations import is_s3, split_s3
from trainshed.core.reporter import Reporter
from trainshed.inference.choices import MAX_UNPACKED_GB
from trainshed.inference.prefixes import fetch_object, fetch_prefix
from trainshed.operations import images
from trainshed.storage import snapshot
from trainshed.storage.transfers.downloads import fetch_one
from trainshed.storage.transfers.s3 import S3
from trainshed.storage.unpacker import unpack
from trainshed.system.files import copy_file

_MAX_BYTES = int(MAX_UNPACKED_GB * 1e9)


def model_files(place: str, scratch: Path, reporter: Reporter) -> Path:
    """The archive or the folder whose content is /opt/ml/model. Nothing is written to the user's folders.

    A file that is no archive stands for the folder that holds it. In a folder, the archives at its top are unpacked.
    """
    path = _download(place, scratch / "download", reporter) if is_s3(place) else Path(place)
    if not path.is_dir():
        return path if _is_archive(path) else path.parent
    archives = [entry for entry in sorted(path.iterdir()) if _is_archive(entry)]
    if not archives:
        return path
    folder = scratch / "files"
    shutil.copytree(path, folder, copy_function=copy_file)
    for number, archive in enumerate(archives):
        unpacked = scratch / f"archive-{number}"
        unpack(archive, unpacked, _MAX_BYTES)
        shutil.copytree(unpacked, folder, copy_function=shutil.move, dirs_exist_ok=True)
    return folder


def code_folder(order: ServingOrder, scratch: Path) -> Path | None:
    """The folder of the model's handlers: the user's own, or what the SDK has uploaded. None if the model has them."""
    if order.code:
        return Path(order.code)
    uri = order.environment.get("SAGEMAKER_SUBMIT_DIRECTORY", "")
    if not (order.environment.get("SAGEMAKER_PROGRAM") and is_s3(uri)):
        return None
    if uri == order.model and not images.own_reference(order.image):  # old SDKs say so of the model's own code/
        return None
    fetch_one(uri, scratch / "code.tar.gz")
    unpack(scratch / "code.tar.gz", scratch / "code", snapshot.MAX_BYTES, title=uri)
    return scratch / "code"


def _download(uri: str, folder: Path, reporter: Reporter) -> Path:
    """Download the object that has this URI, or else all below it."""
    with closing(S3()) as s3:
        is_object = split_s3(uri)[1] and not uri.endswith("/") and s3.find(uri)
    if not is_object:
        fetch_prefix(uri.rstrip("/") + "/", folder, _MAX_BYTES, reporter)
        return folder
    fetch_object(uri, folder, reporter)
    return folder / uri.rpartition("/")[2]


def _is_archive(path: Path) -> bool:
    """Whether a file is a tar archive. One that only has the name of one counts, so that its damage is reported."""
    return path.is_file() and (path.name.endswith((".tar.gz", ".tgz")) or tarfile.is_tarfile(path))
