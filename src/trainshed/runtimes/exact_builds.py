"""The rules for building an environment with the versions that a job has recorded."""

import re
from collections.abc import Iterable, Mapping

from trainshed.core.errors import UnavailableError
from trainshed.core.provenance import Package
from trainshed.core.text import some_of
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import canonical
from trainshed.runtimes.versions import SWITCH

_GIT_LINE = (
    r"(?P<repository>(?:(?P<name>[\w.-]+)(?:\[.*\])?\s*@\s*)?git\+\w+://[^/]*/[^@#\s]+)"
    r"(?:@[^#\s;]+)?(?P<rest>.*)"
)
_MOST_NAMED = 20


def at_recorded_commits(lines: Iterable[str], exact: Mapping[str, Package]) -> list[str]:
    """The requirements, with each branch or tag of a git address replaced by the commit that it led to."""
    commits = {name: package.commit for name, package in exact.items() if package.commit}
    return [_at_commit(line, commits) for line in lines]


def _at_commit(line: str, commits: Mapping[str, str]) -> str:
    found = re.fullmatch(_GIT_LINE, line)
    if not found:
        return line
    egg = re.search(r"[#&]egg=([\w.-]+)", found["rest"])
    named = found["name"] or (egg[1] if egg else found["repository"].rpartition("/")[2].removesuffix(".git"))
    commit = commits.get(canonical(named))
    return f"{found['repository']}@{commit}{found['rest']}" if commit else line


def require_met(recipe: Recipe) -> None:
    """Raise `UnavailableError` unless the environment, as built so far, holds every recorded version."""
    if recipe.unmet(recipe.environment):
        raise unavailable(recipe, "What the job took from a file or an address is not looked for in an index.")


def unavailable(recipe: Recipe, reason: str) -> UnavailableError:
    lacking = [f"{name} {package}" for name, package in recipe.unmet(recipe.environment).items()]
    if lacking:
        problem = f"The job ran with versions that cannot all be installed here: {some_of(lacking, _MOST_NAMED)}."
    else:
        problem = "The requirements do not go with the versions that the job ran with."
    return UnavailableError(
        f"{problem}\n{reason}\n"
        "`serve` and `predict` take a package's file, address or other version with --with."
        f" With {SWITCH}=off, any versions that meet the requirements are taken, and results may differ."
    )
