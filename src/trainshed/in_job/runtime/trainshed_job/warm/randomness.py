"""The random generators that an import seeds or draws from."""

from __future__ import annotations

import random
import sys
import weakref
from typing import Any

_FRESH_POSITION = 623  # at which NumPy's generator stands, at the least, until its first draw

_usual_seed = random.Random.seed
_seeded_by_system: weakref.WeakSet[random.Random] = weakref.WeakSet()


def noting_seed(generator: random.Random, a: Any = None, *args: Any, **options: Any) -> None:
    """Stands in for `Random.seed` during an import, and notes the generators that get no seed of their own."""
    if a is None:
        _seeded_by_system.add(generator)
    _usual_seed(generator, a, *args, **options)


def reseed() -> None:
    """Seed again all that the imports have seeded from the system. Python does that for `random` itself."""
    for generator in _seeded_by_system:
        generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def global_states() -> tuple[object, ...]:
    """The states of Python's and NumPy's global generators."""
    return random.getstate(), _numpys_state()


def has_drawn_since(states: tuple[object, ...]) -> bool:
    """Whether an import has drawn from a global generator. NumPy's may be one that it has only just made."""
    pythons, numpys = states
    now = _numpys_state()
    if numpys is None and now is not None and now[1] >= _FRESH_POSITION:
        numpys = now
    return (pythons, numpys) != global_states()


def _numpys_state() -> tuple[bytes, int] | None:
    if "numpy.random" not in sys.modules:
        return None
    _, key, position, *_ = sys.modules["numpy.random"].get_state()
    return key.tobytes(), position
