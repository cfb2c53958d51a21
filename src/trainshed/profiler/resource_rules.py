"""Findings from the use of cores, GPUs and memory. These hold for any script, whether or not its steps are seen."""

from itertools import pairwise

from trainshed.core.text import counted, duration_text, size_text, some_of
from trainshed.profiler.findings import Finding
from trainshed.profiler.profile import Profile, Window
from trainshed.profiler.step_rules import NOTABLE

_QUEUED = 0.5  # of the time in which threads are ready to run
_IDLE = 0.3
_NOTABLE_GROWTH_BYTES, _PARTS = 100_000_000, 5


def cpu_oversubscribed(profile: Profile, explained_s: float) -> Finding | None:
    window = max(profile.windows, key=_queued_share)
    share, ready = _queued_share(window), window.process_rate(lambda usage: usage.ran_s + usage.queued_s)
    lost = share * min(1, ready) * profile.training_s - explained_s
    if share < _QUEUED or lost < NOTABLE * profile.training_s:
        return None
    host, cores = window.last.host, window.last.machine.cores
    evidence = f"On {host}, {ready:.1f} threads are ready to run, and spend {share:.0%} of that time waiting for a core"
    if ready > 1.5 * window.last.cpus:
        advice = (
            f"The host has {counted(window.last.cpus, 'CPU')}. Use fewer ranks, workers or threads,"
            " and leave OMP_NUM_THREADS and set_num_threads alone."
        )
    else:
        advice = f"Other programs or hosts use the machine's {counted(cores, 'core')} too. Run fewer at once."
    return Finding("cpu_oversubscribed", evidence, advice, lost)


def _queued_share(window: Window) -> float:
    queued, ran = window.process_rate(lambda usage: usage.queued_s), window.process_rate(lambda usage: usage.ran_s)
    return queued / (queued + ran) if queued else 0


def idle_gpu(profile: Profile, explained_s: float) -> Finding | None:
    if not (idle := [gpu for gpu in profile.gpus if gpu.busy < _IDLE]):
        return None
    lost = sum(1 - gpu.busy for gpu in idle) / len(profile.gpus) * profile.training_s - explained_s
    is_unused = all(gpu.busy < 0.02 for gpu in idle)
    if lost < NOTABLE * profile.training_s and not is_unused:
        return None
    evidence = some_of([f"{gpu.name} is {gpu.busy:.0%} busy" for gpu in idle], 3)
    if not is_unused:
        advice = (
            "The CPU holds it up. Look for .item(), .numpy() or Python loops in the step; profile_steps shows them."
        )
    elif len(idle) < len(profile.gpus):
        advice = "Run one rank for each GPU with a distribution, or ask for fewer gpus."
    else:
        advice = "Move the model and its batches to the GPU, and check that the framework's build has CUDA."
    return Finding("idle_gpu", evidence, advice, max(0, lost))


def memory_growth(profile: Profile, _: float) -> Finding | None:
    """The floor must rise all the way: a cache that fills, or a peak in each epoch, is no leak. It costs no time."""
    growths = [(*found, window, index) for window in profile.windows for index, found in _growths(window).items()]
    if not growths:
        return None
    rate, grown, window, index = max(growths, key=lambda growth: growth[0])
    usage, machine = window.last.processes[index], window.last.machine
    evidence = (
        f"The memory of {usage.role or f'rank {usage.rank}'} has grown by {size_text(grown)}, at {size_text(rate * 60)}"
        f" a minute; the machine's would last {duration_text((machine.memory_total - machine.memory) / rate)} more"
    )
    advice = "Look for tensors that are kept from step to step, such as losses appended without .item() or float()."
    return Finding("memory_growth", evidence, advice, 0, usage.rank)


def _growths(window: Window) -> dict[int, tuple[float, int]]:
    """The rate and the amount, for each process that leaks. The first part of the time may be its start."""
    began, found = window.samples[0].at, {}
    for index in range(len(window.last.processes) if window.seconds else 0):
        parts: list[list[tuple[int, float]]] = [[] for _ in range(_PARTS)]
        for sample in window.samples:
            part = min(_PARTS - 1, int((sample.at - began) / window.seconds * _PARTS))
            parts[part].append((sample.processes[index].memory, sample.at))
        if all(parts):
            floors = [min(part) for part in parts[1:]]
            (first, first_at), (last, last_at) = floors[0], floors[-1]
            is_steady = all(later[0] - earlier[0] > (last - first) / 10 for earlier, later in pairwise(floors))
            if is_steady and last - first > max(_NOTABLE_GROWTH_BYTES, first / 10):
                found[index] = (last - first) / (last_at - first_at), last - first
    return found


RULES = (cpu_oversubscribed, idle_gpu, memory_growth)
