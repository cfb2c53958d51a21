"""Findings from where the steps' time goes."""

from statistics import fmean, median

from trainshed.core.samples import Steps
from trainshed.core.text import brief_duration, counted
from trainshed.profiler.findings import Finding
from trainshed.profiler.profile import Profile

NOTABLE = 0.15  # of the training time
_NOTABLE_INPUT_CPU = 0.1  # steps grow by more than the share: 13% has made ResNet50's 23% longer
_NOTABLE_COMMUNICATION = 0.35  # some is the price of having several ranks
_NOISE_S = 0.001  # in one step
_SATURATED = 0.7  # of a host's CPUs
_NOTABLE_START_S, _NOTABLE_START = 8, 0.25
_USUAL_WARM_UP_S = 60
_SMALL_BATCH, _ROOMY_BATCH, _SHORT_STEP_S = 8, 32, 0.005


def input_bound(profile: Profile) -> Finding | None:
    """The steps may wait for their input, or never wait and lose their cores to it."""
    wall, count, share = profile.training_s, profile.mean(lambda s: s.count), profile.input_cpu_share or 0
    waited = profile.mean(lambda s: s.input_s)
    if profile.gpus:  # a wait costs nothing while the GPU still has work
        waited = min(waited, wall * (1 - fmean(gpu.busy for gpu in profile.gpus)))
    cpus = sum(window.last.cpus for window in profile.windows)
    is_saturated = sum(rank.steps.cpu_s for rank in profile.ranks) >= _SATURATED * cpus * wall
    taken = share * wall if is_saturated and not profile.gpus else 0
    is_notable = waited >= NOTABLE * wall or taken >= _NOTABLE_INPUT_CPU * wall
    if (lost := max(waited, taken)) < _NOISE_S * count or not is_notable:
        return None
    evidence = (
        f"Steps wait {brief_duration(waited / count)} each for their input ({waited / wall:.0%} of the time),"
        f" and the input pipeline takes {share:.0%} of the CPU time"
    )
    starved = [name for name, pipe in profile.pipes.items() if pipe.starved_s > max(waited, pipe.open_s) / 2]
    if waited >= taken and starved and share < 0.5:
        evidence += f'; the Pipe channel "{starved[-1]}" was empty most of the time'
        advice = "The source is too slow. Use fewer and larger files, a nearer store, or File mode."
    elif taken > waited or (is_saturated and share >= NOTABLE):
        advice = "No core is free, so more workers will not help. Prepare the data once, cache it, or augment less."
    else:
        advice = (
            "Load while the model computes: raise the DataLoader's num_workers, or give tf.data's map"
            " num_parallel_calls=AUTOTUNE and end with prefetch."
        )
    return Finding("input_bound", evidence, advice, lost)


def communication_bound(profile: Profile) -> Finding | None:
    """The rank that the others wait for spends only what the exchange itself takes."""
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
    def busy_s(steps: Steps) -> float:
        return steps.compute_s + steps.input_s - steps.outlier_s

    *others, slowest = sorted(profile.ranks, key=lambda rank: busy_s(rank.steps))
    if not others:
        return None
    steps, usual_s = slowest.steps, median(busy_s(rank.steps) for rank in others)
    waited = median(rank.steps.communicate_s for rank in others) - steps.communicate_s
    if (lost := min(busy_s(steps) - usual_s, waited)) < NOTABLE * steps.wall_s:
        return None
    is_input = steps.input_s - median(rank.steps.input_s for rank in others) > lost / 2
    evidence = (
        f"Rank {slowest.number} on {slowest.host} takes {brief_duration(busy_s(steps) / steps.count)} a step and the"
        f" others {brief_duration(usual_s / steps.count)}, so they wait for it"
    )
    advice = (
        f"Rank {slowest.number} waits longer for its input. Check its shard of the data, and its disk or link."
        if is_input
        else f"Look for work that only rank {slowest.number} does, for larger batches there, or for a busier machine."
    )
    return Finding("straggler", evidence, advice, lost, slowest.number)


def checkpoint_stall(profile: Profile) -> Finding | None:
    rank = max(profile.ranks, key=lambda rank: rank.steps.save_s)
    if (steps := rank.steps).save_s < NOTABLE * steps.wall_s:
        return None
    evidence = (
        f"Training stands still for {counted(int(steps.saves), 'save')} of {brief_duration(steps.save_s / steps.saves)}"
        f" each ({steps.save_s / steps.wall_s:.0%} of the time)"
    )
    advice = "Save less often, or copy the state and write it from a thread. Mirroring it costs the script nothing."
    return Finding("checkpoint_stall", evidence, advice, steps.save_s, rank.number)


def step_outliers(profile: Profile) -> Finding | None:
    rank = max(profile.ranks, key=lambda rank: rank.steps.outlier_s)
    if (steps := rank.steps).outliers < 3 or steps.outlier_s < NOTABLE * steps.wall_s:
        return None
    evidence = (
        f"{steps.outliers:,.0f} of {steps.count:,.0f} steps take far longer than the usual"
        f" {brief_duration(steps.typical_s)}, up to {brief_duration(steps.slowest_s)}"
    )
    advice = "Look for logging or scoring every so many steps, and for new shapes that make the model compile again."
    return Finding("step_outliers", evidence, advice, steps.outlier_s, rank.number)


def small_batch(profile: Profile) -> Finding | None:
    """A short step is mostly the framework's overhead, which a larger batch would not add to."""
    batch, compute = max(rank.steps.batch for rank in profile.ranks), profile.mean(lambda s: s.compute_s - s.outlier_s)
    step_s = compute / profile.mean(lambda s: s.count)
    if profile.gpus:
        busy, memory = fmean(gpu.busy for gpu in profile.gpus), max(gpu.memory for gpu in profile.gpus)
        is_small = 0.02 < busy < 0.6 and memory < 0.25 and step_s < 10 * _SHORT_STEP_S
        lost = compute - busy * profile.training_s
        seen = f"the GPU is {busy:.0%} busy with {memory:.0%} of its memory in use"
    else:
        is_small = 0 < batch <= _SMALL_BATCH and step_s < _SHORT_STEP_S
        lost, seen = compute * (1 - batch / _ROOMY_BATCH), "most of that is the cost of any step"
    if not is_small or lost < NOTABLE * profile.training_s:
        return None
    rows = f" of {counted(batch, 'row')}" * bool(batch)
    evidence = f"A step{rows} takes {brief_duration(step_s)}, and {seen}"
    return Finding("small_batch", evidence, "Try a batch four times as large, and tune the learning rate to it.", lost)


def slow_start(profile: Profile) -> Finding | None:
    """Importing a framework, an ordinary warm-up and building the environment, once, are nobody's fault."""
    parts = {"delivering the channels": profile.download_s}
    if profile.ranks:
        rank = max(profile.ranks, key=lambda rank: rank.start_up_s)
        parts["in the script before its first step"] = rank.start_up_s - rank.steps.import_s - rank.steps.warm_up_s
        parts["warming up"] = rank.steps.warm_up_s * (rank.steps.warm_up_s > _USUAL_WARM_UP_S)
    where, lost = max(parts, key=parts.__getitem__), sum(parts.values())
    if lost < max(_NOTABLE_START_S, _NOTABLE_START * (profile.run_s + profile.download_s)):
        return None
    advice = {
        "delivering the channels": "Stream the data with FastFile or Pipe mode, or pack it into fewer, larger files.",
        "in the script before its first step": "Prepare the data beforehand, and move any pip install to requirements.",
        "warming up": "The first steps compile the model. Turn that off for short runs, or keep the compiler's cache.",
    }
    evidence = f"Training begins {brief_duration(lost)} late, with {brief_duration(parts[where])} spent {where}"
    return Finding("slow_start", evidence, advice[where], lost)


RULES = (input_bound, communication_bound, straggler, checkpoint_stall, step_outliers, small_batch)
