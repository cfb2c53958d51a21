"""Reads the labelled reviews of the Large Movie Review Dataset, from its folder or its archives."""

from __future__ import annotations

import re
import tarfile
import zlib
from pathlib import Path
from typing import Iterator, NamedTuple

SPLITS = ("train", "test")
LABELS = {"neg": 0, "pos": 1}
REVIEW_PATH = re.compile(r"(?:^|/)(?P<split>train|test)/(?P<label>neg|pos)/(?P<name>\d+_\d+)\.txt$")


class LayoutError(Exception):
    """The sources are not what the data set's authors publish."""


class Review(NamedTuple):
    split: str
    label: int
    name: str
    text: str


def read_reviews(sources: list[Path]) -> dict[str, list[Review]]:
    """The reviews of each split, in an order that does not depend on how they were stored, and each only once."""
    reviews = sorted({review for source in sources for review in read_source(source)})
    found = {(review.split, review.label) for review in reviews}
    missing = [f"{split}/{name}" for split in SPLITS for name, label in LABELS.items() if (split, label) not in found]
    if missing:
        raise LayoutError(
            f"Found no reviews for {', '.join(missing)} in {', '.join(map(str, sources))}. "
            "Give the aclImdb folder or all its archives, with files such as aclImdb/train/pos/0_9.txt."
        )
    return {split: [review for review in reviews if review.split == split] for split in SPLITS}


def read_source(source: Path) -> Iterator[Review]:
    if not source.exists():
        raise LayoutError(f"{source} does not exist.")
    for path, content in folder_files(source) if source.is_dir() else archive_files(source):
        place = REVIEW_PATH.search(path)
        yield Review(place["split"], LABELS[place["label"]], place["name"], content.decode(errors="replace"))


def folder_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    root = folder / "aclImdb" if (folder / "aclImdb").is_dir() else folder
    for file in root.glob("*/*/*.txt"):
        if REVIEW_PATH.search(file.as_posix()):
            yield file.as_posix(), file.read_bytes()


def archive_files(file: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(file) as archive:
            for member in archive:
                if member.isfile() and REVIEW_PATH.search(member.name):
                    yield member.name, archive.extractfile(member).read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise LayoutError(f"{file} is neither a folder nor a whole .tar.gz archive.") from error
