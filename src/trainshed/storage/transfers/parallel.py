"""Many requests at once, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 16
_WINDOW = 4 * THREADS


def ahead(
    function: Callable[[T], R], items: Iterable[T], weight: Callable[[T], int] = lambda _: 0, limit: int = 1
) -> Generator[R, None, None]:
    """`map`, with threads working on the next items for as long as those weigh less than `limit`."""
    pending: deque[tuple[Future[R], int]] = deque()
    held = 0
    pool = ThreadPoolExecutor(THREADS)
    try:
        for item in items:
            pending.append((pool.submit(function, item), weight(item)))
            held += pending[-1][1]
            while len(pending) >= _WINDOW or held >= limit:
                held -= pending[0][1]
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
