"""Turning a `Recipe` into a cached environment, once."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from trainshed.core.errors import TrainshedError
from trainshed.core.reporter import SILENT, Reporter
from trainshed.core.text import duration_text
from trainshed.runtimes import bytecode, exact_builds, ordinary_names
from trainshed.runtimes.installer import Installer
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import canonical
from trainshed.runtimes.virtual_env import VirtualEnv
from trainshed.storage.transfers.meter import Meter
from trainshed.system.durability import sync_tree
from trainshed.system.files import remove_tree
from trainshed.system.locks import locked

_SHOWN_LINES = 8  # of a failed import's traceback


def check(recipe: Recipe, reporter: Reporter = SILENT) -> None:
    """Raise an `InputError` unless the requirements resolve. Installs nothing, and leaves nothing."""
    with Meter("Resolving the requirements", 0, reporter), tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        environment = VirtualEnv(Path(scratch, "env"), recipe.interpreter)
        environment.create()
        with shown_as_installed(recipe.inherited_folders, environment) as present:
            Installer(recipe, environment).choose_build(present)


def build(recipe: Recipe, reporter: Reporter, *, with_bytecode: bool = True) -> None:
    """Build the environment unless it is there. Safe against a second builder, and after a killed one.

    One that is not for jobs can do without bytecode, since its Python may write that as it imports.
    """
    if not recipe.installs:
        reporter = SILENT  # an empty environment is made too quickly to speak of
    prefix = recipe.environment.prefix
    meter = Meter("Building the environment", 0, reporter)

    def on_wait() -> None:
        reporter.say("Waiting for the same environment, which another job or host is building")
        meter.step = "in another job or host"

    with meter, locked(prefix.with_name(f"{prefix.name}.lock"), on_wait) as lock:
        if recipe.ready_mark.exists():
            return
        remove_tree(prefix)
        try:
            _fill(recipe, reporter, meter, lock, with_bytecode)
            sync_tree(prefix)
        except BaseException:
            remove_tree(prefix)
            raise
        recipe.ready_mark.touch()


def _fill(recipe: Recipe, reporter: Reporter, meter: Meter, lock: int, with_bytecode: bool) -> None:
    """Make the environment, and install all that belongs in it. The programs that do so hold `lock` too."""
    began = time.monotonic()
    reporter.say(f"Building the environment, once: {recipe.title}")
    meter.step = "installing packages"
    environment = recipe.environment
    environment.create(recipe.inherited_folders)
    installer = Installer(recipe, environment, [lock])
    if recipe.installs:
        with shown_as_installed(recipe.inherited_folders, environment) as present:
            if recipe.exact:
                installer.install_exact(reporter)
            else:
                installer.install(installer.choose_build(present), reporter)
            if recipe.adds_keras2 and "tf-keras" not in recipe.exact:
                installer.install_keras2(reporter)
            if not recipe.framework:  # with one, it is supplied when it is imported
                installer.install_pkg_resources(reporter)
        exact_builds.require_met(recipe)
        if recipe.request.inherit:
            environment.adopt_commands(Path(recipe.interpreter.executable).parent)
    if not recipe.inherits_pip:
        installer.install_pip()
    installer.remove_files()
    if recipe.framework:
        ordinary_names.add_records(environment.site)
    environment.add_pip_commands()
    if with_bytecode:
        reporter.say("  Compiling bytecode")
        meter.step = "compiling bytecode"
        bytecode.provide(environment, [lock])
    if recipe.framework:
        reporter.say(f"Checking that {recipe.framework.preset.module} imports")
        meter.step = f"importing {recipe.framework.preset.module}"
        _check_import(environment, recipe.framework.preset.module)
    reporter.say(f"The environment is ready after {duration_text(time.monotonic() - began)}")


@contextmanager
def shown_as_installed(
    folders: list[str], environment: VirtualEnv, *, with_ordinary_names: bool = False
) -> Iterator[set[str]]:
    """Show uv the distributions in other folders, so that it keeps those that satisfy a requirement, as pip would.

    uv looks only at the environment's own folder. Each gets a record there that owns no files. Yields their names.
    `with_ordinary_names` also shows tensorflow-cpu as tensorflow, and the like.
    """
    records: dict[str, Path] = {}
    for distribution in metadata.distributions(path=folders):
        fields = distribution.metadata  # which parses the file each time
        name = canonical(fields.get_all("Name", [""])[0])
        version = fields.get_all("Version", [""])[0]
        needs = fields.get_all("Requires-Dist") or distribution.requires or []  # an egg has them in another file
        lines = [f"Requires-Dist: {need}" for need in needs]
        lines += [f"Provides-Extra: {extra}" for extra in fields.get_all("Provides-Extra") or []]
        for shown in (name, name.removesuffix("-cpu") if with_ordinary_names else name):
            if shown and version and shown not in records:
                records[shown] = environment.site / f"{shown.replace('-', '_')}-{version}.dist-info"
                _write_empty_record(records[shown], [f"Name: {shown}", f"Version: {version}", *lines], distribution)
    yield set(records)
    for record in records.values():
        files = record / "RECORD"
        if files.exists() and files.stat().st_size == 0:  # so uv has not put a real one in its place
            remove_tree(record)


def _write_empty_record(record: Path, lines: list[str], distribution: metadata.Distribution) -> None:
    """Write a .dist-info folder that has these lines of metadata, and none of the distribution's files."""
    record.mkdir()
    (record / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines, ""]), encoding="utf-8")
    (record / "RECORD").touch()
    entry_points = distribution.read_text("entry_points.txt")
    if entry_points:  # setuptools finds its commands there
        (record / "entry_points.txt").write_text(entry_points, encoding="utf-8")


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
        last_lines = "\n".join(result.stderr.strip().splitlines()[-_SHOWN_LINES:])
        raise TrainshedError(f"{module} does not import beside the job's requirements:\n{last_lines}")
