"""Tags, which are kept in their resource's document."""

from pathlib import Path

from trainshed.operations import documents
from trainshed.operations.refusals import Document, invalid, unsupported
from trainshed.operations.training import job_named
from trainshed.operations.tuners import tuning_named

_MOST = 50


class Tags:
    def list_tags(self, request: Document) -> Document:
        return {"Tags": documents.read(_document_of(request)).get("Tags", [])}

    def add_tags(self, request: Document) -> Document:
        _change(request, [tag["Key"] for tag in request["Tags"]], request["Tags"])
        return {"Tags": request["Tags"]}

    def delete_tags(self, request: Document) -> Document:
        _change(request, request["TagKeys"], [])
        return {}


def _change(request: Document, removed: list[str], added: list[Document]) -> None:
    with documents.changing:
        document = documents.read(path := _document_of(request))
        if len(tags := [tag for tag in document.get("Tags", []) if tag["Key"] not in removed] + added) > _MOST:
            raise invalid(f"A resource can have up to {_MOST} tags.")
        documents.write(path, document | {"Tags": tags})


def _document_of(request: Document) -> Path:
    kind, _, name = request["ResourceArn"].rpartition(":")[2].partition("/")
    if kind == "training-job":
        return job_named(name).paths.request
    if kind == "hyper-parameter-tuning-job":
        return tuning_named(name).request
    if kind not in documents.PREFIXES:
        raise unsupported(f"A resource of the kind {kind}")
    if not (documents.NAME.fullmatch(name) and documents.path_of(kind, name).exists()):
        raise invalid(f'Could not find {kind} "{name}".')
    return documents.path_of(kind, name)
