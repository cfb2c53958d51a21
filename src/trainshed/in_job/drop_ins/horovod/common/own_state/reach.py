"""Finds the variables that a state's `save` uses, from its bytecode and by recorded_access it run."""

from __future__ import annotations

import dis
import inspect
import sys
import sysconfig
from contextlib import contextmanager
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any, Callable, Iterator, NamedTuple

MISSING = object()  # the value of a variable that is not set

_ACCESS_BY_STRING = {"getattr", "setattr", "vars", "__dict__"}  # code that uses one may touch any attribute


class Variable(NamedTuple):
    """How to get and set an attribute, a global, or a variable of an enclosing function."""

    get: Callable[[], Any]
    set: Callable[[Any], None]


class Reach:
    """The names and variables that are mentioned by `save`, and by the script's functions that it calls."""

    def __init__(self, state: Any) -> None:
        self.outer_variables: dict[str, Variable] = {}  # globals, and variables of enclosing functions
        self._state = state
        self._packages = {_package(kind.__module__) for kind in type(state).__mro__} - {"horovod", "builtins", "abc"}
        self._names = {"save"}
        self._followed: set[FunctionType] = set()
        self.follow_methods(type(state))

    def is_user_module(self, module_name: str) -> bool:
        """Whether a module belongs to the script or to the state's own package, rather than to a library."""
        if _package(module_name) in self._packages:
            return True
        path = getattr(sys.modules.get(module_name), "__file__", None)
        if not path or _package(module_name) == "horovod":
            return False
        return "-packages/" not in path and not path.startswith(sysconfig.get_path("stdlib"))

    def mentions(self, attribute: str) -> bool:
        """Whether the code that has been followed so far may use an attribute of this name."""
        return attribute in self._names or not self._names.isdisjoint(_ACCESS_BY_STRING)

    def follow_methods(self, kind: type) -> None:
        """Take in the methods and properties of a class that the code so far mentions, and those that they do."""
        followed = -1
        while followed < len(self._followed):
            followed = len(self._followed)
            for base in kind.__mro__:
                for name in sorted(self._names.intersection(vars(base))):
                    member = vars(base)[name]
                    for part in ("fget", "fset", "__func__"):
                        self._follow(getattr(member, part, None))
                    self._follow(member)

    def attributes(self) -> list[str]:
        """The names of the state's data, in the instance or in its class."""
        return [name for name in dir(self._state) if self.is_attribute(name)]

    def is_attribute(self, name: str) -> bool:
        """Whether the name is data of the state: not a method, a property, or a private member of Python's or ours."""
        member = inspect.getattr_static(self._state, name, MISSING)
        if member is MISSING or name.startswith(("__", "_hvd_", "_abc_")):
            return False
        is_slot = isinstance(member, MemberDescriptorType)
        return is_slot or not hasattr(type(member), "__get__")

    def variable(self, name: str) -> Variable:
        """An attribute of the state or, if the name holds a colon, one of `outer_variables`."""
        if ":" in name:
            return self.outer_variables[name]
        return Variable(partial(getattr, self._state, name, MISSING), partial(setattr, self._state, name))

    def _follow(self, function: Any) -> None:
        """Note the names and outer variables that a function of the user's mentions, and follow the functions there."""
        if not isinstance(function, FunctionType) or function in self._followed:
            return
        self._followed.add(function)
        self._follow(getattr(function, "__wrapped__", None))
        scope = function.__globals__
        if not self.is_user_module(scope["__name__"]):
            return
        found = {}
        for code in _with_nested(function.__code__):
            self._names.update(code.co_names)
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                    name = instruction.argval
                    variable = Variable(partial(scope.get, name, MISSING), partial(scope.__setitem__, name))
                    found[f"{scope['__name__']}:{name}"] = variable
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            variable = Variable(partial(_content_of, cell), partial(setattr, cell, "cell_contents"))
            found[f"{function.__qualname__}:{name}"] = variable
        self.outer_variables.update(found)
        for variable in found.values():
            self._follow(variable.get())


@contextmanager
def recorded_access(state: Any, read: set[str], assigned: set[str]) -> Iterator[None]:
    """While it is open, add to the sets the state's attributes that code other than ours reads and assigns.

    Python looks for `__getattribute__` on the class, so the state becomes an instance of a subclass meanwhile.
    """
    kind: Any = type(state)

    def get(self: Any, name: str) -> Any:
        if _package(sys._getframe(1).f_globals.get("__name__", "")) != "horovod":
            read.add(name)
        return kind.__getattribute__(self, name)

    def assign(self: Any, name: str, value: Any) -> None:
        if _package(sys._getframe(1).f_globals.get("__name__", "")) != "horovod":
            assigned.add(name)
        kind.__setattr__(self, name, value)

    members = {"__getattribute__": get, "__setattr__": assign, "__slots__": ()}
    object.__setattr__(state, "__class__", type(kind.__name__, (kind,), members))
    try:
        yield
    finally:
        object.__setattr__(state, "__class__", kind)


def _package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """The code object, and those of all the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _content_of(cell: Any) -> Any:
    """The value of a closure's cell, or MISSING if it is not set yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
