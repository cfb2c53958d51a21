"""Showing the slow work of a tuning's trials, such as the first one's build, on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from trainshed.client.progress_line import PROGRESS_LINE, can_show_progress
from trainshed.core.sagemaker import Kind
from trainshed.store import progress
from trainshed.system.paths import JobPaths
from trainshed.tuning.state import State


def with_progress(states: Iterable[State], home: Path) -> Iterator[State]:
    """Pass the states on, and show each one's progress until the next. Whoever prints must wipe the line first."""
    is_on_terminal = can_show_progress(sys.stdout, sys.stderr)
    try:
        for state in states:
            yield state
            if is_on_terminal:
                _show(state, home)
    finally:
        PROGRESS_LINE.wipe()


def _show(state: State, home: Path) -> None:
    """Draw the progress of the first running trial that has any."""
    for trial in state.trials:
        if trial.status.ended:
            continue
        notice = progress.read(JobPaths.of(home, trial.name, Kind.TRAINING).folder)
        if notice:
            PROGRESS_LINE.show(replace(notice, text=f"{trial.label}: {notice.text}"), sys.stderr)
            return
    PROGRESS_LINE.wipe()
