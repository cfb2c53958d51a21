"""Elastic training. Ranks are not replaced under a running script: it starts again, and finds its last commit."""

from __future__ import annotations

import copy
import functools
import itertools
import os
import pickle
import warnings
from typing import Any, Callable, Iterable

from horovod.common import basics

_runs = itertools.count()  # a script may train in stages, each with a commit of its own


class ObjectState:
    """Keyword arguments become attributes, which are committed and synchronised."""

    def __init__(self, bcast_object: Any = None, get_rank: Any = None, **values: Any) -> None:
        vars(self).update(values)
        self._names = list(values)
        self._callbacks: list[Callable[[], Any]] = []
        self._path: str | None = None
        self._saved = self._capture()

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], Any]]) -> None:
        self._callbacks += callbacks

    def on_reset(self) -> None:
        self.reset()
        for callback in self._callbacks:
            callback()

    def reset(self) -> None:
        """For subclasses."""

    def check_host_updates(self) -> None:
        """Hosts change only between attempts."""

    def save(self) -> None:
        self._saved = self._capture()

    def restore(self) -> None:
        self._apply(copy.deepcopy(self._saved))

    def sync(self) -> None:
        self._saved = basics.broadcast_object(self._capture() if basics.rank() == 0 else None, 0, "state")
        if basics.rank():
            self._apply(copy.deepcopy(self._saved))

    def commit(self) -> None:
        self.save()
        if self._path and basics.rank() == 0:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with open(f"{self._path}.partial", "wb") as file:
                pickle.dump(self._saved, file, 4)
            os.replace(f"{self._path}.partial", self._path)

    def _capture(self) -> dict[str, Any]:
        """A copy that can be pickled."""
        return copy.deepcopy({name: getattr(self, name) for name in self._names})

    def _apply(self, snapshot: dict[str, Any]) -> None:
        for name in self._names:
            setattr(self, name, snapshot[name])

    def _resume_from(self, path: str) -> None:
        """Rank 0's file counts, since its host has the newest."""
        self._path, committed = path, None
        if basics.rank() == 0 and os.path.exists(path):
            with open(path, "rb") as file:
                committed = pickle.load(file)
        if (committed := basics.broadcast_object(committed, 0, "commit")) is None:
            return
        if committed.keys() != self._saved.keys():
            raise ValueError(f"{path} holds {sorted(committed)}, and this state has {sorted(self._saved)}.")
        self._saved = committed
        self.restore()
        self.on_reset()


State = ObjectState


def run(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function's first argument is its state, which is as last committed and alike on all ranks when it starts."""

    @functools.wraps(function)
    def wrapper(state: ObjectState, *args: Any, **kwargs: Any) -> Any:
        if type(state).save is not ObjectState.save:
            warnings.warn(
                f"What {type(state).__name__}.save() keeps by itself will not survive a restart of the job."
                " Pass those values to its base class's constructor as keyword arguments.",
                stacklevel=2,
            )
        root = os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml")
        state._resume_from(f"{root}/checkpoints/horovod/commit-{next(_runs)}.pickle")
        state.sync()
        return function(state, *args, **kwargs)

    return wrapper
