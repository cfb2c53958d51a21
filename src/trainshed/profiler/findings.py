"""The verdict on a profile: its findings, ranked by the time that each has cost."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from trainshed.profiler.profile import Profile

Kind = Literal[
    "input_bound",
    "communication_bound",
    "straggler",
    "slow_start",
    "checkpoint_stall",
    "step_outliers",
    "memory_growth",
    "cpu_oversubscribed",
    "idle_gpu",
    "small_batch",
]

_FEWEST_STEPS, _SHORTEST_TRAINING_S = 10, 2
_SHORTEST_RUN_S = 10  # of a job whose steps cannot be seen


class Finding(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    evidence: str
    advice: str
    seconds_lost: float
    rank: int | None = None


class Verdict(StrEnum):
    SLOW = "slow"
    HEALTHY = "healthy"
    TOO_SHORT = "too_short"
    OFF = "off"


def judge(profile: Profile) -> tuple[Verdict, list[Finding]]:
    from trainshed.profiler import resource_rules, step_rules

    steps = max((rank.steps.count for rank in profile.ranks), default=0)
    has_steps = steps >= _FEWEST_STEPS and profile.training_s >= _SHORTEST_TRAINING_S
    is_long_enough = has_steps or (not steps and profile.run_s >= _SHORTEST_RUN_S)
    found = [finding for rule in step_rules.RULES if has_steps and (finding := rule(profile))]
    for rule in resource_rules.RULES if is_long_enough else ():  # each claims only what no cause before it explains
        if finding := rule(profile, sum(earlier.seconds_lost for earlier in found)):
            found.append(finding)
    if finding := step_rules.slow_start(profile):
        found.append(finding)
    found.sort(key=lambda finding: -finding.seconds_lost)
    return Verdict.SLOW if found else Verdict.HEALTHY if is_long_enough else Verdict.TOO_SHORT, found
