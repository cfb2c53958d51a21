"""Findings from where the steps' time goes."""

from statistics import fmean, median
from typing import NamedTuple

from trainshed.core.samples import Steps
from trainshed.core.text import brief_duration, counted
from trainshed.profiler.findings import Finding
from trainshed.profiler.profile import Profile

NOTABLE = 0.15  # of the training time
UNUSED_GPU = 0.02  # it is busy for less than this share of the time

_NOTABLE_INPUT_CPU = 0.1  # steps grow by more than the share: 13% has made ResNet50's 23% longer
_DOMINANT_INPUT_CPU = 0.5  # with more, a starved pipe is not the cause
_NOTABLE_COMMUNICATION = 0.35  # some is the price of having several ranks
_NOISE_S = 0.001  # in one step
_SATURATED = 0.7  # of a host's CPUs
_FEWEST_OUTLIERS = 3

_NOTABLE_START_S = 8
_NOTABLE_START = 0.25  # of the whole run
_USUAL_WARM_UP_S = 60

# On the CPU, a batch is too small by its rows; on a GPU, by the room that it leaves.
_SMALL_BATCH_ROWS = 8
_ROOMY_BATCH_ROWS = 32
_SHORT_CPU_STEP_S = 0.005
_SHORT_GPU_STEP_S = 0.05
_ROOMY_GPU_BUSY = 0.6
_ROOMY_GPU_MEMORY = 0.25


def input_bound(profile: Profile) -> Finding | None:
    """The steps wait for their input, or never wait and lose their cores to it."""
    training_s = profile.training_s
    step_count = profile.mean(lambda steps: steps.count)
    cpu_share = profile.input_cpu_share or 0

    waited_s = profile.mean(lambda steps: steps.input_s)
    if profile.gpus:  # a wait costs nothing while the GPU still has work
        gpu_idle_s = training_s * (1 - fmean(gpu.busy for gpu in profile.gpus))
        waited_s = min(waited_s, gpu_idle_s)

    cpus = sum(window.last.cpus for window in profile.windows)
    is_saturated = sum(rank.steps.cpu_s for rank in profile.ranks) >= _SATURATED * cpus * training_s
    taken_s = cpu_share * training_s if is_saturated and not profile.gpus else 0

    lost_s = max(waited_s, taken_s)
    is_notable = waited_s >= NOTABLE * training_s or taken_s >= _NOTABLE_INPUT_CPU * training_s
    if lost_s < _NOISE_S * step_count or not is_notable:
        return None

    evidence = (
        f"Steps wait {brief_duration(waited_s / step_count)} each for their input"
        f" ({waited_s / training_s:.0%} of the time), and the input pipeline takes {cpu_share:.0%} of the CPU time"
    )
    starved = [name for name, pipe in profile.pipes.items() if pipe.starved_s > max(waited_s, pipe.open_s) / 2]
    if waited_s >= taken_s and starved and cpu_share < _DOMINANT_INPUT_CPU:
        evidence += f'; the Pipe channel "{starved[-1]}" was empty most of the time'
        advice = "The source is too slow. Use fewer and larger files, a nearer store, or File mode."
    elif taken_s > waited_s or (is_saturated and cpu_share >= NOTABLE):
        advice = "No core is free, so more workers will not help. Prepare the data once, cache it, or augment less."
    else:
        advice = (
            "Load while the model computes: raise the DataLoader's num_workers, or give tf.data's map"
            " num_parallel_calls=AUTOTUNE and end with prefetch."
        )
    return Finding("input_bound", evidence, advice, lost_s)


def communication_bound(profile: Profile) -> Finding | None:
    """Collectives take much of each step.

    It goes by the rank that spends least in them. The others wait for that one, so its time is the exchange's own.
    """
    least = min((rank.steps for rank in profile.ranks), key=lambda steps: steps.communicate_s)
    if len(profile.ranks) < 2 or least.communicate_s < _NOTABLE_COMMUNICATION * least.wall_s:
        return None
    evidence = (
        f"Every rank spends at least {brief_duration(least.communicate_s / least.count)} of each step"
        f" ({least.communicate_s / least.wall_s:.0%}) in collectives"
    )
    advice = "Exchange less often, with larger batches or backward_passes_per_step, or less, with Compression.fp16."
    return Finding("communication_bound", evidence, advice, least.communicate_s)


def straggler(profile: Profile) -> Finding | None:
    """One rank's steps take longer than the others', which wait for it."""

    def busy_s(steps: Steps) -> float:
        return steps.compute_s + steps.input_s - steps.outlier_s

    *others, slowest = sorted(profile.ranks, key=lambda rank: busy_s(rank.steps))
    if not others:
        return None
    steps = slowest.steps
    usual_s = median(busy_s(rank.steps) for rank in others)
    others_waited_s = median(rank.steps.communicate_s for rank in others) - steps.communicate_s
    lost_s = min(busy_s(steps) - usual_s, others_waited_s)
    if lost_s < NOTABLE * steps.wall_s:
        return None

    evidence = (
        f"Rank {slowest.number} on {slowest.host} takes {brief_duration(busy_s(steps) / steps.count)} a step and the"
        f" others {brief_duration(usual_s / steps.count)}, so they wait for it"
    )
    extra_input_s = steps.input_s - median(rank.steps.input_s for rank in others)
    if extra_input_s > lost_s / 2:
        advice = f"Rank {slowest.number} waits longer for its input. Check its shard of the data, and its disk or link."
    else:
        advice = (
            f"Look for work that only rank {slowest.number} does, for larger batches there, or for a busier machine."
        )
    return Finding("straggler", evidence, advice, lost_s, slowest.number)


def checkpoint_stall(profile: Profile) -> Finding | None:
    """Training stands still while a rank saves."""
    rank = max(profile.ranks, key=lambda rank: rank.steps.save_s)
    steps = rank.steps
    if steps.save_s < NOTABLE * steps.wall_s:
        return None
    evidence = (
        f"Training stands still for {counted(int(steps.saves), 'save')} of {brief_duration(steps.save_s / steps.saves)}"
        f" each ({steps.save_s / steps.wall_s:.0%} of the time)"
    )
    advice = "Save less often, or copy the state and write it from a thread. Mirroring it costs the script nothing."
    return Finding("checkpoint_stall", evidence, advice, steps.save_s, rank.number)


def step_outliers(profile: Profile) -> Finding | None:
    """Some steps take far longer than the rest."""
    rank = max(profile.ranks, key=lambda rank: rank.steps.outlier_s)
    steps = rank.steps
    if steps.outliers < _FEWEST_OUTLIERS or steps.outlier_s < NOTABLE * steps.wall_s:
        return None
    evidence = (
        f"{steps.outliers:,.0f} of {steps.count:,.0f} steps take far longer than the usual"
        f" {brief_duration(steps.typical_s)}, up to {brief_duration(steps.slowest_s)}"
    )
    advice = "Look for logging or scoring every so many steps, and for new shapes that make the model compile again."
    return Finding("step_outliers", evidence, advice, steps.outlier_s, rank.number)


def small_batch(profile: Profile) -> Finding | None:
    """Steps are so short that they are mostly the framework's overhead, which a larger batch would not add to."""
    batch_rows = max(rank.steps.batch for rank in profile.ranks)
    compute_s = profile.mean(lambda steps: steps.compute_s - steps.outlier_s)
    step_s = compute_s / profile.mean(lambda steps: steps.count)
    if profile.gpus:
        busy = fmean(gpu.busy for gpu in profile.gpus)
        memory = max(gpu.memory for gpu in profile.gpus)
        has_room = UNUSED_GPU < busy < _ROOMY_GPU_BUSY and memory < _ROOMY_GPU_MEMORY
        is_small = has_room and step_s < _SHORT_GPU_STEP_S
        lost_s = compute_s - busy * profile.training_s
        seen = f"the GPU is {busy:.0%} busy with {memory:.0%} of its memory in use"
    else:
        is_small = 0 < batch_rows <= _SMALL_BATCH_ROWS and step_s < _SHORT_CPU_STEP_S
        lost_s = compute_s * (1 - batch_rows / _ROOMY_BATCH_ROWS)
        seen = "most of that is the cost of any step"
    if not is_small or lost_s < NOTABLE * profile.training_s:
        return None

    step = f"A step of {counted(batch_rows, 'row')}" if batch_rows else "A step"
    evidence = f"{step} takes {brief_duration(step_s)}, and {seen}"
    advice = "Try a batch four times as large, and tune the learning rate to it."
    return Finding("small_batch", evidence, advice, lost_s)


class _Delay(NamedTuple):
    """Time that passes before training begins."""

    seconds: float
    activity: str  # it follows "spent"
    advice: str


def slow_start(profile: Profile) -> Finding | None:
    """Training begins late. Importing a framework, an ordinary warm-up and building the environment do not count."""
    delays = _delays(profile)
    lost_s = sum(delay.seconds for delay in delays)
    if lost_s < max(_NOTABLE_START_S, _NOTABLE_START * (profile.run_s + profile.download_s)):
        return None
    longest = max(delays, key=lambda delay: delay.seconds)
    evidence = (
        f"Training begins {brief_duration(lost_s)} late,"
        f" with {brief_duration(longest.seconds)} spent {longest.activity}"
    )
    return Finding("slow_start", evidence, longest.advice, lost_s)


def _delays(profile: Profile) -> list[_Delay]:
    """What the rank that was last to begin spent its time on, as far as the user can change it."""
    advice = "Stream the data with FastFile or Pipe mode, or pack it into fewer, larger files."
    delays = [_Delay(profile.download_s, "delivering the channels", advice)]
    if not profile.ranks:
        return delays

    rank = max(profile.ranks, key=lambda rank: rank.start_up_s)
    script_s = rank.start_up_s - rank.steps.import_s - rank.steps.warm_up_s
    advice = "Prepare the data beforehand, and move any pip install to requirements."
    delays.append(_Delay(script_s, "in the script before its first step", advice))
    if rank.steps.warm_up_s > _USUAL_WARM_UP_S:
        advice = "The first steps compile the model. Turn that off for short runs, or keep the compiler's cache."
        delays.append(_Delay(rank.steps.warm_up_s, "warming up", advice))
    return delays


# The rules that need a job's steps. `slow_start` does not.
RULES = (input_bound, communication_bound, straggler, checkpoint_stall, step_outliers, small_batch)
