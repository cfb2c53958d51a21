"""Installing a recipe's packages with uv."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from trainshed.core.errors import TrainshedError, UnavailableError
from trainshed.core.reporter import Reporter
from trainshed.runtimes import exact_builds, git_credentials, gpu_choice, pip_settings, undeclared_limits, uv, versions
from trainshed.runtimes.image_packages import modules_of, requirement_for
from trainshed.runtimes.interpreters import version_text
from trainshed.runtimes.presets import BUILT_FOR_TORCH, Build, may_use_torchs_index, torch_variant
from trainshed.runtimes.recipe import Recipe
from trainshed.runtimes.requirements import canonical, name_of
from trainshed.runtimes.virtual_env import VirtualEnv

_PROGRESS_WORDS = ("Downloading", "Building", "Prepared", "Installed")
_ADDED = " + "  # begins the line by which uv lists a package that it installs
_OUR_FILE = r" in `?\S*/requirements\.txt`?( at position \d+)?"  # in uv's errors; the user has never seen it
# PyTorch's own index is only the first of several places to look, so it gets little patience.
IMPATIENT = {"UV_HTTP_RETRIES": "0", "UV_HTTP_CONNECT_TIMEOUT": "5"}
_SLOW_TO_COMPILE = (
    "llvmlite",
    "numba",
    "opencv-python-headless",
    "tokenizers",
    "grpcio",
    "h5py",
    "matplotlib",
    "numpy",
    "pandas",
    "pillow",
    "pyarrow",
    "scikit-learn",
    "scipy",
)


class Installer:
    """Runs `uv pip install` on one environment. uv inherits the descriptors in `keep`."""

    def __init__(self, recipe: Recipe, environment: VirtualEnv, keep: Sequence[int] = ()) -> None:
        self._recipe = recipe
        self._environment = environment
        self._keep = keep

    def choose_build(self, present: set[str]) -> Build:
        """The first of the framework's builds that suits the requirements and the GPUs. Installs nothing."""
        recipe = self._recipe
        builds: Iterable[Build] = [Build([])]
        if recipe.framework:
            requested = recipe.requirements.names
            builds = recipe.framework.builds(gpu=recipe.request.gpu, present=present, requested=requested)
        for candidate in builds:
            try:
                added = self._resolve(candidate)
            except uv.UvError as error:
                last_error = error
                continue
            if candidate.rival in added:
                continue
            if not recipe.driver:
                return candidate
            needed = recipe.framework.preset.gpu_distribution if recipe.framework else None
            return gpu_choice.suited(candidate, added, self._resolve, recipe.driver, needed)
        python = version_text(recipe.interpreter.version[:2])
        reason = re.sub(_OUR_FILE, "", str(last_error))
        raise UnavailableError(f"The job's requirements cannot be installed on Python {python}: {reason}")

    def install(self, chosen: Build, reporter: Reporter) -> None:
        """Install a build of the framework together with the requirements."""
        if chosen.notice:
            reporter.say(chosen.notice)
        if self._recipe.date:
            self._install_as_of_its_time(chosen, reporter)
        self._install_requirements(self._arguments(chosen), reporter)
        self._keep_to_undeclared_limits(chosen, reporter)

    def install_exact(self, reporter: Reporter) -> None:
        """Install the recorded versions as they are, and then what the requirements add, which may change none."""
        recipe = self._recipe
        unmet = recipe.unmet(self._environment)
        pins = [f"{name}=={package.version}" for name, package in unmet.items() if not package.origin]
        lines = exact_builds.at_recorded_commits(recipe.requirements.lines, recipe.exact)
        options = [line for line in lines if line.startswith("-")]
        constraints = [f"{name}=={package.version}" for name, package in recipe.exact.items()]
        try:
            if pins:
                self._install_pins(pins, options, reporter)
            if lines:
                self._install_requirements(self._as_files(lines, constraints), reporter)
        except uv.UvError as error:
            raise exact_builds.unavailable(recipe, str(error)) from None

    def install_keras2(self, reporter: Reporter) -> None:
        """Add Keras 2, which from TensorFlow 2.16 on is a package apart, and must have TensorFlow's minor version."""
        found = metadata.distributions(path=[str(self._environment.site)])
        builds = [Version(each.version) for each in found if canonical(each.name) in ("tensorflow", "tensorflow-cpu")]
        if not builds:
            raise TrainshedError("compat needs TensorFlow, which the job does not have. Add --framework tensorflow.")
        tensorflow = builds[0]
        if tensorflow.release >= (2, 16):
            reporter.say("  Adding Keras 2")
            # Its dependencies would bring a second TensorFlow.
            self._uv(["--no-deps", f"tf-keras=={tensorflow.major}.{tensorflow.minor}.*"])

    def install_pkg_resources(self, reporter: Reporter) -> None:
        """Add a setuptools that still has `pkg_resources`, if the requirements need that and do not choose one."""
        recipe, site = self._recipe, self._environment.site
        is_present = any(Path(folder, "pkg_resources").is_dir() for folder in [str(site), *recipe.inherited_folders])
        is_chosen = "setuptools" in recipe.requirements.names
        if is_present or is_chosen or not undeclared_limits.count_on_pkg_resources(site):
            return
        try:
            self._uv([requirement_for("pkg_resources")])
        except uv.UvError as error:
            reporter.warn(f"One of the packages imports pkg_resources, which cannot be added: {error.cause}")

    def install_pip(self) -> None:
        """Add pip unless it is there: the interpreter's own copy if possible, which needs no network."""
        if (self._environment.site / "pip").exists():
            return
        wheel = self._recipe.interpreter.pip_wheel
        if wheel:
            with suppress(uv.UvError):  # the user's constraints may rule this version out
                self._uv(["--offline", wheel])
                return
        self._uv(["pip"])

    def remove_files(self) -> None:
        """Remove the files that were written for uv, since an address in them may hold a token."""
        for kind in ("requirements", "constraints"):
            (self._environment.prefix / f"{kind}.txt").unlink(missing_ok=True)

    def _resolve(self, build: Build) -> dict[str, str]:
        """The versions that a build would install with the requirements. One from a file or an address has none."""
        lines = self._uv(["--dry-run", *self._arguments(build)], env=IMPATIENT if build.uv_args else None)
        added = [line.removeprefix(_ADDED) for line in lines if line.startswith(_ADDED)]
        return {name_of(line): "" if " " in line else line.partition("==")[2] for line in added}

    def _install_as_of_its_time(self, build: Build, reporter: Reporter) -> None:
        """Install an old framework with the packages of its time. The requirements then go on top, as on an image."""
        framework, date = self._recipe.framework, self._recipe.date
        assert framework
        assert date
        # Requirements that the image would meet, and the job's own version of a companion such as torch, come now too.
        in_image = set(map(requirement_for, modules_of(framework.name)))
        early = [
            line
            for line in self._recipe.requirements.lines
            if line.startswith("-") or line.lower() in in_image or name_of(line) in framework.era.versions
        ]
        name = framework.preset.distribution  # its last patch may be later than the date
        files = self._as_files([*build.requirements, *framework.basics, *early], build.constraints)
        arguments = [*build.uv_args, *as_of(date, [name, f"{name}-cpu"]), *files]
        try:
            self._uv(arguments, on_line=partial(_report_progress, reporter))
        except uv.UvError as error:  # the index may give no dates, or the machine's kind had no wheels then
            reporter.warn(f"The packages of {date} cannot be had, so newer ones are taken: {error.cause}")

    def _keep_to_undeclared_limits(self, build: Build, reporter: Reporter) -> None:
        """Replace the packages that would not import beside the others, unless the requirements insist on them."""
        limits = undeclared_limits.broken_by(versions.installed([self._environment.site]))
        if not limits:
            return
        limited = replace(build, constraints=[*build.constraints, *limits])
        try:
            self._uv(self._arguments(limited))
        except uv.UvError:
            reporter.warn(f"The other packages need {', '.join(limits)}, which cannot be had with the requirements")

    def _install_pins(self, pins: list[str], options: list[str], reporter: Reporter) -> None:
        """Install just these versions. A build of PyTorch such as +cpu may be found only in its own index."""
        arguments = self._as_files([*options, *pins], [])
        report = partial(_report_progress, reporter)
        try:
            self._uv(["--no-deps", *arguments], on_line=report)
        except uv.UvError:
            variant = torch_variant(pins)
            if not (variant and may_use_torchs_index()):
                raise
            self._uv(["--no-deps", f"--torch-backend={variant}", *arguments], on_line=report)

    def _install_requirements(self, arguments: list[str], reporter: Reporter) -> None:
        """Install what the arguments name, and the dependencies of the user's own packages."""
        report = partial(_report_progress, reporter)
        self._uv(arguments, on_line=report)
        project_files = [f"--requirements={file}" for file in self._recipe.requirements.project_files]
        if project_files:
            # Only so that a usual job needs no network. If this fails, the job's own pip will say why.
            with suppress(uv.UvError):
                self._uv([*arguments, "--no-build-isolation", *project_files], on_line=report)

    def _arguments(self, build: Build) -> list[str]:
        """uv's arguments for one build of the framework, with the job's requirements."""
        recipe = self._recipe
        basics = recipe.framework.basics if recipe.framework else []
        lines = [*build.requirements, *build.libraries, *basics, *recipe.requirements.lines]
        return [*build.uv_args, *self._as_files(lines, build.constraints)]

    def _as_files(self, requirements: list[str], constraints: list[str]) -> list[str]:
        """Write the lines to files, and return the arguments that name those."""
        arguments = []
        for kind, lines in (("requirements", requirements), ("constraints", constraints)):
            if lines:
                file = self._environment.prefix / f"{kind}.txt"
                file.write_text(git_credentials.without_credentials("\n".join(lines)) + "\n", encoding="utf-8")
                arguments.append(f"--{kind}={file.as_uri()}")
        return arguments

    def _uv(
        self, arguments: list[str], env: dict[str, str] | None = None, on_line: Callable[[str], None] = lambda _: None
    ) -> list[str]:
        """Run `uv pip install` with the user's pip settings, and return the lines that it printed."""
        requirements = self._recipe.requirements
        settings = pip_settings.read().updated(requirements.settings)
        # Copies, since an edit to a hard-linked file would poison uv's cache.
        command = ["pip", "install", f"--python={self._environment.python}", "--link-mode=copy"]
        command += [*settings.uv_install_args(), *arguments]
        variables = settings.uv_defaults() | (env or {})
        return uv.run(command, env=variables, on_line=on_line, keep=self._keep, requirements=requirements.lines)


def as_of(date: str, but_for: Iterable[str]) -> list[str]:
    """uv's arguments for the packages as they were on a day, but for the named ones."""
    undated = {*but_for, "torch", *BUILT_FOR_TORCH}  # PyTorch's own index gives no dates
    return [
        f"--exclude-newer={date}T00:00:00Z",
        *(f"--exclude-newer-package={name}=false" for name in sorted(undated)),
        f"--only-binary={','.join(_SLOW_TO_COMPILE)}",
    ]


def _report_progress(reporter: Reporter, line: str) -> None:
    if line.strip().startswith(_PROGRESS_WORDS):
        reporter.say(f"  {line.strip()}")
