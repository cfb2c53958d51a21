"""The thread that answers other processes' intercepted system calls.

A process can be under only one such filter. So whoever installs it also reserves the calls that others will ask for.
"""

import errno
import os
import select
import threading
from collections.abc import Callable, Collection
from functools import cache

from trainshed.core.errors import explain
from trainshed.sandbox import socket_calls
from trainshed.sandbox.socket_calls import Call

Handler = Callable[[Call], None]

_handlers: dict[str, Handler] = {}  # by the call's name. Until somebody asks for a reserved one, it just proceeds
_listeners: list[int] = []


def refusal() -> str | None:
    """Why the kernel would refuse `hand_over` here, or None. A thread tries it, and takes its filter with it."""
    refusals = []

    def attempt() -> None:
        try:
            os.close(socket_calls.intercept([]))
        except OSError as error:
            refusals.append(_explain(error))

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return refusals[0] if refusals else None


def hand_over(names: Collection[str], handler: Handler, reserved: Collection[str] = ()) -> str | None:
    """Let `handler` answer these calls of all that this thread starts from now on. Returns why it cannot, if so."""
    if all(name in _handlers for name in names):
        _handlers.update(dict.fromkeys(names, handler))
        return None
    _sources()  # first, or the thread's own calls would be intercepted too
    try:
        source = socket_calls.intercept([*names, *reserved])
    except OSError as error:
        return _explain(error)
    _handlers.update(dict.fromkeys(reserved, Call.proceed) | dict.fromkeys(names, handler))
    answer_from(source)
    return None


def installed_filter() -> socket_calls.Filter | None:
    """The filter of `hand_over`, for a process that cannot inherit it. None if there is none."""
    return socket_calls.filter_for(_handlers) if _handlers else None


def answer_from(source: int) -> None:
    """Answer the calls that come from a filter's listener, as that of a process under the `installed_filter`."""
    _listeners.append(source)
    _sources().register(source, select.EPOLLIN)


def _explain(error: OSError) -> str:
    return "another program intercepts system calls already" if error.errno == errno.EBUSY else explain(error)


@cache
def _sources() -> "select.epoll":
    """The filters' listeners. The first call starts the thread that answers them."""
    sources = select.epoll()
    threading.Thread(target=_answer_all, args=[sources], daemon=True).start()
    return sources


def _answer_all(sources: "select.epoll") -> None:
    try:
        while True:
            for source, events in sources.poll():
                if not events & select.EPOLLIN:  # no process is under that filter any more
                    sources.unregister(source)
                elif call := socket_calls.receive(source):
                    _handlers[call.name](call)
    finally:
        for source in _listeners:
            os.close(source)  # the calls then fail, where they would wait for ever
