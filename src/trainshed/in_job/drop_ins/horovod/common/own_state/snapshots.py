"""Writes out the variables that a state's `save` uses, and reads them back in a later attempt.

An object that existed when training began, such as a model, has a counterpart in the next attempt, which the script
refers to. So it is written as the path that led to it and its content, and is filled in place. Newer objects are
pickled whole. What has not changed and holds no array is left out: it may be a setting, such as the rank.
"""

from __future__ import annotations

import argparse
import io
import pickle
import sys
import warnings
from types import SimpleNamespace
from typing import Any, Iterator, NamedTuple, Tuple

from horovod.common.own_state import contents
from horovod.common.own_state.reach import MISSING, Reach, recorded_access

Path = Tuple[Any, ...]  # a variable's name, and then keys, indexes and names of attributes

try:
    from cloudpickle import CloudPickler as _BasePickler  # type: ignore[import-not-found]
except ImportError:
    from pickle import Pickler as _BasePickler


class _Original(NamedTuple):
    """An object that existed when training began."""

    value: Any
    path: Path
    access: contents.Access | None
    first_content: Any  # the objects that it held then, if it holds objects


class OwnState:
    """What one state's own `save` keeps. Make it before the state is changed by training or by `load`."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._title = f"{type(state).__name__}.save()"
        self._reach = Reach(state)
        self._read: set[str] = set()  # the attributes that `save` has read
        self._assigned: set[str] = set()  # the attributes that `save` has assigned
        self._changed: set[str] = set()  # the variables that anything has set, in any attempt
        self._left_out: set[str] = set()  # the variables that cannot be pickled
        self._first_values: dict[str, Any] = {}  # of the variables that are unchanged since training began
        self._originals: dict[int, _Original] = {}  # by the ids of their objects
        self._register(state, ("",), None)
        self._register_variables()

    def save(self) -> bytes:
        """Call the state's `save`, and return what it has used."""
        with recorded_access(self._state, self._read, self._assigned):
            self._state.save()
        data = None
        while data is None:
            data = self._dump()
        if not data:
            warnings.warn(
                f"{self._title} keeps nothing in the state's attributes or the script's variables."
                " What it keeps elsewhere survives a restart only under /opt/ml/checkpoints.",
                stacklevel=3,
            )
        return data

    def load(self, data: bytes) -> None:
        """Put back what `save` returned in an earlier attempt."""
        originals = {original.path: original for original in self._originals.values()}
        stream = io.BytesIO(data)
        unpickler = _Unpickler(stream, originals)
        records = []
        while stream.tell() < len(data):
            records.append(unpickler.load())
        for target, content in reversed(records):  # the parts of an object before the object, which may copy them
            if isinstance(target, str):
                self._reach.variable(target).set(content)
                self._changed.add(target)
            else:
                access = unpickler.original(target).access
                if access is None:
                    raise _mismatch_error(target)
                access.write(content)

    def _register_variables(self) -> None:
        """Note the value of each variable that `save` mentions, and register the objects that those lead to.

        Each object that is met may bring methods that mention more, so this goes on until nothing is added.
        """
        reach = self._reach
        while True:
            names = [name for name in reach.attributes() if reach.mentions(name)]
            names += reach.outer_variables
            known = len(self._originals), len(self._first_values)
            self._originals = {id(self._state): self._originals[id(self._state)]}
            for name in names:
                self._first_values[name] = reach.variable(name).get()
                self._register_below(self._first_values[name], (name,))
            if known == (len(self._originals), len(self._first_values)):
                return

    def _register_below(self, root: Any, root_path: Path) -> None:
        """Register an object and all that it holds, each with the first path that leads to it."""
        pending = [(root, root_path)]
        while pending:
            value, path = pending.pop()
            if value is MISSING or id(value) in self._originals:
                continue
            if isinstance(value, tuple):
                pending += _children(value, path)
                continue
            access = self._access(value)
            if access or not _is_constant(value):
                original = self._register(value, path, access)
                pending += _children(original.first_content, path)

    def _register(self, value: Any, path: Path, access: contents.Access | None) -> _Original:
        first_content = access.read() if access and access.holds_objects else ()
        self._originals[id(value)] = _Original(value, path, access, first_content)
        return self._originals[id(value)]

    def _access(self, value: Any) -> contents.Access | None:
        """How to fill the object in place. None for constants, classes and the objects of other libraries."""
        if value is None or isinstance(value, (int, float, str, bytes)):
            return None
        access = contents.of_container(value) or contents.of_data(value, self._models)
        if access or isinstance(value, type):
            return access
        is_plain = isinstance(value, (SimpleNamespace, argparse.Namespace))
        if (is_plain or self._reach.is_user_module(type(value).__module__)) and hasattr(value, "__dict__"):
            self._reach.follow_methods(type(value))
            return contents.of_attributes(value, self._reach.mentions)
        return None

    def _models(self) -> list[Any]:
        """The Keras models among the known objects."""
        values = [*vars(self._state).values(), *(original.value for original in self._originals.values())]
        return [value for value in values if hasattr(type(value), "trainable_variables")]

    def _used_names(self) -> list[str]:
        """The variables to write: the attributes that `save` has touched, and the outer variables that it mentions."""
        used = self._read | self._assigned
        attributes = [name for name in self._reach.attributes() if name in used or "__dict__" in used]
        return [name for name in (*attributes, *self._reach.outer_variables) if name not in self._left_out]

    def _dump(self) -> bytes | None:
        """Pickle the variables that `save` has used. None if one had to be left out, which spoils the stream."""
        stream = io.BytesIO()
        pickler = _Pickler(stream, self._originals)
        names = self._used_names()
        for name in names:
            try:
                self._dump_variable(name, pickler)
            except Exception as error:
                message = f'{self._title} uses "{name}", which cannot be pickled and would not survive a restart'
                if name in self._assigned:
                    raise TypeError(f"{message}: {error}") from error
                warnings.warn(f"{message}: {error}", stacklevel=4)  # what it only reads may be an open log
                self._left_out.add(name)
                return None
        # Forgetting what `save` has replaced frees it, and it may be a copy of the model.
        kept = {key: old for key, old in self._originals.items() if key in pickler.met or old.path[0] not in names}
        self._originals = kept
        return stream.getvalue()

    def _dump_variable(self, name: str, pickler: _Pickler) -> None:
        """Write the variable if it has been set, and then the content of each original that it leads to."""
        value = self._reach.variable(name).get()
        if value is MISSING:
            return
        if name in self._assigned or name in self._changed or value is not self._first_values.get(name, MISSING):
            self._changed.add(name)
            self._first_values.pop(name, None)
            pickler.dump((name, value))
        else:
            pickler.meet(value)
        while pickler.pending:
            original = pickler.pending.pop()
            if original.access is None:
                continue
            content = original.access.read()
            if original.access.holds_objects and _holds_the_same(content, original.first_content):
                for item in _items(content):
                    pickler.meet(item)
            else:
                pickler.dump((original.path, content))


class _Pickler(_BasePickler):
    """Writes an original as its path, and notes that its content is still to be written."""

    def __init__(self, stream: io.BytesIO, originals: dict[int, _Original]) -> None:
        super().__init__(stream, protocol=4)
        self.met: set[int] = set()
        self.pending: list[_Original] = []
        self._originals = originals

    def meet(self, value: Any) -> None:
        """Queue the original that this value is, or those that a tuple holds, unless they were met before."""
        if isinstance(value, tuple):
            for item in value:
                self.meet(item)
        elif id(value) in self._originals and id(value) not in self.met:
            self.met.add(id(value))
            self.pending.append(self._originals[id(value)])

    def persistent_id(self, value: Any) -> Path | None:
        if id(value) not in self._originals:
            return None
        self.meet(value)
        return self._originals[id(value)].path

    def reducer_override(self, value: Any) -> Any:
        """Pickle classes by name, and a tensor on a GPU so that it loads onto the reader's own GPU."""
        if isinstance(value, type) and getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value:
            return NotImplemented  # by name: cloudpickle would make a second class of one in the script
        if "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor and value.is_cuda:
            return _on_own_gpu, (value.detach().cpu(),)
        return super().reducer_override(value) if hasattr(_BasePickler, "reducer_override") else NotImplemented


class _Unpickler(pickle.Unpickler):
    """Reads a path as the object that has that path in this attempt."""

    def __init__(self, stream: io.BytesIO, originals: dict[Path, _Original]) -> None:
        super().__init__(stream)
        self._originals = originals

    def original(self, path: Path) -> _Original:
        if path not in self._originals:
            raise _mismatch_error(path)
        return self._originals[path]

    def persistent_load(self, path: Path) -> Any:
        return self.original(path).value


def _on_own_gpu(tensor: Any) -> Any:
    """Move an unpickled tensor to this rank's GPU, which is not that of rank 0. Commits name this function."""
    return tensor.cuda()


def _mismatch_error(path: Path) -> ValueError:
    """The error for a commit that holds an object which this attempt's state lacks."""
    return ValueError(f"The last commit has {'.'.join(map(str, path))}, and this state was made without it.")


def _is_constant(value: Any) -> bool:
    """Whether the object is hashed by value, and so never changes: a number, a text, a date."""
    hashing: object = type(value).__hash__
    return hashing not in (None, object.__hash__) and not callable(value)


def _children(content: Any, path: Path) -> Iterator[tuple[Any, Path]]:
    """Each item of a dict or sequence, with its path. A key that is not a string gives way to its position."""
    keys = content if isinstance(content, dict) else range(len(content))
    for position, (key, item) in enumerate(zip(keys, _items(content))):
        yield item, (*path, key if isinstance(key, str) else position)


def _items(content: Any) -> Any:
    return content.values() if isinstance(content, dict) else content


def _holds_the_same(content: Any, first: Any) -> bool:
    """Whether two dicts or lists hold the very same objects, in the same order."""
    if len(content) != len(first):
        return False
    pairs = [*zip(content, first), *zip(_items(content), _items(first))]  # a dict's keys, and then its values
    return all(now is then for now, then in pairs)
