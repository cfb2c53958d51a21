"""Bodies as a pipeline's inputs, and its outputs as bodies. Pillow is imported only for an image."""

from __future__ import annotations

import base64
import csv
import datetime
import io
import json
from typing import Any, Sequence

from trainshed_job.serving import formats
from trainshed_job.serving.formats import CSV, JSON_LINES, NPY
from trainshed_job.serving.messages import JSON, RefusalError

INPUTS = "inputs"
IMAGE_FORMATS = {  # Pillow's names
    "image/png": "PNG",
    "image/x-image": "PNG",
    "image/jpeg": "JPEG",
    "image/tiff": "TIFF",
    "image/bmp": "BMP",
    "image/gif": "GIF",
    "image/webp": "WEBP",
}


def decode(content: bytes, content_type: str) -> Any:
    """A body as the default `predict_fn` takes it: usually a dict with the key "inputs"."""
    kind = formats.media_type(content_type)
    if kind == JSON:
        return formats.parse_json(formats.text_of(content, content_type))
    if kind == CSV:
        header, *rows = formats.csv_rows(formats.text_of(content, content_type)) or [[]]
        return from_table(header, rows)
    if kind == NPY:
        return formats.npy(content)
    if kind.startswith("image/"):
        return {INPUTS: _image(content)}
    if kind.startswith("audio/"):
        return {INPUTS: content}
    raise RefusalError(f'The content type "{content_type}" is not JSON, CSV, NPY, an image or audio.')


def from_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, Any]:
    """A table as inputs: its column "inputs", or else its rows by their columns, such as a question and a context."""
    if not {INPUTS, "question", "context"} & set(header):
        raise RefusalError('CSV needs a header, with the column "inputs", or "question" and "context".')
    if not rows:
        raise RefusalError("The body holds no rows.")
    records = [dict(zip(header, row)) for row in rows]
    return {INPUTS: [record[INPUTS] for record in records] if INPUTS in header else records}


def encode(prediction: Any, kind: str, *, with_header: bool = True) -> str | bytes:
    """A pipeline's output as a body of this type."""
    if kind == JSON:
        return to_json(prediction)
    if kind == JSON_LINES:
        return "".join(f"{to_json(row)}\n" for row in _as_rows(prediction))
    if kind == CSV:
        return _to_csv(_as_rows(prediction), with_header=with_header)
    if kind == NPY:
        return formats.encode(prediction, NPY).body
    if kind in IMAGE_FORMATS and _is_image(prediction):
        return _image_bytes(prediction, IMAGE_FORMATS[kind])
    raise RefusalError(f'This prediction cannot be sent as "{kind}". Accept {JSON}.')


def to_json(value: Any) -> str:
    """Compact JSON, in which an image is a PNG in Base64."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_plain)


def _plain(value: Any) -> Any:
    """A value that JSON has no form for, as one that it has."""
    if _is_image(value):
        return base64.b64encode(_image_bytes(value, "PNG")).decode()
    if isinstance(value, datetime.datetime):
        return str(value)
    return formats.to_lists(value)


def _as_rows(prediction: Any) -> list[Any]:
    return prediction if isinstance(prediction, list) else [prediction]


def _to_csv(rows: list[Any], *, with_header: bool) -> str:
    """A line for each row. An object's keys are the columns, and a row that is no object is one cell of JSON."""
    records = [row if isinstance(row, dict) else {"output": to_json(row)} for row in rows]
    columns = list(dict.fromkeys(name for record in records for name in record))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    if with_header:
        writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def _image(content: bytes) -> Any:
    from PIL import Image

    try:
        return Image.open(io.BytesIO(content)).convert("RGB")
    except OSError:
        raise RefusalError("The body is not a whole image, in a format that Pillow reads.") from None


def _is_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _image_bytes(image: Any, image_format: str) -> bytes:
    data = io.BytesIO()
    image.save(data, format=image_format)
    return data.getvalue()
