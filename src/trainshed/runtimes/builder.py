"""Turning a `Recipe` into a cached environment, once."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from trainshed.core.errors import TrainshedError, UnavailableError
from trainshed.core.text import duration_text
from trainshed.runtimes import bytecode, exact_builds, git_credentials, pip_settings, uv
from trainshed.runtimes.interpreters import version_text
from trainshed.runtimes.presets import Build, may_use_torchs_index
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import canonical, name_of
from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.system.files import remove_tree
from trainshed.system.locks import locked

Say = Callable[[str], None]

_PROGRESS_WORDS = ("Downloading", "Building", "Prepared", "Installed")
# PyTorch's own index is only the first of several places to look, so it gets little patience.
_IMPATIENT = {"UV_HTTP_RETRIES": "0", "UV_HTTP_CONNECT_TIMEOUT": "5"}


def check(recipe: Recipe) -> None:
    """Raise an `InputError` unless the requirements resolve. Installs nothing, and leaves nothing."""
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        environment = VirtualEnv(Path(scratch, "env"), recipe.interpreter)
        environment.create()
        with _inherited_as_installed(recipe, environment) as present:
            _Installer(recipe, environment).choose_build(present)


def build(recipe: Recipe, say: Say) -> None:
    """Build the environment unless it is there. Safe against a second builder, and after a killed one."""
    prefix = recipe.environment.prefix
    waiting = "Waiting for the same environment, which another job or host is building"
    with locked(prefix.with_name(f"{prefix.name}.lock"), lambda: say(waiting) if recipe.installs else None) as lock:
        if recipe.ready_mark.exists():
            return
        remove_tree(prefix)
        try:
            _fill(recipe, say if recipe.installs else lambda _: None, lock)
        except BaseException:
            remove_tree(prefix)
            raise
        recipe.ready_mark.touch()


def _fill(recipe: Recipe, say: Say, lock: int) -> None:
    began = time.monotonic()
    say(f"Building the environment, once: {recipe.title}")
    environment = recipe.environment
    environment.create(recipe.inherited_folders)
    installer = _Installer(recipe, environment, [lock])
    if recipe.installs:
        with _inherited_as_installed(recipe, environment) as present:
            if recipe.exact:
                installer.install_exact(say)
            else:
                installer.install(installer.choose_build(present), say)
            if recipe.adds_keras2 and "tf-keras" not in recipe.exact:
                installer.install_keras2(say)
        exact_builds.require_met(recipe)
        if recipe.request.inherit:
            environment.adopt_commands(Path(recipe.interpreter.executable).parent)
    if not recipe.inherits_pip:
        installer.install_pip()
    for kind in ("requirements", "constraints"):
        (environment.prefix / f"{kind}.txt").unlink(missing_ok=True)  # an address in it may hold a token
    environment.add_pip_commands()
    say("  Compiling bytecode")
    bytecode.provide(environment, [lock])
    if recipe.framework:
        say(f"Checking that {recipe.framework.preset.module} imports")
        _check_import(environment, recipe.framework.preset.module)
    say(f"The environment is ready after {duration_text(time.monotonic() - began)}")


class _Installer:
    def __init__(self, recipe: Recipe, environment: VirtualEnv, keep: Sequence[int] = ()) -> None:
        self._recipe = recipe
        self._environment = environment
        self._keep = keep

    def choose_build(self, present: set[str]) -> Build:
        recipe, framework = self._recipe, self._recipe.framework
        builds = iter([Build([])])
        if framework:
            builds = framework.builds(gpu=recipe.request.gpu, present=present, requested=recipe.requirements.names)
        for candidate in builds:
            try:
                patience = _IMPATIENT if candidate.uv_args else None
                lines = self._uv(["--dry-run", *self._arguments(candidate)], env=patience)
            except uv.UvError as error:
                complaint = error
                continue
            if candidate.rival not in {name_of(line[3:]) for line in lines if line.startswith(" + ")}:
                return candidate
        python = version_text(recipe.interpreter.version[:2])
        reason = re.sub(r" in `?\S*/requirements\.txt`?( at position \d+)?", "", str(complaint))  # ours, not the user's
        raise UnavailableError(f"The job's requirements cannot be installed on Python {python}: {reason}")

    def install(self, chosen: Build, say: Say) -> None:
        if chosen.notice:
            say(chosen.notice)
        self._install_requirements(self._arguments(chosen), say)

    def install_exact(self, say: Say) -> None:
        """Install the recorded versions as they are, and then what the requirements add, which may change none."""
        recipe = self._recipe
        unmet = recipe.unmet(self._environment)
        pins = [f"{name}=={package.version}" for name, package in unmet.items() if not package.origin]
        lines = exact_builds.at_recorded_commits(recipe.requirements.lines, recipe.exact)
        options = [line for line in lines if line.startswith("-")]
        constraints = [f"{name}=={package.version}" for name, package in recipe.exact.items()]
        try:
            if pins:
                self._install_pins(self._as_files(requirements=[*options, *pins]), "+cpu" in "".join(pins), say)
            if lines:
                self._install_requirements(self._as_files(requirements=lines, constraints=constraints), say)
        except uv.UvError as error:
            raise exact_builds.unavailable(recipe, str(error)) from None

    def _install_pins(self, arguments: list[str], has_cpu_torch: bool, say: Say) -> None:
        try:
            self._uv(["--no-deps", *arguments], on_line=partial(_report, say))
        except uv.UvError:
            if not (has_cpu_torch and may_use_torchs_index()):
                raise
            self._uv(["--no-deps", "--torch-backend=cpu", *arguments], on_line=partial(_report, say))

    def _install_requirements(self, arguments: list[str], say: Say) -> None:
        report = partial(_report, say)
        self._uv(arguments, on_line=report)
        if files := self._recipe.requirements.project_files:
            # Only so that a warm job needs no network. If this fails, the job's own pip will say why.
            with suppress(uv.UvError):
                self._uv([*arguments, "--no-build-isolation", *(f"--requirements={f}" for f in files)], on_line=report)

    def install_keras2(self, say: Say) -> None:
        """From 2.16 on, Keras 2 is a package apart, which must have TensorFlow's minor version."""
        found = metadata.distributions(path=[str(self._environment.site)])
        versions = [d.version for d in found if canonical(d.name) in ("tensorflow", "tensorflow-cpu")]
        if not versions:
            raise TrainshedError("compat needs TensorFlow, which the job does not have. Add --framework tensorflow.")
        major, minor = map(int, versions[0].split(".")[:2])
        if (major, minor) >= (2, 16):
            say("  Adding Keras 2")
            self._uv(["--no-deps", f"tf-keras=={major}.{minor}.*"])  # it would bring a second TensorFlow

    def install_pip(self) -> None:
        if (self._environment.site / "pip").exists():
            return
        if wheel := self._recipe.interpreter.pip_wheel:
            with suppress(uv.UvError):  # the user's constraints may rule this version out
                self._uv(["--offline", wheel])
                return
        self._uv(["pip"])

    def _arguments(self, candidate: Build) -> list[str]:
        recipe = self._recipe
        lines = [*candidate.requirements, *(recipe.framework.basics if recipe.framework else [])]
        files = self._as_files(requirements=lines + recipe.requirements.lines, constraints=candidate.constraints)
        return [*candidate.uv_args, *files]

    def _as_files(self, **files: list[str]) -> list[str]:
        """Write the lines for each of uv's options to a file, and return the arguments that name those."""
        prefix, arguments = self._environment.prefix, []
        for kind, content in files.items():
            if content:
                text = git_credentials.without_credentials("\n".join(content))
                (prefix / f"{kind}.txt").write_text(text + "\n", encoding="utf-8")
                arguments.append(f"--{kind}={(prefix / f'{kind}.txt').as_uri()}")
        return arguments

    def _uv(self, arguments: list[str], env: dict[str, str] | None = None, on_line: Say = lambda _: None) -> list[str]:
        # Copies, since an edit to a hard-linked file would poison uv's cache.
        command = ["pip", "install", f"--python={self._environment.python}", "--link-mode=copy"]
        settings = pip_settings.read().updated(self._recipe.requirements.settings)
        command += [*settings.uv_install_args(), *arguments]
        variables, lines = settings.uv_defaults() | (env or {}), self._recipe.requirements.lines
        return uv.run(command, env=variables, on_line=on_line, keep=self._keep, requirements=lines)


def _report(say: Say, line: str) -> None:
    if line.strip().startswith(_PROGRESS_WORDS):
        say(f"  {line.strip()}")


@contextmanager
def _inherited_as_installed(recipe: Recipe, environment: VirtualEnv) -> Iterator[set[str]]:
    """Show uv the inherited distributions, so that it keeps those that satisfy a requirement, as pip would.

    uv looks only at the environment's own folder. Each gets a record there that owns no files.
    """
    records: dict[str, Path] = {}
    for distribution in metadata.distributions(path=recipe.inherited_folders):
        name, version = (distribution.metadata.get_all(field, [""])[0] for field in ("Name", "Version"))
        name = canonical(name)
        if name and version and name not in records:
            record = records[name] = environment.site / f"{name.replace('-', '_')}-{version}.dist-info"
            record.mkdir()
            fields = [f"Name: {name}", f"Version: {version}"]
            fields += [f"Requires-Dist: {need}" for need in distribution.requires or []]
            fields += [f"Provides-Extra: {extra}" for extra in distribution.metadata.get_all("Provides-Extra") or []]
            (record / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *fields, ""]), encoding="utf-8")
            (record / "RECORD").touch()
            if entry_points := distribution.read_text("entry_points.txt"):  # setuptools finds its commands there
                (record / "entry_points.txt").write_text(entry_points, encoding="utf-8")
    yield set(records)
    for record in records.values():
        if (record / "RECORD").exists() and not (record / "RECORD").stat().st_size:
            remove_tree(record)


def _check_import(environment: VirtualEnv, module: str) -> None:
    result = subprocess.run(
        [environment.python, "-I", "-c", f"import {module}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        check=False,
    )
    if result.returncode:
        last_lines = "\n".join(result.stderr.strip().splitlines()[-8:])
        raise TrainshedError(f"{module} does not import beside the job's requirements:\n{last_lines}")
