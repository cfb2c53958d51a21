"""Turn the Large Movie Review Dataset into the job's two channels. Needs only the standard library."""

from __future__ import annotations

import argparse
import json
import random
import re
import struct
from collections import Counter
from pathlib import Path

from reviews import LayoutError, Review, read_reviews

REVIEW_LENGTH = 400
VOCABULARY_SIZE = 20_000
MARKERS = ("<padding>", "<start>", "<unknown>")
PADDING, START, UNKNOWN = range(len(MARKERS))
WORD = re.compile(r"\w+(?:'\w+)*")


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="the aclImdb folder, or its .tar.gz archives")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data", help="default: %(default)s")
    return parser.parse_args()


def words(text: str) -> list[str]:
    return WORD.findall(text.replace("<br />", " ").lower())


def make_vocabulary(reviews: list[Review]) -> list[str]:
    """The markers and then the commonest words. A word's id is its place in the list."""
    counts = Counter(word for review in reviews for word in words(review.text))
    return [*MARKERS, *(word for word, _ in counts.most_common(VOCABULARY_SIZE - len(MARKERS)))]


def encode(text: str, ids: dict[str, int]) -> list[int]:
    """Cut or padded at the front, so that a long review keeps its verdict."""
    tokens = [START, *(ids.get(word, UNKNOWN) for word in words(text))][-REVIEW_LENGTH:]
    return [PADDING] * (REVIEW_LENGTH - len(tokens)) + tokens


def write_npy(file: Path, values: list[int], shape: tuple[int, ...]) -> None:
    """An int32 array in version 1.0 of NumPy's format, with its data at byte 128."""
    header = repr({"descr": "<i4", "fortran_order": False, "shape": shape}).ljust(117).encode() + b"\n"
    with file.open("wb") as stream:
        stream.write(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header)
        stream.write(struct.pack(f"<{len(values)}i", *values))


def write_split(reviews: list[Review], ids: dict[str, int], folder: Path, split: str) -> None:
    shuffled = random.Random(0).sample(reviews, len(reviews))  # they come sorted by label
    tokens = [token for review in shuffled for token in encode(review.text, ids)]
    folder.mkdir(parents=True, exist_ok=True)
    write_npy(folder / f"x_{split}.npy", tokens, (len(shuffled), REVIEW_LENGTH))
    write_npy(folder / f"y_{split}.npy", [review.label for review in shuffled], (len(shuffled),))
    print(f"{folder}: {len(shuffled)} reviews")


def prepare(sources: list[Path], output: Path) -> None:
    splits = read_reviews(sources)
    vocabulary = make_vocabulary(splits["train"])
    ids = {word: index for index, word in enumerate(vocabulary)}
    for split, reviews in splits.items():
        write_split(reviews, ids, output / split, split)
    (output / "train" / "vocabulary.json").write_text(json.dumps(vocabulary))


def main() -> None:
    args = parse_args()
    try:
        prepare(args.sources, args.output)
    except (LayoutError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
