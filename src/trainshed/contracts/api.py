"""What the rest of Trainshed asks of a kind of job."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import Host, Tree
from trainshed.core.spec import JobSpec


class HostLayout(NamedTuple):
    """What a script finds on one host."""

    tree: Tree
    arguments: list[str]  # follow the entry point
    variables: dict[str, str]  # overrule the job's `environment`


class Contract(Protocol):
    """SageMaker's rules for one kind of job. A module with these two functions is one."""

    def outputs(self, spec: JobSpec) -> list[OutputFolder]:
        """The folders in which the script leaves its results."""

    def layout(
        self, name: str, spec: JobSpec, host: Host, hosts: Sequence[Host], reserved: Mapping[str, object]
    ) -> HostLayout:
        """What the script finds on `host`. `reserved` holds the hyperparameters that the distribution adds."""
