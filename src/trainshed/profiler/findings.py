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

# Less than this is too short to judge.
_FEWEST_STEPS = 10
_SHORTEST_TRAINING_S = 2
_SHORTEST_RUN_S = 10  # of a job whose steps cannot be seen


class Finding(Struct, frozen=True, omit_defaults=True):
    """One thing that holds a job back, and what to do about it."""

    kind: Kind
    evidence: str
    advice: str
    seconds_lost: float
    rank: int | None = None  # if it is about one


class Verdict(StrEnum):
    """What a report says of a job as a whole."""

    SLOW = "slow"
    HEALTHY = "healthy"
    TOO_SHORT = "too_short"
    OFF = "off"  # the job was not profiled


def judge(profile: Profile) -> tuple[Verdict, list[Finding]]:
    """Apply every rule for which the job has run long enough."""
    from trainshed.profiler import resource_rules, step_rules  # they import this module

    steps = max((rank.steps.count for rank in profile.ranks), default=0)
    has_steps = steps >= _FEWEST_STEPS and profile.training_s >= _SHORTEST_TRAINING_S
    is_long_enough = has_steps or (not steps and profile.run_s >= _SHORTEST_RUN_S)

    results: list[Finding | None] = []
    if has_steps:
        results += [rule(profile) for rule in step_rules.RULES]
    if is_long_enough:
        for rule in resource_rules.RULES:  # each claims only what no cause before it explains
            explained_s = sum(finding.seconds_lost for finding in results if finding)
            results.append(rule(profile, explained_s))
    results.append(step_rules.slow_start(profile))

    findings = [finding for finding in results if finding]
    findings.sort(key=lambda finding: finding.seconds_lost, reverse=True)
    if findings:
        return Verdict.SLOW, findings
    return (Verdict.HEALTHY if is_long_enough else Verdict.TOO_SHORT), []
