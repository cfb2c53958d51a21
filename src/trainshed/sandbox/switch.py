"""The variable by which a user turns the better sandboxes off."""

import os

VARIABLE = "TRAINSHED_SANDBOX"

_OFF = ("off", "0", "false", "no")
_PATHS = "paths"


def forbids_namespaces() -> bool:
    """Whether the user has asked for jobs without namespaces."""
    return _value() in (*_OFF, _PATHS)


def forbids_preload() -> bool:
    """Whether the user has asked for plain paths."""
    return _value() == _PATHS


def as_obstacle() -> str:
    """The setting, as the reason why a sandbox is not used."""
    return f"{VARIABLE} is {_value()}"


def _value() -> str:
    return os.environ.get(VARIABLE, "").lower()
