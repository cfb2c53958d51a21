"""One CSV file as plain rows: commas, decimal points, no header, and the model's columns."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from trainshed.core.errors import InputError
from trainshed.core.text import counted
from trainshed.inference.tables import cells, separators
from trainshed.inference.tables.cells import Kind, kind_of
from trainshed.inference.tables.columns import choose_columns
from trainshed.inference.tables.headers import column, find_header, refuse_units
from trainshed.inference.tables.separators import SEPARATORS, Row
from trainshed.inference.tables.settings import Choices, ModelInput

_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 100_000
_LEAST_SAMPLE_LINES = 25  # however long they are: titles, a header and some rows
_MOST_SAMPLE_CHARACTERS = 5_000_000
# A first line that names the separator, which Excel obeys.
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*')
# A row of numbers that need no rewriting.
_PLAIN_ROW = re.compile(r"(?:[+0-9.,eE]++|-(?=[0-9.]))*+")


def as_line(row: list[str]) -> str:
    """A row of CSV, without its line end."""
    text = io.StringIO()
    csv.writer(text).writerow(row)  # with its default line end, it quotes a carriage return too
    return text.getvalue().removesuffix("\r\n")


class Table:
    """Settles from a file's first lines how it is written. Each conclusion that changes its rows goes to `note`."""

    def __init__(
        self, place: str, lines: Iterator[str], choices: Choices, model: ModelInput, note: Callable[[str], None]
    ) -> None:
        self._place = place
        self._model = model
        self._note = note
        self._has_noted_marks = False
        lines = islice(lines, choices.skip_lines, None)
        head = _head(lines)
        first_line = choices.skip_lines + 1
        declared = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
        if declared:
            del head[0]
            first_line += 1
        given = choices.separator or (declared[1] if declared else None)
        self._separator = given or separators.find_separator(place, head, choices, model)
        sample = separators.sample(head, self._separator, first_line)
        self._width = separators.usual_width(sample)
        if not given and self._separator != "," and self._width > 1:
            note(f"it is read as separated by {SEPARATORS[self._separator]}")

        start = self._find_start(sample, choices)
        self._header = sample[start - 1] if start else None
        data = [row for row in sample[start:] if len(row.cells) == self._width]
        is_regular = all(row.is_blank or len(row.cells) == self._width for row in sample[start:])
        self._columns = self._find_columns(data, choices, is_regular=is_regular)
        self._find_numbers(data, choices)
        self._find_spacing(data)
        self._rows = islice(separators.split(place, chain(head, lines), self._separator, first_line), start, None)

    @property
    def text_columns(self) -> list[int]:
        """Where the rows that `records` gives hold text, even if it looks like a number in some of them."""
        sent = self._columns or range(self._width)
        return [position for position, index in enumerate(sent) if index in self._texts]

    def records(self) -> Iterator[tuple[int, str]]:
        """Each data row with its line. A row of empty cells counts, unless only such follow: spreadsheets pad."""
        empty: list[Row] = []
        has_noted_blanks = False
        for row in self._rows:
            if row.is_blank and self._width > 1:
                continue
            # "" is how pandas writes the missing value of a lone column, and is no padding.
            if not any(map(str.strip, row.cells)) and row.text != '""':
                empty.append(row)
                continue
            if empty and self._width == 1 and not has_noted_blanks:
                has_noted_blanks = True
                self._note(f"it has one column, so a blank line, such as line {empty[0].line}, is a missing value")
            for gap in empty:
                yield gap.line, as_line([""] * len(self._columns or range(self._width)))
            empty.clear()
            yield row.line, self._rewritten(row)
        padding = [row for row in empty if not row.is_blank]
        if padding:
            self._note(f"no answer is given for {counted(len(padding), 'row')} of empty cells at its end")

    def _find_start(self, sample: list[Row], choices: Choices) -> int:
        """The index of the first row of data."""
        if choices.has_header is False:
            return 0
        index = find_header(self._place, sample, self._model.columns, is_promised=bool(choices.has_header))
        if index is None:
            if self._model.columns and not self._model.has_handler and not choices.in_order:
                self._note("it has no header, so its columns are taken to be in the model's order")
            return 0
        refuse_units(self._place, sample[index + 1 :])
        if index:
            self._note(f"line {sample[index].line} is taken for its header, and what is above for a title")
        elif not choices.has_header:
            self._note("its first row is taken for a header")
        return index + 1

    def _find_columns(self, data: list[Row], choices: Choices, *, is_regular: bool) -> list[int] | None:
        """The indices of the cells to send, or None to send each row whole."""
        if not self._header:
            return None
        if self._model.has_handler and not is_regular and len(self._header.cells) != self._width:
            return None  # such as lines of text, whose commas the handler does not split at
        model = self._model._replace(columns=()) if choices.in_order else self._model
        columns = choose_columns(self._place, self._header, data, model, self._note)
        is_whole = columns == list(range(self._width))
        return None if is_whole and self._model.has_handler else columns

    def _find_numbers(self, data: list[Row], choices: Choices) -> None:
        """Settle which columns hold numbers, and how those are written."""
        self._texts: set[int] = set()  # the columns that hold mostly text
        self._kept_as_written: set[int] = set()  # those in which nothing is taken for a number
        numbers = []
        for index in self._columns or range(self._width):
            values = column(data, index)
            kinds = list(map(kind_of, values))
            if kinds.count(Kind.TEXT) > kinds.count(Kind.NUMBER):
                self._texts.add(index)
            # Between commas, "1,2" beside "1,2,3" is a list rather than a number.
            if index in self._texts or (Kind.TEXT in kinds and self._separator == ","):
                self._kept_as_written.add(index)
            else:
                numbers += [value for value in values if kind_of(value) is Kind.NUMBER]
        self._decimal = choices.decimal or cells.decimal_mark(numbers, self._separator)
        if not choices.decimal and any("," in number for number in numbers):
            meanings = {",": "as decimal commas", ".": "as marks of thousands", None: "as each number allows"}
            self._note(f"the commas in its numbers are read {meanings[self._decimal]}")

    def _find_spacing(self, data: list[Row]) -> None:
        """Settle whether a space after each separator belongs to the text. The model may have been fitted on either."""
        names = self._header.cells[1:] if self._header else []
        has_spaced_names = bool(names) and all(name.startswith(" ") for name in names)
        model_has_spaces = any(name.startswith(" ") for name in self._model.columns)
        self._drops_spaces = has_spaced_names and bool(self._model.columns) and not model_has_spaces
        if self._drops_spaces or model_has_spaces:
            return
        if any(all(cell.startswith(" ") for cell in column(data, index)) for index in self._texts):
            self._note("its texts start with a space, and the model gets them so")

    def _rewritten(self, row: Row) -> str:
        """A row of data as the model is to get it. One that needs no change keeps its very text."""
        is_header = self._header and self._width > 1 and row.cells == self._header.cells
        if is_header and Kind.NUMBER not in map(kind_of, row.cells):
            raise InputError(f"{self._place}: line {row.line} repeats the header. Remove it.")
        indices = self._columns or range(len(row.cells))
        if self._columns:
            self._check_width(row)
        keeps_its_cells = self._separator == "," and list(indices) == list(range(len(row.cells)))
        if keeps_its_cells and self._decimal == "." and _PLAIN_ROW.fullmatch(row.text):
            return row.text
        try:
            values = [self._value(index, row.cells[index]) for index in indices]
        except cells.AmbiguousNumberError as error:
            raise InputError(f"{self._place}, line {row.line}: {error}. Add --decimal . or --decimal ,") from None
        return row.text if keeps_its_cells and values == row.cells else as_line(values)

    def _check_width(self, row: Row) -> None:
        """Raise `InputError` unless each cell stands under its name. A separator may end the row, or the header."""
        assert self._header
        names = self._header.cells
        if len(row.cells) == len(names):
            return
        shorter = min(len(row.cells), len(names))
        has_lost_a_name = any(map(str.strip, names[shorter:]))
        if has_lost_a_name or len(row.cells) != self._width or any(map(str.strip, row.cells[shorter:])):
            raise InputError(
                f"{self._place}: line {row.line} has {counted(len(row.cells), 'field')},"
                f" and the header has {len(names)}."
            )

    def _value(self, index: int, cell: str) -> str:
        """A cell of this column as the model is to get it."""
        if index in self._kept_as_written:
            if cell in cells.MISSING_MARKS and not (self._has_noted_marks or self._model.has_handler):
                self._has_noted_marks = True
                self._note(f'"{cell}" among texts is sent as text. If it means a missing value, leave the cell empty')
            return cell.lstrip(" ") if self._drops_spaces else cell
        if cell.strip() in cells.MISSING_MARKS and not self._model.has_handler:
            return ""
        return cells.plain_number(cell, self._decimal)


def _head(lines: Iterator[str]) -> list[str]:
    """Take the first lines, from which it is settled how the file is written."""
    head = []
    size = 0
    for line in lines:
        head.append(line)
        size += len(line)
        most = _SAMPLE_CHARACTERS if len(head) >= _LEAST_SAMPLE_LINES else _MOST_SAMPLE_CHARACTERS
        if len(head) == _SAMPLE_LINES or (size > most and len(head) > 2):
            break
    return head
