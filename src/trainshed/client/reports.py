"""A job's profile and the verdict on it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec

from trainshed.core.status import Phase
from trainshed.core.text import counted, duration_text
from trainshed.profiler import series
from trainshed.profiler.findings import Verdict, judge
from trainshed.profiler.profile import Profile
from trainshed.store.records import JobRecord, Transition
from trainshed.system.paths import JobPaths


class Report:
    """Why a job is slow, if it is. `findings` are ranked by the time that each has cost. Get one from `Job.report`."""

    def __init__(self, record: JobRecord, transitions: Sequence[Transition], paths: JobPaths) -> None:
        self.job = record.name
        self.profile = Profile(series.read(paths.profile), lambda attempt: _download_s(record, transitions, attempt))
        self.verdict, self.findings = judge(self.profile) if record.spec.profile else (Verdict.OFF, [])

    @property
    def summary(self) -> str:
        """The verdict as a sentence."""
        match self.verdict:
            case Verdict.OFF:
                return "The job ran with profile = false."
            case Verdict.TOO_SHORT:
                return "The job is too short to judge."
            case Verdict.HEALTHY if not self.profile.ranks:
                return "Nothing stands out in its use of the machine. No training steps were seen."
            case Verdict.HEALTHY:
                return "Nothing holds this job back."
        whole = duration_text(self.profile.run_s + self.profile.download_s)
        return f"{counted(len(self.findings), 'finding')} in a run of {whole}."

    def as_dict(self) -> dict[str, Any]:
        """What `trainshed report --json` prints."""
        profile = self.profile
        return {
            "job": self.job,
            "verdict": self.verdict.value,
            "summary": self.summary,
            "findings": [msgspec.to_builtins(f) | {"seconds_lost": round(f.seconds_lost, 2)} for f in self.findings],
            "attempt": profile.attempt,
            "input_cpu_share": profile.input_cpu_share,
            "ranks": [{"rank": r.number, "host": r.host, **msgspec.structs.asdict(r.steps)} for r in profile.ranks],
            "pipes": msgspec.to_builtins(profile.pipes),
            "gpus": [gpu._asdict() for gpu in profile.gpus],
        }


def _download_s(record: JobRecord, transitions: Sequence[Transition], attempt: int) -> float:
    """How long an attempt spent in the phase Downloading."""
    ends = [0, *(past.ended_at for past in record.facts.past_attempts), math.inf]
    number = min(attempt, len(ends) - 1)  # the profile may be ahead of the record
    began, ended = ends[number - 1], ends[number]
    return sum(
        following.at - this.at
        for this, following in pairwise(transitions)
        if this.phase is Phase.DOWNLOADING and began <= this.at < ended
    )
