"""The web page in Firefox, on a store of ordinary size and on one with 10,000 jobs, a million lines and points.

Half of the jobs are the trials of one tuning.
"""

import math
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainshed.core.events import Output
from trainshed.core.sagemaker import Kind
from trainshed.core.status import Phase, Status
from trainshed.store import log
from trainshed.store.database import Store, open_store
from trainshed.store.records import Facts, JobRecord, MetricPoint
from trainshed.store.runs import NewRun
from trainshed.tuning.search import Range, Search
from trainshed.tuning.state import Plan
from trainshed.tuning.trials import Trial, trial_name

from harness import cut_off_network, hardware, scratch_home
from support.browser import firefox, serving_ui
from support.shed import Shed, until

SIZES = {"ordinary": (50, 1000), "large": (10_000, 1_000_000)}  # jobs; lines and points


def add_twin(store: Store, job: JobRecord, name: str, parent: int | None = None) -> JobRecord:
    """Record a completed job with the settings of another."""
    twin = store.runs.add(NewRun(job.kind, name, job.spec, job.resolution, parent=parent))
    store.runs.end(twin, Phase.COMPLETED, Facts())
    return store.jobs.get(name)


def add_tuning(store: Store, job: JobRecord, trials: int) -> None:
    """Record a completed tuning, named search, whose trials are twins of a job."""
    search = Search("loss", "minimize", {"rate": Range(1e-5, 1.0), "layers": Range(1, 8)}, trials=trials)
    tuning = store.runs.add(NewRun(Kind.TUNING, "search", Plan(job.spec, search)))
    draw = random.Random(0)
    for number in range(trials):
        name = trial_name("search", number + 1)
        twin = add_twin(store, job, name, tuning)
        values = {"rate": 10 ** draw.uniform(-5, 0), "layers": draw.randint(1, 8)}
        loss = abs(math.log10(values["rate"]) + 2) + draw.random()
        store.metrics.add(twin.id, [MetricPoint("loss", loss, twin.created_at, "algo-1", 0)])
        trial = Trial(name, values, twin.created_at, Status.COMPLETED, loss, ended_at=twin.ended_at)
        store.runs.set_step(tuning, number, trial)
    store.runs.end(tuning, Phase.COMPLETED, Facts())


def filled(root: Path, jobs: int, count: int) -> Shed:
    """Each line is an entry of its own, which is the slowest form that a log can have."""
    root.mkdir()
    shed = Shed(root, root / "cache", "full")
    shed.run("print('the needle')", "--metric", r"loss=loss=(\S+)")
    with open_store(shed.home) as store, store.transaction():
        job = store.jobs.get("job")
        store.metrics.add(job.id, (MetricPoint("loss", math.sin(n / 1e4), n, "algo-1", 0) for n in range(count)))
        for number in range(jobs // 2 - 1):
            add_twin(store, job, f"run-{number}")
        add_tuning(store, job, jobs // 2)
    lines = (Output(time.time(), "algo-1", 0, f"step {n} loss={n / 7}\n") for n in range(count))
    log.append(shed.home / "jobs/job/log.jsonl", lines)
    return shed


def actions(browser: Any, address: str) -> dict[str, Callable[[], None]]:
    def visit(path: str, selector: str, typed: str = "") -> Callable[[], None]:
        def act() -> None:
            browser.get(address + path)
            if typed:
                browser.find_element("css selector", "input[type=search]").send_keys(typed)
            until(lambda: browser.find_elements("css selector", selector), f"{selector} is there")

        return act

    return {
        "the list of jobs": visit("/", "a.job"),
        "finding the oldest job by name": visit("/?q=job", "a.job"),
        "a tuning with its plots drawn": visit("/tunings/search", "figure:nth-child(3) .point"),
        "a job with its metric drawn": visit("/jobs/job", ".js-line"),
        "the end of its log": visit("/jobs/job/log", ".line"),
        "searching all of the log": visit("/jobs/job/log", "mark", "needle"),
    }


def main() -> None:
    cut_off_network()
    seconds: dict[str, dict[str, float]] = {}
    with scratch_home() as scratch, firefox(scratch) as browser:
        for size, amounts in SIZES.items():
            with serving_ui(filled(scratch / size, *amounts)) as (address, token):
                browser.get(f"{address}/?token={token}")
                for title, act in actions(browser, address).items():
                    times = []
                    for _ in range(5):
                        began = time.perf_counter()
                        act()
                        times.append(time.perf_counter() - began)
                    seconds.setdefault(title, {})[size] = statistics.median(times)
    print(hardware())
    for title, row in seconds.items():
        print(f"{title:32} {row['ordinary']:.2f} s, and {row['large']:.2f} s on the large store")


if __name__ == "__main__":
    main()
