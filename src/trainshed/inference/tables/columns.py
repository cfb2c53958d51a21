"""Choosing the columns of a table that go to the model, and their order."""

from collections.abc import Callable, Sequence

from trainshed.core.errors import InputError
from trainshed.core.text import counted, some_of
from trainshed.inference.tables.headers import column, plain_name
from trainshed.inference.tables.separators import Row
from trainshed.inference.tables.settings import ModelInput

_INDEX_NAMES = ("", "Unnamed: 0")  # what pandas writes above an index, and what it makes of that when it reads it


def choose_columns(
    place: str, header: Row, data: Sequence[Row], model: ModelInput, note: Callable[[str], None]
) -> list[int]:
    """The indices of the cells to send. `data` is a sample of rows, all of one width."""
    names = [cell.strip() for cell in header.cells]
    width = len(data[0].cells) if data else len(names)
    with_values = [index for index in range(width) if any(map(str.strip, column(data, index)))]
    if with_values and with_values[-1] >= len(names):
        raise InputError(
            f"{place}: the header on line {header.line} has {counted(len(names), 'field')}, and line {data[0].line}"
            f" has {width}. If it is a title, add --skip-lines {header.line}."
        )
    present = [index for index, name in enumerate(names) if name or index in with_values]
    has_index = len(present) > 1 and present[0] == 0 and names[0] in _INDEX_NAMES
    if has_index and len(present) != model.width and names[0] not in model.columns:
        note("its first column is taken for an index, and left out")
        del present[0]
    if not model.columns:
        return present
    return _by_name(place, {index: names[index] for index in present}, model, note)


def _by_name(place: str, names: dict[int, str], model: ModelInput, note: Callable[[str], None]) -> list[int]:
    """The indices of the model's columns, in its order. `names` are the file's, by index."""
    chosen = []
    absent = []
    for wanted in model.columns:
        found = [index for index, name in names.items() if name == wanted.strip()]
        if not found:
            found = [index for index, name in names.items() if plain_name(name) == plain_name(wanted)]
        if len(found) > 1:
            raise InputError(f'{place} has {len(found)} columns named "{wanted}". Rename or remove all but one.')
        if found and found[0] not in chosen:
            chosen.append(found[0])
        else:
            absent.append(wanted)
    others = [name for index, name in names.items() if index not in chosen]
    if model.has_handler and (absent or others):
        if chosen != sorted(chosen):
            raise InputError(
                f"{place} has the model's columns in another order, among others that its handler may need. Put them"
                f" in the order {some_of(list(model.columns))}, or add --in-order to send the rows as they are."
            )
        note("its columns are not just the model's, so the handler gets all of them, in the file's order")
        return list(names)
    if absent:
        raise InputError(
            f"{place} has no column named {some_of(absent)}, which the model needs. It has"
            f" {some_of(list(names.values()), 10)}. Rename them, or add --in-order to take them in their order."
        )
    if others:
        note(f"the model does not use {some_of(others)}")
    if chosen != sorted(chosen):
        note("its columns are put in the model's order, by their names")
    return chosen
