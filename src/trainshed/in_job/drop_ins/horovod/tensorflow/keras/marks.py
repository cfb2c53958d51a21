"""The mark by which a saved optimizer is known to have been distributed.

It is a suffix of the optimizer's name, such as `adam.horovod_op-Sum_passes-2`. The name is the one setting that every
format keeps and that any Keras accepts with any value, so the file still loads where there is no Horovod.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from horovod.tensorflow.compression import Compression
from horovod.tensorflow.gradients import Settings
from trainshed_job.collectives.reduction import Op, Rule

_MARKED = re.compile(r"(.*)\.horovod((?:_[a-z0-9]+-[^_]*)*)")


class Mark(NamedTuple):
    """What a marked name says: the plain name, and how the optimizer was distributed."""

    name: str
    settings: Settings
    local_places: list[int] | None  # of the variables that are not averaged; None if there are some, but unknown


def _fields(settings: Settings) -> dict[str, str]:
    """The settings as the keys and values of a mark."""
    return {
        "op": Op(settings.rule.op).name,
        "predivide": repr(float(settings.rule.postscale)).replace("+", ""),  # TensorFlow's names take no plus sign
        "fp16": str(settings.compression is Compression.fp16),
        "dense": str(bool(settings.sparse_as_dense)),
        "scalelocal": str(bool(settings.scale_local_gradients)),
        "passes": str(settings.passes),
        "averagepasses": str(bool(settings.average_passes)),
        "ranks": ".".join(map(str, settings.ranks or ())),
    }


def write(mark: Mark) -> str:
    """The name, followed by the settings that differ from the defaults."""
    defaults = _fields(Settings())
    fields = {key: value for key, value in _fields(mark.settings).items() if value != defaults[key]}
    if mark.local_places is None:
        fields["local"] = "unknown"
    elif mark.local_places:
        fields["local"] = ".".join(map(str, mark.local_places))
    return f"{mark.name}.horovod" + "".join(f"_{key}-{value}" for key, value in fields.items())


def read(name: object) -> Mark | None:
    """The mark in an optimizer's name, or None if it has none."""
    match = _MARKED.fullmatch(str(name))
    if not match:
        return None
    fields = _fields(Settings())
    fields.update(re.findall(r"_([a-z0-9]+)-([^_]*)", match[2]))
    predivide = float(fields["predivide"])
    settings = Settings(
        rule=Rule(Op[fields["op"]], 1 / predivide, predivide),
        compression=Compression.fp16 if fields["fp16"] == "True" else Compression.none,
        sparse_as_dense=fields["dense"] == "True",
        scale_local_gradients=fields["scalelocal"] == "True",
        passes=int(fields["passes"]),
        average_passes=fields["averagepasses"] == "True",
        ranks=tuple(int(rank) for rank in fields["ranks"].split(".") if rank) or None,
    )
    local = fields.get("local", "")
    places = None if local == "unknown" else [int(place) for place in local.split(".") if place]
    return Mark(match[1], settings, places)
