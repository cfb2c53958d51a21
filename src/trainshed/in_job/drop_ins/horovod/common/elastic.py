"""Elastic training: the state that a script commits, and the `run` decorator that restores it.

Elastic training. Ranks are not replaced under a running script: it starts again, and finds its last commit.
"""

from __future__ import annotations

import copy
import functools
import itertools
import os
import pickle
import warnings
from typing import TYPE_CHECKING, Any, Callable, Iterable

from horovod.common import basics

if TYPE_CHECKING:
    from horovod.common.own_state.snapshots import OwnState

_OWN_SAVE_KEY = "own save"  # a commit's key for what a subclass's own `save` keeps; the other keys name the values
_PICKLE_PROTOCOL = 4
_stage_numbers = itertools.count()  # a script may train in stages, each with a commit of its own


class ObjectState:
    """An elastic state whose keyword arguments become attributes, which are committed and synchronised.

    Our own members begin with `_hvd_` and are not in `vars`, so that a subclass may have a `_saved`, or copy them
    all.
    """

    __slots__ = ("__dict__", "__weakref__", "_hvd_callbacks", "_hvd_names", "_hvd_own", "_hvd_path", "_hvd_saved")

    def __init__(self, bcast_object: Any = None, get_rank: Any = None, **values: Any) -> None:
        vars(self).update(values)
        self._hvd_names = list(values)
        self._hvd_callbacks: list[Callable[[], Any]] = []
        self._hvd_path: str | None = None  # of the commit's file, known once `run` has begun
        self._hvd_own: OwnState | None = None  # set on rank 0, if a subclass overrides `save`
        self._hvd_saved = self._hvd_capture()

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], Any]]) -> None:
        self._hvd_callbacks += callbacks

    def on_reset(self) -> None:
        """Call `reset` and the registered callbacks. This happens when an attempt resumes from a commit."""
        self.reset()
        for callback in self._hvd_callbacks:
            callback()

    def reset(self) -> None:
        """Does nothing. A subclass overrides it to adapt to a new number of ranks."""

    def check_host_updates(self) -> None:
        """Does nothing, since the hosts change only between attempts."""

    def save(self) -> None:
        """Keep a copy of the values in memory."""
        self._hvd_saved = self._hvd_capture()

    def restore(self) -> None:
        """Go back to the values that were last saved."""
        self._hvd_apply(copy.deepcopy(self._hvd_saved))

    def sync(self) -> None:
        """Give every rank the values of rank 0."""
        own_values = self._hvd_capture() if basics.rank() == 0 else None
        self._hvd_saved = basics.broadcast_object(own_values, 0, "state")
        if basics.rank() != 0:
            self._hvd_apply(copy.deepcopy(self._hvd_saved))

    def commit(self) -> None:
        """Save the values. Rank 0 also writes them to the checkpoint folder, for the next attempt."""
        if not self._hvd_path or basics.rank() != 0:
            self.save()
            return
        if self._hvd_own:
            earlier = self._hvd_saved
            own = self._hvd_own.save()
            has_called_base = self._hvd_saved is not earlier
            values = self._hvd_saved if has_called_base else self._hvd_capture()
            committed = {**values, _OWN_SAVE_KEY: own}
        else:
            self.save()
            committed = self._hvd_saved
        os.makedirs(os.path.dirname(self._hvd_path), exist_ok=True)
        with open(f"{self._hvd_path}.partial", "wb") as file:
            pickle.dump(committed, file, _PICKLE_PROTOCOL)
        os.replace(f"{self._hvd_path}.partial", self._hvd_path)

    def _hvd_capture(self) -> dict[str, Any]:
        """A copy of the values that can be pickled. Subclasses add their frameworks' objects."""
        return copy.deepcopy({name: getattr(self, name) for name in self._hvd_names})

    def _hvd_apply(self, snapshot: dict[str, Any]) -> None:
        """Set the values from a snapshot that `_hvd_capture` made."""
        for name in self._hvd_names:
            setattr(self, name, snapshot[name])

    def _hvd_resume_from(self, path: str) -> None:
        """Commit to `path` from now on, and restore the commit that an earlier attempt left there.

        Only rank 0 reads the file, since its host has the newest.
        """
        self._hvd_path = path
        if type(self).save is not ObjectState.save:
            # Few scripts override `save`, and the others need not load cloudpickle and `dis`.
            from horovod.common.own_state.snapshots import OwnState

            self._hvd_own = OwnState(self)
        committed = None
        if basics.rank() == 0 and os.path.exists(path):
            with open(path, "rb") as file:
                committed = pickle.load(file)
        committed = basics.broadcast_object(committed, 0, "commit")
        if committed is not None:
            self._hvd_load(committed)
            self.restore()
            self.on_reset()
        if basics.rank() != 0:
            self._hvd_own = None  # only rank 0 writes commits

    def _hvd_load(self, committed: dict[str, Any]) -> None:
        """Make this state as it was after the commit's `save`, so that `restore` finds what it needs."""
        own = committed.pop(_OWN_SAVE_KEY, None)
        if committed.keys() != self._hvd_saved.keys():
            raise ValueError(
                f"{self._hvd_path} holds {sorted(committed)}, and this state has {sorted(self._hvd_saved)}."
            )
        self._hvd_saved = committed
        if type(self).restore is not ObjectState.restore:  # it may never call ours
            ObjectState.restore(self)
        if self._hvd_own and own is not None:
            self._hvd_own.load(own)
        elif self._hvd_own:
            warnings.warn(
                f"{self._hvd_path} lacks what {type(self).__name__}.save() keeps, so that starts afresh.", stacklevel=4
            )


State = ObjectState


def run(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a training function whose first argument is its state.

    When the function starts, the state is as last committed, and the same on all ranks.
    """

    @functools.wraps(function)
    def wrapper(state: ObjectState, *args: Any, **kwargs: Any) -> Any:
        root = os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml")
        state._hvd_resume_from(f"{root}/checkpoints/horovod/commit-{next(_stage_numbers)}.pickle")
        state.sync()
        return function(state, *args, **kwargs)

    return wrapper
