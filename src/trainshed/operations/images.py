"""From a container image to the keys of a job that give a like environment."""

import fnmatch
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from trainshed.client.spec_loader import absolute
from trainshed.core.errors import UnavailableError
from trainshed.core.plan import EnvironmentRequest
from trainshed.core.spec_parser import anchor_paths
from trainshed.operations import settings
from trainshed.operations.refusals import invalid
from trainshed.runtimes import builder
from trainshed.runtimes.presets import PRESETS
from trainshed.runtimes.recipe import Recipe, settle
from trainshed.system import machine, paths

T = TypeVar("T")
Keys = dict[str, Any]

_KEYS = ("framework", "compat", "python", "requirements")
_REPOSITORIES = {
    r"sagemaker-scikit-learn": "sklearn",
    r"sagemaker-xgboost": "xgboost",
    r"tensorflow-(training|inference)|sagemaker-tensorflow(-scriptmode|-serving)?": "tensorflow",
    r"pytorch-(training|inference)|sagemaker-pytorch": "pytorch",
    r"mxnet-(training|inference)|sagemaker-mxnet(-serving)?": "mxnet",
}
# After the dash comes the image's own edition, and not the library's.
_SKLEARN = {"0.23-1": "0.23.2", "1.0-1": "1.0.2", "1.2-1": "1.2.1", "1.4-2": "1.4.2"}
_OLDEST = {"tensorflow": (2, 14), "pytorch": (1, 8), "mxnet": (1, 9), "sklearn": (0, 23), "xgboost": (1, 2)}
_OLDEST_TORCH_FOR_MPI = (2, 1)


def with_environment(image: str, attempt: Callable[[Keys, list[str]], T], *, uses_mpi: bool = False) -> T:
    """Call `attempt` with the image's keys and any warning; if that version cannot be had, with the nearest."""
    if (mapped := _mapping(image)) is not None:
        return attempt(mapped, [])
    name, version = _framework(image)
    release = tuple(map(int, version.split(".")))
    oldest = _OLDEST_TORCH_FOR_MPI if name == "pytorch" and uses_mpi else _OLDEST[name]
    reason = "is older than Trainshed supports" if release < oldest else "cannot be installed here"
    complaints = []
    for framework in _nearest(name, release, oldest):
        keys: Keys = {"framework": framework}
        warnings = []
        if framework != f"{name}=={version}":
            if name == "tensorflow" and release < (2, 16):
                keys["compat"] = "tf1" if release < (2,) else "keras2"
            with_compat = f', with compat = "{keys["compat"]}"' if "compat" in keys else ""
            warnings = [f"The image's {name} {version} {reason}, so the environment has {framework}{with_compat}"]
        try:
            return attempt(keys, warnings)
        except UnavailableError as error:
            if _can_be_had(framework):  # then the user's own requirements are at fault
                raise
            complaints.append(error)
    raise complaints[0]


def _mapping(image: str) -> Keys | None:
    table = settings.read().images
    names = (image, _repository(image))
    for pattern in (*names, *table):
        if pattern in table and any(fnmatch.fnmatchcase(name, pattern) for name in names):
            for key in table[pattern].keys() - set(_KEYS):
                raise invalid(f'{settings.path()}: an image may have {", ".join(_KEYS)}, but not "{key}".')
            return anchor_paths(table[pattern], lambda path: absolute(str(paths.home()), path))
    return None


def _repository(image: str) -> str:
    return re.split("[:@]", image.rpartition("/")[2])[0]


def _framework(image: str) -> tuple[str, str]:
    tag = re.match(r"[^:@]*:(([0-9]+\.[0-9]+(?:\.[0-9]+)?)(?:-[0-9]+(?![\w.]))?)", image.rpartition("/")[2])
    for pattern, name in _REPOSITORIES.items():
        if tag and re.fullmatch(pattern, _repository(image)):
            return name, _SKLEARN.get(tag[1], tag[2]) if name == "sklearn" else tag[2]
    raise invalid(
        f"Trainshed runs no containers, and does not know what the image {image} holds. Say so under [images] in"
        f" {settings.path()}, with a line such as:\n"
        f'{json.dumps(_repository(image))} = {{ framework = "pytorch", requirements = ["transformers"] }}'
    )


def _nearest(name: str, release: tuple[int, ...], oldest: tuple[int, ...]) -> Iterator[str]:
    """The version itself, its minor version, the first for each newer Python, and the newest."""
    least = max(release, oldest)
    later = [(*since, 0)[:2] for since in PRESETS[name].pythons if since > least]
    for version in dict.fromkeys([least, least[:2], *later]):
        yield f"{name}=={'.'.join(map(str, version))}"
    yield name


def _can_be_had(framework: str) -> bool:
    request = EnvironmentRequest("", False, framework, bool(machine.visible_gpus()), is_open=True)
    try:
        if not (recipe := Recipe(settle(request, lambda _: None), paths.home())).ready_mark.exists():
            builder.check(recipe)
    except UnavailableError:
        return False
    return True
