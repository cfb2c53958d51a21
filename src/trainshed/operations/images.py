"""From a container image to the keys of a job that give a like environment."""

import fnmatch
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from trainshed.client.spec_loader import absolute
from trainshed.core.errors import UnavailableError
from trainshed.core.plan import EnvironmentRequest
from trainshed.core.reporter import SILENT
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
_FIRST_WITH_KERAS_3 = (2, 16)  # of TensorFlow


def with_environment(image: str, attempt: Callable[[Keys, list[str]], T], *, uses_mpi: bool = False) -> T:
    """Call `attempt` with the image's keys and any warning; if that version cannot be had, with the nearest."""
    mapped = _mapping(image)
    if mapped is not None:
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
            warning = f"The image's {name} {version} {reason}, so the environment has {framework}"
            if name == "tensorflow" and release < _FIRST_WITH_KERAS_3:
                keys["compat"] = "tf1" if release < (2,) else "keras2"
                warning += f', with compat = "{keys["compat"]}"'
            warnings = [warning]
        try:
            return attempt(keys, warnings)
        except UnavailableError as error:
            if _can_be_had(framework):  # then the user's own requirements are at fault
                raise
            complaints.append(error)
    raise complaints[0]


def _mapping(image: str) -> Keys | None:
    """The keys that settings.toml gives for an image, by its full name, its repository or a pattern."""
    table = settings.read().images
    names = (image, _repository(image))
    for pattern in (*names, *table):
        if pattern in table and any(fnmatch.fnmatchcase(name, pattern) for name in names):
            for key in table[pattern].keys() - set(_KEYS):
                raise invalid(f'{settings.path()}: an image may have {", ".join(_KEYS)}, but not "{key}".')
            return anchor_paths(table[pattern], lambda path: absolute(str(paths.home()), path))
    return None


def _repository(image: str) -> str:
    """An image's name without its registry and its tag."""
    return re.split("[:@]", image.rpartition("/")[2])[0]


def _framework(image: str) -> tuple[str, str]:
    """The preset and the version that one of AWS's images holds. Refuses any other image."""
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
    """Frameworks to try, in order: the version itself, its minor version, each newer Python's first, and the newest."""
    least = max(release, oldest)
    later = [(*since, 0)[:2] for since in PRESETS[name].pythons if since > least]
    for version in dict.fromkeys([least, least[:2], *later]):
        yield f"{name}=={'.'.join(map(str, version))}"
    yield name


def _can_be_had(framework: str) -> bool:
    """Whether a framework can be installed here with no other requirements."""
    request = EnvironmentRequest("", False, framework, bool(machine.visible_gpus()), is_open=True)
    try:
        recipe = Recipe(settle(request, SILENT), paths.home())
        if not recipe.ready_mark.exists():
            builder.check(recipe)
    except UnavailableError:
        return False
    return True
