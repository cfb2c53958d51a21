"""SageMaker's operations on models, endpoint configs and endpoints."""

import time

from trainshed.core import contract
from trainshed.core.locations import is_s3
from trainshed.operations import documents, images, list_pages, protection
from trainshed.operations.endpoint_runner import log_of
from trainshed.operations.endpoints import Endpoints, new_copy_id
from trainshed.operations.refusals import ApiError, Document, allow_only, invalid, unsupported

_STARTUP_S = 3600  # for a model to load; the longest that SageMaker allows
_WORDS = {
    "model": "model",
    "endpoint-config": "endpoint configuration",
    "endpoint": "endpoint",
}  # the SDK looks for these
_KEPT = ["Tags", "ExecutionRoleArn", "MetricsConfig"]
_PROTECTIVE = ["VpcConfig", "KmsKeyId", protection.ISOLATION]
_CONTAINER = ["Image", "ImageConfig", "ContainerHostname", "Mode", "ModelDataUrl", "ModelDataSource", "Environment"]


class Hosting:
    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints

    def create_model(self, request: Document) -> Document:
        allow_only(request, ["ModelName", "PrimaryContainer", "Containers", *_KEPT, *_PROTECTIVE])
        protection.check_model(request)
        images.with_environment(_container(request)["Image"], lambda *_: None)
        return _create("model", request)

    def describe_model(self, request: Document) -> Document:
        return _find("model", request["ModelName"])

    def list_models(self, request: Document) -> Document:
        return list_pages.page(request, documents.every("model"), "Model", "Models")

    def delete_model(self, request: Document) -> Document:
        return _delete("model", request["ModelName"])

    def create_endpoint_config(self, request: Document) -> Document:
        allow_only(request, ["EndpointConfigName", "ProductionVariants", "DataCaptureConfig", *_KEPT, *_PROTECTIVE])
        if "DataCaptureConfig" in request and request["DataCaptureConfig"].get("EnableCapture", True):
            raise unsupported("DataCaptureConfig")
        variant, *others = request["ProductionVariants"]
        if others or "ModelName" not in variant:
            raise unsupported("Anything but one of ProductionVariants, with a ModelName,")
        protection.check_endpoint_config(request, _find("model", variant["ModelName"]))
        return _create("endpoint-config", request)

    def describe_endpoint_config(self, request: Document) -> Document:
        return _find("endpoint-config", request["EndpointConfigName"])

    def list_endpoint_configs(self, request: Document) -> Document:
        return list_pages.page(request, documents.every("endpoint-config"), "EndpointConfig", "EndpointConfigs")

    def delete_endpoint_config(self, request: Document) -> Document:
        return _delete("endpoint-config", request["EndpointConfigName"])

    def create_endpoint(self, request: Document) -> Document:
        protection.check_rollout(request)
        with documents.changing:
            wanted = _deployment(request["EndpointConfigName"])
            answer = _create("endpoint", request | wanted | {"EndpointStatus": "Creating"})
            self._endpoints.create(request["EndpointName"], wanted)
        return answer

    def update_endpoint(self, request: Document) -> Document:
        protection.check_rollout(request)
        with documents.changing:
            endpoint, wanted = (
                _find("endpoint", name := request["EndpointName"]),
                _deployment(request["EndpointConfigName"]),
            )
            if (status := endpoint["EndpointStatus"]) != "InService":
                raise invalid(f'Cannot update the endpoint "{name}" while it is {status}.')
            changes = {"EndpointStatus": "Updating", "Update": wanted, "FailureReason": None}
            documents.write(documents.path_of("endpoint", name), endpoint | changes)
            self._endpoints.update(name, wanted)
        return endpoint

    def describe_endpoint(self, request: Document) -> Document:
        name = request["EndpointName"]
        if not (endpoint := documents.summary("endpoint", name)):
            raise _not_found("endpoint", name)
        return endpoint

    def list_endpoints(self, request: Document) -> Document:
        return list_pages.page(request, documents.every("endpoint"), "Endpoint", "Endpoints")

    def delete_endpoint(self, request: Document) -> Document:
        with documents.changing:
            _delete("endpoint", name := request["EndpointName"])
            self._endpoints.delete(name)
            log_of(name).unlink(missing_ok=True)
        return {}


def _container(model: Document) -> Document:
    """With its archive as ModelDataUrl."""
    containers = [*filter(None, [model.get("PrimaryContainer")]), *model.get("Containers", [])]
    if len(containers) != 1:
        raise unsupported("A model of other than one container")
    allow_only(container := containers[0], _CONTAINER, "PrimaryContainer.")
    if container.get("Mode") == "MultiModel":
        raise unsupported("PrimaryContainer.Mode MultiModel")
    source = container.get("ModelDataSource", {}).get("S3DataSource")
    if source and (source["S3DataType"], source["CompressionType"]) != ("S3Object", "Gzip"):
        raise unsupported("A ModelDataSource other than one model.tar.gz")
    if source and "ETag" in source:
        raise unsupported("ModelDataSource.S3DataSource.ETag", "The archive would not be checked against it.")
    archive = source["S3Uri"] if source else container.get("ModelDataUrl", "")
    if not (is_s3(archive) and "Image" in container):
        raise unsupported("A model without an Image, or without an s3:// ModelDataUrl,")
    return dict(container, ModelDataUrl=archive)


def _deployment(config_name: str) -> Document:
    """All that an endpoint needs, since its model and its config may be deleted while it runs."""
    config = _find("endpoint-config", config_name)
    (variant,) = config["ProductionVariants"]
    model = _find("model", variant["ModelName"])
    count = variant.get("InitialInstanceCount", 1)
    shown = {"VariantName": variant["VariantName"], "CurrentInstanceCount": count, "DesiredInstanceCount": count}
    return {
        "EndpointConfigName": config_name,
        "ProductionVariants": [shown | {"CurrentWeight": 1.0, "DesiredWeight": 1.0}],
        "Container": _container(model),
        protection.ISOLATION: protection.is_isolated(config, model),
        "CopyId": new_copy_id(),
        "StartupTimeoutInSeconds": variant.get("ContainerStartupHealthCheckTimeoutInSeconds", _STARTUP_S),
    }


def _create(kind: str, request: Document) -> Document:
    prefix, now = documents.PREFIXES[kind], time.time()
    name = request[f"{prefix}Name"]
    arn = {f"{prefix}Arn": contract.arn(kind, name.lower())}
    with documents.changing:
        if (path := documents.path_of(kind, name)).exists():
            raise invalid(f'Cannot create already existing {_WORDS[kind]} "{name}".')
        documents.write(path, request | arn | {"CreationTime": now, "LastModifiedTime": now})
    return arn


def _find(kind: str, name: str) -> Document:
    if not (found := documents.load(kind, name)):
        raise _not_found(kind, name)
    return found


def _delete(kind: str, name: str) -> Document:
    """The document is not read, so that a damaged one can be deleted."""
    with documents.changing:
        try:
            documents.path_of(kind, name).unlink()
        except FileNotFoundError:
            raise _not_found(kind, name) from None
    return {}


def _not_found(kind: str, name: str) -> ApiError:
    return invalid(f'Could not find {_WORDS[kind]} "{name}".')
