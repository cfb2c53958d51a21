"""The call of a SavedModel that a request to /invocations asks for, when there are no handlers."""

from __future__ import annotations

from typing import Any

from trainshed_job.serving import formats, json_tables, saved_models, signatures
from trainshed_job.serving.bodies import INSTANCES, Body
from trainshed_job.serving.messages import JSON, RefusalError
from trainshed_job.serving.saved_models import Version
from trainshed_job.serving.signatures import Call, Signature
from trainshed_job.serving.tables import Table


def default_call(body: Body, version: Version) -> Call:
    """The call for TensorFlow Serving's JSON, for plain rows, or else for a table with named columns."""
    if body.kind == JSON:
        value = saved_models.parse(body.content, body.content_type)
    elif body.kind == formats.JSON_LINES:
        text = formats.text_of(body.content, body.content_type)
        value = formats.json_lines(text, object_pairs_hook=signatures.from_base64)
    else:
        return version.call({INSTANCES: _plain_rows(body, version.signature())})

    if isinstance(value, dict) and value.keys() & {INSTANCES, "inputs", "examples"}:
        request = value
        value = request.get(INSTANCES) if request.keys() <= {INSTANCES, "signature_name"} else None
    else:
        are_rows = body.kind != JSON or (isinstance(value, list) and value and isinstance(value[0], (list, dict)))
        request = {INSTANCES: value if are_rows else [value]}
    try:
        return version.call(request)  # what TensorFlow Serving takes keeps its meaning
    except RefusalError:
        signature = version.signature(request.get("signature_name"))
        names = list(signature.inputs) if len(signature.inputs) > 1 else []  # a lone input takes any columns
        table = json_tables.table_of(value, names) if value and signature.inputs else None
        if table is None:
            raise
    return Call(signature, signature.from_columns(_inputs(body, table, signature)), by_rows=True)


def _plain_rows(body: Body, signature: Signature) -> Any:
    """The instances in CSV or NPY."""
    rows = body.value()
    specs = list(signature.inputs.values())
    if body.kind == formats.CSV and specs:
        if specs[0].dtype.name != "string":
            rows = formats.numbers(rows)
        if specs[0].shape.rank == 1 and len(rows[0]) == 1:  # the input takes one value for each row
            rows = [value for (value,) in rows]
    return rows


def _inputs(body: Body, table: Table, signature: Signature) -> dict[str, Any]:
    """The value of each input: a column for each of several, or all the columns for a lone one."""
    names = list(signature.inputs)
    if len(names) > 1:
        values = body.columns(table, names)
    elif len(table.names) == 1:
        values = {names[0]: [cell for (cell,) in table.in_order()]}
    else:
        return {names[0]: body.rows(table, [])}
    for name, column in values.items():
        takes_lists = signature.inputs[name].shape.rank == 2  # as Keras declares an input of one value a row
        if takes_lists and not isinstance(column[0], list):
            values[name] = [[cell] for cell in column]
    return values
