"""Where a model's files are, as a container of CreateModel says."""

from enum import Enum, auto
from typing import NamedTuple, Self

from trainshed.core.locations import is_s3
from trainshed.operations.refusals import Document, invalid, unsupported

_WITHOUT_FILES = ("HF_MODEL_ID", "SAGEMAKER_PROGRAM")  # with either variable, a model may need no files


class Form(Enum):
    """How a model's files lie in S3."""

    ARCHIVE = auto()
    PREFIX = auto()  # each object below it is a file
    FILE = auto()  # one object, which keeps its name
    NONE = auto()


class ModelData(NamedTuple):
    """The place of a model's files."""

    form: Form
    uri: str

    @classmethod
    def of(cls, container: Document) -> Self:
        source = container.get("ModelDataSource", {}).get("S3DataSource")
        if not source:
            uri = container.get("ModelDataUrl", "")
            return cls(Form.ARCHIVE if uri else Form.NONE, uri)
        if source["CompressionType"] == "Gzip":
            return cls(Form.ARCHIVE, source["S3Uri"])
        if source["S3DataType"] == "S3Object":
            return cls(Form.FILE, source["S3Uri"])
        return cls(Form.PREFIX, source["S3Uri"].rstrip("/") + "/")


def check(container: Document, *, has_own_image: bool = False) -> None:
    """Refuse a container whose files cannot be fetched as it says. An image of the user's may hold its model."""
    source = container.get("ModelDataSource", {}).get("S3DataSource", {})
    if source and container.get("ModelDataUrl"):
        raise invalid("A container takes ModelDataUrl or ModelDataSource, and not both.")
    if source and (source["S3DataType"], source["CompressionType"]) == ("S3Prefix", "Gzip"):
        raise invalid("A ModelDataSource whose S3DataType is S3Prefix must have the CompressionType None.")
    for field in ("ETag", "ManifestS3Uri", "ManifestEtag"):
        if field in source:
            raise unsupported(f"ModelDataSource.S3DataSource.{field}", "The model would not be checked against it.")
    data = ModelData.of(container)
    if data.form is Form.NONE:
        variables = container.get("Environment", {})
        if not has_own_image and not any(variables.get(name) for name in _WITHOUT_FILES):
            raise invalid(
                f"A model needs ModelDataUrl or ModelDataSource, or else {' or '.join(_WITHOUT_FILES)} in Environment."
            )
    elif not is_s3(data.uri):
        raise unsupported("A model whose files are not at an s3:// URI")
