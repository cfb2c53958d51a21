"""How a rank times its work and reports it."""

import statistics
import time
from collections.abc import Callable


def measure(name: str, step: Callable[[], object], repeats: int, *, reports: bool) -> None:
    """Print the median milliseconds of a step, after a warm-up. The ranks keep each other in step."""
    times = []
    for _ in range(repeats // 5 + 3 + repeats):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    if reports:
        print(f"RESULT {statistics.median(times[-repeats:]) * 1000} {name}")
