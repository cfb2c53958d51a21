"""The functions of the Python API for tunings. Each takes a job file and its keys, as `trainshed tune` does."""

import os
from collections.abc import Mapping
from itertools import islice
from typing import Any

from trainshed.client import spec_loader
from trainshed.client.interrupts import stopping_on_interrupt
from trainshed.client.listing import Selection
from trainshed.client.log_view import ON_STDERR
from trainshed.client.spec_loader import Target
from trainshed.core.errors import JobNotFoundError, did_you_mean
from trainshed.core.reporter import Reporter
from trainshed.core.spec_parser import with_range_spellings
from trainshed.core.status import Status
from trainshed.system import job_files, paths
from trainshed.tuning import start, tunings
from trainshed.tuning.lookup import find
from trainshed.tuning.search import parse_search
from trainshed.tuning.state import Plan
from trainshed.tuning.summary import Secrets, values_text
from trainshed.tuning.trials import Trial
from trainshed.tuning.tunings import Tuning

__all__ = ["Trial", "Tuning", "find", "get_tuning", "list_tunings", "start_tuning", "submit_tuning", "tune"]


def submit_tuning(target: Target | None = None, /, **settings: Any) -> Tuning:
    """Record a tuning, start it in the background and return at once. It outlives this process.

    `settings` are keys of a job file. The keys in `tuning={...}` override those of the file's [tuning] table.
    """
    return start_tuning(target, settings, ON_STDERR)


def tune(target: Target | None = None, /, **settings: Any) -> Tuning:
    """Submit a tuning and print each trial as it ends, until the tuning has ended; `Tuning.check` raises if it failed.

    An interrupt stops the tuning, a second one stops it at once, and either is raised when it has ended.
    """
    tuning = submit_tuning(target, **settings)
    with stopping_on_interrupt(tuning):
        tuning.follow()
    plan = tuning.plan
    state = Secrets(plan).state(tuning.state)
    best = state.best(plan.search)
    ON_STDERR.say(f"{tuning.name}: {state.status}" + (f": {state.failure}" if state.failure else ""))
    if best:
        ON_STDERR.say(f"The best trial is {best.name}: {values_text(best, plan)}")
    return tuning


def get_tuning(name: str) -> Tuning:
    """The tuning with this name. Raises `JobNotFoundError`."""
    home = paths.home()
    tuning = tunings.find(name, home)
    if tuning is None:
        names = [each.name for each in tunings.every(home)]
        raise JobNotFoundError(f'No tuning is named "{name}".{did_you_mean(name, names)}')
    return tuning


def list_tunings(*, status: Status | str | None = None, name: str = "", limit: int | None = None) -> list[Tuning]:
    """The tunings, newest first. `name` is a text that their names must hold."""
    selection = Selection.of(status, name)
    newest_first = reversed(tunings.every(paths.home()))
    return list(islice((tuning for tuning in newest_first if selection.takes(tuning.record)), limit))


def start_tuning(target: Target | None, settings: Mapping[str, Any], reporter: Reporter) -> Tuning:
    """As `submit_tuning`. `reporter` is told of anything slow."""
    job_settings = dict(settings)
    table = _search_table(target, job_settings.pop("tuning", None))
    spec = spec_loader.load(target, job_settings)
    search = parse_search(table, spec)
    spec = with_range_spellings(spec, table["ranges"])
    home = paths.home()
    return Tuning(start.start(Plan(spec, search), reporter, home), home)


def _search_table(target: Target | None, overrides: Any) -> Any:
    """The [tuning] table of the target, with keys laid over it. Whatever is no table is left for `parse_search`."""
    table = None
    if isinstance(target, str | os.PathLike):
        path = spec_loader.absolute("", os.fspath(target))
        if os.path.isdir(path) or path.lower().endswith(job_files.SUFFIXES):
            table = spec_loader.file_values(path).get("tuning")
    if isinstance(table, Mapping) and isinstance(overrides, Mapping):
        return {**table, **overrides}
    return table if overrides is None else overrides
