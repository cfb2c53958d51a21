"""Turn Criteo's or Adult's files, as their publishers give them, into arrays. Needs NumPy."""

from __future__ import annotations

import argparse
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import publishers
from rows import DataError, read_rows
from spool import Spool


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    criteo, adult = kinds.add_parser("criteo"), kinds.add_parser("adult")
    criteo.add_argument("files", type=Path, nargs="+", help="train.txt, or its parts in order")
    criteo.add_argument("--test-share", type=float, default=0.2, help="of the rows, from the end (default: 0.2)")
    criteo.add_argument("--min-count", type=int, default=1, help="rarer ids share one in each column (default: 1)")
    adult.add_argument("train", type=Path, help="adult.data")
    adult.add_argument("test", type=Path, help="adult.test")
    for name, kind in kinds.choices.items():
        kind.add_argument("--output", type=Path, default=Path(__file__).parent / "data" / name)
    args = parser.parse_args()
    if args.kind == "criteo" and not (0 < args.test_share < 1 and args.min_count >= 1):
        parser.error("--test-share must lie between 0 and 1, and --min-count must be 1 or more")
    return args


def read_criteo(args: argparse.Namespace, spool: Spool) -> dict[str, Any]:
    for file in args.files:
        spool.add(read_rows(file, publishers.CRITEO_FIELDS, publishers.criteo))
    if not (training_rows := spool.rows - math.ceil(spool.rows * args.test_share)):
        raise DataError(f"Of {spool.rows} rows, none is left for training.")
    return {"training_rows": training_rows, "column_sizes": spool.number(training_rows, args.min_count)}


def read_adult(args: argparse.Namespace, spool: Spool) -> dict[str, Any]:
    """The categories are those of both files, which makes the 809 wide inputs that the reference script expects."""
    parse = publishers.Adult()
    spool.add(read_rows(args.train, publishers.ADULT_FIELDS, parse))
    training_rows = spool.rows
    spool.add(read_rows(args.test, publishers.ADULT_FIELDS, parse))
    categories = {name: list(codes) for name, codes in parse.codes.items()}
    return {"training_rows": training_rows, "column_sizes": spool.number(spool.rows, None), "categories": categories}


def prepare(args: argparse.Namespace) -> None:
    """What is in the output is replaced only once all is written."""
    args.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.output) as scratch:
        spool, staged = Spool(Path(scratch)), Path(scratch, "staged")
        staged.mkdir()
        about = (read_criteo if args.kind == "criteo" else read_adult)(args, spool)
        training, test = range(about["training_rows"]), range(about["training_rows"], spool.rows)
        about["means"], about["deviations"] = spool.moments(training)
        spool.write_split(staged / "train", training)
        spool.write_split(staged / "test", test)
        spool.write_vocabulary(staged / "vocabulary.npy", ids := sum(about["column_sizes"]))
        (staged / "about.json").write_text(json.dumps(about))
        for file in list(staged.iterdir()):
            file.replace(args.output / file.name)
    print(f"{args.output}: {len(training)} training rows, {len(test)} test rows, {ids} ids")


if __name__ == "__main__":
    try:
        prepare(parse_args())
    except (DataError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
