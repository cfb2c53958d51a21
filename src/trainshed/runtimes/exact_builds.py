"""The rules for building an environment with the versions that a job has recorded."""

import re
from collections.abc import Iterable, Mapping

from trainshed.core.errors import UnavailableError
from trainshed.core.provenance import Package
from trainshed.core.text import some_of
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import canonical
from trainshed.runtimes.versions import SWITCH

# "NAME @ " if any and the repository, then a branch or a tag if any, and the rest.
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
    """The line at its package's commit. Any other than a git address with a recorded commit stays as it is."""
    found = re.fullmatch(_GIT_LINE, line)
    if not found:
        return line
    commit = commits.get(canonical(_package_name(found)))
    return f"{found['repository']}@{commit}{found['rest']}" if commit else line


def _package_name(git_line: re.Match[str]) -> str:
    """The name that the line gives, before the address or as its egg. Failing that, the repository's."""
    if git_line["name"]:
        return git_line["name"]
    egg = re.search(r"[#&]egg=([\w.-]+)", git_line["rest"])
    if egg:
        return egg[1]
    return git_line["repository"].rpartition("/")[2].removesuffix(".git")


def require_met(recipe: Recipe) -> None:
    """Raise `UnavailableError` unless the environment, as built so far, holds every recorded version."""
    if recipe.unmet(recipe.environment):
        raise unavailable(recipe, "What the job took from a file or an address is not looked for in an index.")


def unavailable(recipe: Recipe, reason: str) -> UnavailableError:
    """The error for a build that cannot have the recorded versions, with the ways out."""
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
