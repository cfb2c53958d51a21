"""What agents and models' workers ask of any runtime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

from msgspec import Struct

from trainshed.core.plan import EnvironmentRequest, SandboxFeatures
from trainshed.core.provenance import Versions
from trainshed.core.reporter import Reporter


class Workspace(Struct, frozen=True):
    """Where, and for whom, a runtime is prepared."""

    code: Path  # where the paths in the requirements start
    scratch: Path  # a folder that the runtime may make, and that goes with the job or the model
    owner: str  # the same for all that may share one copy of an environment, as a job's hosts do
    sandbox: SandboxFeatures
    is_inside: bool  # whether the caller is in the sandbox. If not, each process that gets there calls `enter`


class RunningProcess(Protocol):
    """A process that a runtime has started. It leads a session, so `pid` is also its process group."""

    returncode: int | None  # None until `Runtime.reap` or `wait` has seen its end. Below 0, the signal that ended it

    @property
    def pid(self) -> int:
        """Its id, as the process that asked for it sees it."""

    def wait(self) -> int:
        """Wait for its end, and return its `returncode`."""

    def kill(self) -> None:
        """Kill it, unless it has ended."""


class Runtime(Protocol):
    """The software that one host or one model runs in, ready for use.

    It is a msgspec struct, since a model's runtime is prepared once and then sent to each worker's launcher.
    """

    @classmethod
    def prepare(cls, request: EnvironmentRequest, workspace: Workspace, reporter: Reporter) -> Self:
        """Find or build what is requested, in a form that the processes may change without harm to anyone else."""

    @property
    def cached_folder(self) -> str:
        """Its place in the cache, from which `gc` does not remove it while the preparing process lives."""

    @property
    def projects(self) -> Sequence[str]:
        """The user's own packages among the requirements. They change too often to be cached."""

    def versions(self) -> Versions:
        """The Python and the packages that it holds."""

    def inherited_variables(self) -> dict[str, str]:
        """The variables that its processes start from, before the caller adds any."""

    def variables(self, given: Mapping[str, str], import_path: Sequence[str | Path]) -> dict[str, str]:
        """`given`, with what the runtime itself needs, and with `import_path` at the front of Python's."""

    def needed_paths(self) -> Iterator[str]:
        """Texts with the machine's paths that it depends on, which the sandbox must leave visible."""

    def install_projects(
        self, variables: Mapping[str, str], code: str, reporter: Reporter, on_output: Callable[[str], None]
    ) -> None:
        """Install its `projects` from the folder `code`, to which building them writes."""

    def enter(self) -> Self:
        """The runtime for a process that has just entered a sandbox, outside of which it was prepared."""

    def start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        output: int,
        keep: Sequence[int],
        *,
        is_terminal: bool = False,
        first_step: Callable[[], None] | None = None,
    ) -> RunningProcess:
        """Start a process in the caller's working folder, which does not outlive the caller. Raises OSError.

        `python` in `argv` means the runtime's interpreter. The process writes both its streams to the descriptor
        `output`, and inherits those in `keep`. With `is_terminal`, `output` is also its input and its controlling
        terminal. The new process calls `first_step` before all else.
        """

    def reap(self, started: Sequence[RunningProcess]) -> Iterator[RunningProcess]:
        """Those of the started processes that have ended since the last call, in that order. Does not wait."""
