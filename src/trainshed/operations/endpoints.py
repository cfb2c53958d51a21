"""The endpoints that are running. They end with the server, and go on from their documents when it starts again.

Beside SageMaker's own fields, an endpoint's document has:

    Container, CopyId   what it serves, and its copy of that (see `model_copies`)
    EnableNetworkIsolation
                        whether its model or its config asks for that
    HasServed           whether that has ever been in service
    Update              the deployment that is to take its place, while one is starting
"""

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.responses import Response

from trainshed.core.errors import explain
from trainshed.operations import documents, invocations, model_copies, protection
from trainshed.operations.endpoint_runner import Runner
from trainshed.operations.refusals import ApiError, Document

_DEPLOYMENT = (
    "EndpointConfigName",
    "ProductionVariants",
    "Container",
    "CopyId",
    "StartupTimeoutInSeconds",
    protection.ISOLATION,
)


def new_copy_id() -> str:
    return os.urandom(8).hex()


def _add_isolation(deployment: Document) -> None:
    """Complete a deployment that was stored without its isolation, from its config and model if those still exist."""
    if protection.ISOLATION not in deployment:
        config = documents.summary("endpoint-config", deployment["EndpointConfigName"])
        (variant,) = config.get("ProductionVariants", [{}])
        model = documents.summary("model", variant.get("ModelName", ""))
        deployment[protection.ISOLATION] = protection.is_isolated(config, model)


@dataclass
class _Endpoint:
    current: Runner
    update: Runner | None = None  # `current` goes on until this one is ready

    @property
    def runners(self) -> list[Runner]:
        return [self.current, self.update] if self.update else [self.current]

    @property
    def status(self) -> str:
        if self.update:
            return "Updating"
        if self.current.server:
            return "InService"
        return "Failed" if self.current.failure else "Creating"


class Endpoints:
    """Whoever calls `create`, `update` or `delete` holds `documents.changing`."""

    def __init__(self) -> None:
        self._endpoints: dict[str, _Endpoint] = {}
        with documents.changing:
            names = documents.names("endpoint")
            for deleted in set(model_copies.endpoints()) - set(names):
                model_copies.remove_others(deleted, [])
            for name in names:
                try:
                    self._bring_back(name, documents.load("endpoint", name))
                except documents.DamagedError as error:
                    print(error, file=sys.stderr, flush=True)

    def create(self, name: str, deployment: Document) -> None:
        self._endpoints[name.lower()] = _Endpoint(Runner(name.lower(), deployment, self._on_change))

    def update(self, name: str, deployment: Document) -> None:
        self._endpoints[name.lower()].update = Runner(name.lower(), deployment, self._on_change)

    def delete(self, name: str) -> None:
        if endpoint := self._endpoints.pop(name.lower(), None):
            for runner in endpoint.runners:
                runner.end()
        model_copies.remove_others(name.lower(), [])

    def close(self) -> None:
        with documents.changing:
            runners = [runner for endpoint in self._endpoints.values() for runner in endpoint.runners]
            for runner in runners:
                runner.end()
        for runner in runners:
            runner.thread.join()

    async def invoke(self, name: str, headers: Mapping[str, str], body: bytes) -> Response:
        invocations.check_headers(headers)
        endpoint = self._endpoints.get(name.lower())
        if not endpoint or endpoint.status == "Failed":
            raise ApiError("ValidationError", f"Endpoint {name} not found, or not in service.")
        runner = endpoint.current
        server = runner.server
        if not server:
            raise ApiError("ServiceUnavailable", f"Endpoint {name} is still starting.", 503)
        return await server.invoke(name, runner.deployment["ProductionVariants"][0]["VariantName"], headers, body)

    def _bring_back(self, name: str, document: Document) -> None:
        has_failed = document.get("EndpointStatus") == "Failed"
        has_served = bool(document.get("HasServed"))
        if not document or (has_failed and not has_served):
            return
        changes: Document = {"CopyId": document.get("CopyId") or new_copy_id()}
        if has_failed:
            changes["FailureReason"] = None
        deployment = {key: value for key, value in (document | changes).items() if key in _DEPLOYMENT}
        update = document.get("Update")
        if update:
            update.setdefault("CopyId", new_copy_id())
        elif document["EndpointStatus"] == "Updating":
            changes["FailureReason"] = "The update was cut off by a restart of the server. Ask for it again."
        for each in filter(None, (deployment, update)):
            _add_isolation(each)
        wanted_ids = [each["CopyId"] for each in (deployment, update) if each]
        model_copies.remove_others(name, wanted_ids, with_partial=True)
        endpoint = self._endpoints[name] = _Endpoint(Runner(name, deployment, self._on_change, has_served=has_served))
        if update:
            self.update(name, update)
        self._record(name, endpoint, changes)

    def _on_change(self, runner: Runner) -> None:
        endpoint = self._endpoints[runner.name]
        changes: Document = {}
        if runner is endpoint.update and runner.server:
            endpoint.current.end()
            endpoint.current, endpoint.update = runner, None
            changes["FailureReason"] = None
        elif runner.failure:
            changes["FailureReason"] = runner.failure
            if runner is endpoint.update:  # it is rolled back
                endpoint.update = None
        self._record(runner.name, endpoint, changes)

    def _record(self, name: str, endpoint: _Endpoint, changes: Document) -> None:
        """Write an endpoint's state into its document, and remove the copies that the document no longer names."""
        state = {
            "EndpointStatus": endpoint.status,
            "HasServed": endpoint.current.has_served,
            "Update": endpoint.update.deployment if endpoint.update else None,
            "LastModifiedTime": time.time(),
        }
        try:
            if document := documents.load("endpoint", name):
                document |= endpoint.current.deployment | state | changes
                documents.write(documents.path_of("endpoint", name), document)
        except (documents.DamagedError, OSError) as error:  # the endpoint itself can go on serving
            print(f"Cannot record that {name} is {endpoint.status}: {explain(error)}", file=sys.stderr, flush=True)
            return
        model_copies.remove_others(name, [runner.deployment["CopyId"] for runner in endpoint.runners])
