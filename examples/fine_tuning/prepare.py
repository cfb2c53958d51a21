"""Draw the job's two channels from the Large Movie Review Dataset. Needs only the standard library."""

from __future__ import annotations

import argparse
import json
import random
import re
import tarfile
import zlib
from pathlib import Path

LABELS = {"neg": "negative", "pos": "positive"}
REVIEW_PATH = re.compile(r"(?:^|/)(?P<split>train|test)/(?P<label>neg|pos)/(?P<name>\d+_\d+)\.txt$")


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", type=Path, nargs="+", help="aclImdb_v1.tar.gz, or its parts")
    parser.add_argument("--train", type=int, default=1000, help="reviews to train on; default: %(default)s")
    parser.add_argument("--test", type=int, default=500, help="reviews to test on; default: %(default)s")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data", help="default: %(default)s")
    return parser.parse_args()


def read_reviews(archives: list[Path]) -> dict[str, list[dict[str, str]]]:
    """The reviews of each split, in an order that does not depend on how they were stored."""
    texts = {}
    for path in archives:
        with tarfile.open(path) as archive:
            for member in archive:
                place = REVIEW_PATH.search(member.name)
                if place and member.isfile():
                    texts[place.groups()] = archive.extractfile(member).read().decode(errors="replace")
    splits = {"train": [], "test": []}
    for (split, label, _name), text in sorted(texts.items()):
        splits[split].append({"text": text.replace("<br />", " "), "label": LABELS[label]})
    return splits


def main() -> None:
    args = parse_args()
    try:
        splits = read_reviews(args.archives)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise SystemExit(f"Error: the archives cannot be read: {error}") from None
    counts = {"train": args.train, "test": args.test}
    for split, count in counts.items():
        if not 0 < count <= len(splits[split]):
            raise SystemExit(f"Error: --{split} is {count}, and the archives hold {len(splits[split])} such reviews.")
    for split, count in counts.items():
        drawn = random.Random(0).sample(splits[split], count)
        folder = args.output / split
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "reviews.jsonl").write_text("".join(f"{json.dumps(review)}\n" for review in drawn))
        print(f"{folder}: {count} reviews")


if __name__ == "__main__":
    main()
