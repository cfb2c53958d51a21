"""A request's body, as the default handlers read it."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from trainshed_job.serving import formats, json_tables
from trainshed_job.serving.messages import RefusalError
from trainshed_job.serving.tables import Table, listed

INSTANCES = "instances"


class SeparateInputs(NamedTuple):
    """What a default `input_fn` makes of a body whose inputs each go to `predict_fn` alone."""

    inputs: list[Any]


class Body:
    """The body of one request. `has_own_predict` says that the user's `predict_fn` gets what is made of it."""

    def __init__(self, content: bytes, content_type: str, *, has_own_predict: bool = False) -> None:
        self.content = content
        self.content_type = content_type
        self.kind = formats.media_type(content_type)
        self.has_own_predict = has_own_predict
        self.has_instances = False  # whether its rows turned out to come as {"instances": ...}
        self.notes: list[str] = []  # on how it was read, which `trainshed predict` shows
        self._decoded: Any = None

    @property
    def lacks_header(self) -> bool:
        """Whether it is CSV whose content type says that it has no header, as RFC 4180 lets it."""
        return self.kind == formats.CSV and "header=absent" in self.content_type

    @property
    def has_objects(self) -> bool:
        """Whether it is a JSON object or a list of them, and so may name its columns."""
        decoded = self._decode()
        return isinstance(decoded[0] if isinstance(decoded, list) else decoded, dict)

    def value(self, model_names: Sequence[str] = ()) -> Any:
        """The decoded body, or its "instances" unless that is one of the model's own names."""
        value = self._decode()
        if not (isinstance(value, dict) and INSTANCES in value) or INSTANCES in model_names:
            return value
        if len(value) > 1:
            if self.has_own_predict or not isinstance(value[INSTANCES], list):
                return value
            others = [key for key in value if key != INSTANCES]
            raise RefusalError(f'The default handlers take "instances" alone, and would ignore {listed(others)}.')
        if not (isinstance(value[INSTANCES], (list, dict)) and value[INSTANCES]):
            raise RefusalError('"instances" must be a list of at least one row.')
        self.has_instances = True
        return value[INSTANCES]

    def table(self, model_names: Sequence[str] = ()) -> Table | None:
        """The body's rows, if they name their columns.

        The user's own `predict_fn` may want an object as it is, or more columns than the model does. So for that, an
        object is a table only if it has just the model's columns, or is `split` and the model has no names.
        """
        value = self.value(model_names)
        if not self.has_own_predict or (json_tables.is_split(value) and not model_names):
            return json_tables.table_of(value, model_names)
        try:
            table = json_tables.table_of(value, model_names) if model_names else None
        except RefusalError:
            return None
        return table if table and table.has_only(model_names) else None

    def rows(self, table: Table, model_names: Sequence[str]) -> list[Any]:
        """A table's rows for a model with these columns, or with columns that have no names."""
        is_one_vector = len(table.names) == 1 and table.names[0] not in model_names
        if is_one_vector:  # as in the row {"features": [1, 2, 3]}, which SageMaker's own algorithms take
            cells = [cell for (cell,) in table.in_order()]
            if all(isinstance(cell, list) for cell in cells):
                return cells
        if not model_names:
            if len(table.names) > 1:
                self.notes.append("the model knows no names of columns, so they are taken in their order")
            return table.in_order()
        return self._by_name(table, model_names)

    def plain_rows(self, model_names: Sequence[str] = ()) -> Any:
        """The body with no names of columns: an array for NPY, and otherwise lists."""
        if self.kind == formats.CSV:
            return formats.numbers(self.value())
        value = self.value(model_names)
        table = json_tables.table_of(value, model_names)
        return self.rows(table, model_names) if table else value

    def columns(self, table: Table, input_names: Sequence[str]) -> dict[str, list[Any]]:
        """A column of the table for each of a model's inputs."""
        return dict(zip(input_names, map(list, zip(*self._by_name(table, input_names)))))

    def _decode(self) -> Any:
        if self._decoded is None:
            self._decoded = formats.decode(self.content, self.content_type)
        return self._decoded

    def _by_name(self, table: Table, names: Sequence[str]) -> list[list[Any]]:
        unused = table.unused(names)
        if unused:
            self.notes.append(f"the model does not use {listed(unused)}")
        return table.by_name(names)
