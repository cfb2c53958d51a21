"""The frameworks that a standby can load, and what a script's text tells of its use of them."""

import re
from collections.abc import Collection
from typing import NamedTuple

from trainshed.runtimes.source_scan import Reach

_PIP_INSTALL = re.compile(rb"\bpip3?\b[^\w\n]+(?:-\S+\W+)*install\b")  # in a command, or in a list of arguments
_QUOTED_VARIABLE = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")
# As in environ["NAME"] = x, update({"NAME": x}), update(NAME=x) and putenv("NAME", x).
_ASSIGNED_VARIABLE = re.compile(rb"""([A-Z][A-Z0-9_]+)(?:["']\]\s*\+?=(?!=)|["']\s*:|=(?!=))|putenv\(\s*["'](\w+)""")


class Framework(NamedTuple):
    """What a standby loads. Each of these imports is known to survive a fork."""

    first: str  # the module that scripts import
    own: tuple[str, ...]  # the top-level packages that it consists of
    later: tuple[str, ...] = ()  # what it imports only when that is needed, which it nearly always is
    users: tuple[str, ...] = ()  # packages that import it


_TENSORFLOWS = ("tensorflow", "keras", "tf_keras", "tensorflow_estimator")
_SKLEARNS = ("ensemble", "linear_model", "metrics", "model_selection", "pipeline", "preprocessing")
# Of several that a script imports, the first counts, since it takes longest.
_FRAMEWORKS = (
    Framework("tensorflow", _TENSORFLOWS, users=("sagemaker_tensorflow", "tensorflow_hub", "tf_keras")),
    Framework("keras", _TENSORFLOWS),
    Framework(
        "torch",
        ("torch", "functorch", "torchgen"),
        later=("torch._dynamo",),  # which every optimizer imports
        users=("accelerate", "lightning", "pytorch_lightning", "timm", "torchaudio", "torchvision", "transformers"),
    ),
    Framework("xgboost", ("xgboost",)),
    Framework("sklearn", ("sklearn",), later=tuple(f"sklearn.{name}" for name in _SKLEARNS)),
    Framework("pandas", ("pandas",)),
    Framework("numpy", ("numpy",), later=("numpy.random",)),
)


def framework_of(script: Reach) -> Framework | None:
    """The framework that the script imports, itself or through a package such as `horovod.torch`."""
    names = {name.partition(".")[0] for name in script.imports}
    for name in script.imports:
        if name.startswith(("horovod.", "smdistributed.")):
            names.update(name.split("."))
    return next((each for each in _FRAMEWORKS if names.intersection([each.first, *each.users])), None)


def runs_pip(script: Reach) -> bool:
    """Whether the script seems to install packages. Its comments do not count."""
    lines = (line for source in script.sources if b"pip" in source for line in source.splitlines())
    return any(_PIP_INSTALL.search(line.partition(b"#")[0]) for line in lines)


def variables_it_may_set(script: Reach, present: Collection[str]) -> list[str]:
    """The variables that the script seems to assign, and all others that it names unless they are `present` already."""
    text = b"\n".join(script.sources)
    named = {name.decode() for name in _QUOTED_VARIABLE.findall(text)}
    assigned = {b"".join(groups).decode() for groups in _ASSIGNED_VARIABLE.findall(text)}
    return sorted(assigned | named.difference(present))
