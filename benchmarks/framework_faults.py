"""A seeded fault campaign against the checkpoints that five frameworks write, mirrored to a folder and to S3."""

import argparse
import itertools
import os
import random
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from framework_trial import FAULTS, FRAMEWORKS, Trial, kill_all
from harness import CACHE, cut_off_network, hardware
from published import BucketPlace, FolderPlace, Place
from support import s3
from support.shed import Shed

PLACES = {"folder": "folder", "s3": "S3"}
_making_client = threading.Lock()  # boto3's default session is not safe for threads


class Case(NamedTuple):
    number: int
    framework: str
    place: str
    fault: str


class Outcome(NamedTuple):
    case: Case
    is_wrong: bool
    landed_in_a_save: bool
    had_published: bool


def all_cases(seed: int) -> Iterator[Case]:
    """Every combination in a shuffled order, again and again. A number means the same case whatever is selected."""
    kinds = [
        (framework, place, fault)
        for framework, place, fault in itertools.product(FRAMEWORKS, PLACES, FAULTS)
        if place == "s3" or not FAULTS[fault].needs_s3
    ]
    chance, numbers = random.Random(seed), itertools.count()
    while True:
        for kind in chance.sample(kinds, len(kinds)):
            yield Case(next(numbers), *kind)


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    if args.only:
        return [case for case in itertools.islice(all_cases(args.seed), max(args.only) + 1) if case.number in args.only]
    matching = (
        case
        for case in all_cases(args.seed)
        if case.framework in args.framework and case.place in args.place and case.fault in args.fault
    )
    return list(itertools.islice(matching, args.trials))


def new_shed(folder: Path) -> Shed:
    shed = Shed(folder, Path(os.environ.get("TRAINSHED_CACHE") or CACHE / "frameworks").resolve(), "full")
    shed.use_index()
    return shed


def build_environments(cases: Sequence[Case]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shed = new_shed(Path(folder))
        for flags in {FRAMEWORKS[case.framework].environment for case in cases}:
            shed.cli("run", shed.write("empty/empty.py"), *flags)


def run_case(case: Case, seed: int, s3_port: int) -> Outcome:
    """Run one trial in a folder of its own, which is kept if the trial goes wrong."""
    folder = Path(tempfile.mkdtemp(prefix=f"trial-{seed}-{case.number}-"))
    shed, fault, began = new_shed(folder), FAULTS[case.fault], time.monotonic()
    place: Place = FolderPlace(folder / "place")
    with ExitStack() as stack:
        proxy = None
        if case.place == "s3":
            with _making_client:
                place = BucketPlace(s3.Bucket(s3_port))
            proxy = stack.enter_context(s3.Proxy(s3_port))
            stack.callback(proxy.shutdown)
            shed.env |= proxy.settings
        stack.callback(lambda: kill_all(shed.processes()))
        trial = Trial(shed, case.framework, place, fault, proxy, random.Random(f"{seed}-{case.number}"))
        try:
            trial.run()
            problem = None
        except AssertionError as error:
            problem = str(error) or traceback.format_exc()
        except Exception:  # such as a published file that cannot be parsed; the other trials go on
            problem = traceback.format_exc()
    outcome = Outcome(case, bool(problem), trial.landed_in_a_save(), trial.published_step > 0)
    if problem:
        if isinstance(place, BucketPlace):
            place.copy_to(folder / "place")
        result = f"WRONG: {problem}; see {folder}"
    else:
        place.clear()
        shutil.rmtree(folder)
        result = f"right: step {trial.published_step} was published, and step {trial.loaded_step} restored"
    moment = ", inside a save" if outcome.landed_in_a_save else ""
    title = f"trial {case.number}, {case.framework}, {case.place}, {case.fault}{moment}"
    sys.stderr.write(f"{title} ({time.monotonic() - began:.0f} s): {result}\n")
    return outcome


def print_table(heading: str, rows: dict[str, list[Outcome]]) -> None:
    print(f"\n| {heading} | Trials | Inside a save | After a step was published | Wrong |\n|---|---|---|---|---|")
    for title, outcomes in rows.items():
        if outcomes:
            inside = sum(outcome.landed_in_a_save for outcome in outcomes)
            after = sum(outcome.had_published for outcome in outcomes)
            wrong = sum(outcome.is_wrong for outcome in outcomes)
            print(f"| {title} | {len(outcomes)} | {inside} | {after} | {wrong} |")


def print_tables(outcomes: list[Outcome]) -> None:
    by_framework: dict[str, list[Outcome]] = {
        f"{framework.title}, {place}": [] for framework in FRAMEWORKS.values() for place in PLACES.values()
    }
    by_fault: dict[str, list[Outcome]] = {fault.title: [] for fault in FAULTS.values()}
    for outcome in outcomes:
        case = outcome.case
        by_framework[f"{FRAMEWORKS[case.framework].title}, {PLACES[case.place]}"].append(outcome)
        by_fault[FAULTS[case.fault].title].append(outcome)
    print_table("Framework and place", by_framework | {"All": outcomes})
    print_table("Fault", by_fault)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    for name, choices in (("framework", FRAMEWORKS), ("place", PLACES), ("fault", FAULTS)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the trials to run again")
    parser.add_argument("--parallel", type=int, default=2, help="how many trials run at a time")
    args = parser.parse_args()
    if "s3" not in args.place and all(FAULTS[fault].needs_s3 for fault in args.fault):
        parser.error("an outage needs --place s3")
    return args


def main() -> None:
    args = parse_arguments()
    cases = chosen_cases(args)
    cut_off_network(lambda: build_environments(cases))
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="minio-") as folder,
        s3.minio(Path(folder)) as s3_port,
        ThreadPoolExecutor(args.parallel) as pool,
    ):
        outcomes = list(pool.map(lambda case: run_case(case, args.seed, s3_port), cases))
    minutes = (time.monotonic() - began) / 60
    print(f"Seed {args.seed}; {minutes:.1f} minutes, {args.parallel} trials at a time; {hardware()}")
    print_tables(outcomes)
    wrong = [str(outcome.case.number) for outcome in outcomes if outcome.is_wrong]
    if wrong:
        sys.exit(f"To run the wrong trials again: --seed {args.seed} --only {' '.join(wrong)}")


if __name__ == "__main__":
    main()
