"""What the rest of Trainshed asks of a kind of job."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from trainshed.core.outputs import OutputFolder
from trainshed.core.plan import Host, Tree
from trainshed.core.sagemaker import Kind
from trainshed.core.spec import JobSpec


class JobDefinition(Struct, frozen=True):
    """All that a contract may know of a job."""

    kind: Kind
    name: str
    spec: JobSpec
    request: Mapping[str, Any] | None  # to the SageMaker API, with the settings that only this kind has


class HostLayout(Struct, frozen=True):
    """What a script finds on one host."""

    tree: Tree
    arguments: list[str]  # follow the entry point
    variables: dict[str, str]  # overrule the job's `environment`


class Contract(Protocol):
    """SageMaker's rules for one kind of job. A module with these names is one."""

    IMAGE_ARGUMENTS: list[str]  # for an image's own entry point, unless the job has any

    def outputs(self, job: JobDefinition) -> list[OutputFolder]:
        """The folders in which the script leaves its results."""

    def layout(
        self, job: JobDefinition, host: Host, hosts: Sequence[Host], reserved: Mapping[str, object]
    ) -> HostLayout:
        """What the script finds on `host`. `reserved` holds the hyperparameters that the distribution adds."""
