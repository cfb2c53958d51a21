"""Making many requests at once, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 16
_MAX_PENDING = 4 * THREADS


def ahead(
    function: Callable[[T], R], items: Iterable[T], weight: Callable[[T], int] = lambda _: 0, limit: int = 1
) -> Generator[R, None, None]:
    """Like `map`, but threads work ahead on the next items. The results keep their order.

    No further item is begun while those whose results have not been yielded weigh `limit` or more together.
    """
    pending: deque[tuple[Future[R], int]] = deque()
    pending_weight = 0
    pool = ThreadPoolExecutor(THREADS)
    try:
        for item in items:
            item_weight = weight(item)
            pending.append((pool.submit(function, item), item_weight))
            pending_weight += item_weight
            while len(pending) >= _MAX_PENDING or pending_weight >= limit:
                pending_weight -= pending[0][1]
                yield _take_oldest(pending)
        while pending:
            yield _take_oldest(pending)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _take_oldest(pending: deque[tuple[Future[R], int]]) -> R:
    """Wait for the oldest result. Its future is dropped here, so that it does not keep the result in memory."""
    future, _ = pending.popleft()
    return future.result()
