"""`predict` gives one answer for each data row of a CSV, however it was saved, or says what it cannot tell."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.core.errors import InputError
from trainshed.inference import answers, records
from trainshed.inference.tables.settings import Choices, ModelInput
from trainshed.inference.tables.table import Table
from trainshed.inference.worker import Answer

NAMED = ModelInput(["age", "income"], 2)
HANDLER = ModelInput(has_handler=True)
CLEAN = ["30,2.5", "41,1200.25"]
WEIGHING = """
class Model:
    feature_names = ["age", "code"]
    def predict(self, rows): return [f"={code!r}" if age > 99 else -age for age, code in rows]
def model_fn(folder): return Model()
"""


def read(text, model=None, **choices):
    table = Table("in.csv", io.StringIO(text, newline=""), Choices(**choices), model or ModelInput(), lambda _: None)
    return [record for _, record in table.records()]


@pytest.mark.parametrize("model", [NAMED, HANDLER, ModelInput()])
@pytest.mark.parametrize(
    "text",
    [
        "30,2.5\n41,1200.25",
        "age;income\n30;2,5\n41;1.200,25\n;\n",
        'age,income\n30,2.5\n\n41,"1,200.25"\n',
        'age,income\n30,"2,5"\n41,"1200,25"\n',
        "sep=;\nage;income;\n30;2,5;\n41;1200,25;\n",
        "Survey, 2024\n\nage\tincome\n30\t2.5\n41\t1200.25\n",
        "Survey,\n,\nage,income\n30,2.5\n41,1200.25\n",
        ",age,income\n7,30,2.5\n3,41,1200.25\n",
        "# age,income\n30,2.5,\n41,1200.25,\n",
    ],
)
def test_a_table_reads_as_a_clean_one(text, model):
    assert read(text, model) == CLEAN


@pytest.mark.parametrize(
    ("text", "model", "choices", "rows"),
    [
        ("id, Income ,AGE\nx,2.5,30\ny,1200.25,41\n", NAMED, {}, CLEAN),
        ("income,age\n2.5,30\n1200.25,41\n", NAMED._replace(has_handler=True), {}, CLEAN),
        ("a,b\n30,2.5\n41,1200.25\n", NAMED, {"in_order": True}, CLEAN),
        (",0,1\n0,30,2.5\n1,41,1200.25\n", None, {}, CLEAN),
        ("0,1\n30,2.5\n41,1200.25\n", None, {"has_header": True}, CLEAN),
        ("Survey\n30,2.5\n41,1200.25\n", None, {"skip_lines": 1}, CLEAN),
        ("red,\nblue,2\n", None, {}, ["red,", "blue,2"]),
        ("NA,1\n,\n3,4\n", None, {}, [",1", ",", "3,4"]),
        ('1.5\n\n3.5\n""\n\n', None, {}, ["1.5", '""', "3.5", '""']),
        ("x\n1,5\n2,25\n", ModelInput(width=1), {}, ["1.5", "2.25"]),
        ("1,234;5\n", None, {"decimal": ","}, ["1.234,5"]),
        ('note;n\n"a;\n\nb, c";1\n', None, {}, ['"a;\n\nb, c",1']),
        ('tags,n\n"1,2",1\n"1,2,3",2\n', None, {}, ['"1,2",1', '"1,2,3",2']),
        ("text\nyes, good\nbad\n", HANDLER, {"has_header": True}, ["yes, good", "bad"]),
        ("a,b\n(2.5),1\n2.5-,\uff11\n", None, {}, ["-2.5,1", "-2.5,1"]),
        ("age, income\n30, high\n", NAMED, {}, ["30,high"]),
        ("red,big\nred,small\n", None, {}, ["red,big", "red,small"]),
    ],
)
def test_each_data_row_is_sent_once(text, model, choices, rows):
    assert read(text, model, **choices) == rows


@pytest.mark.parametrize(
    ("text", "model", "cause"),
    [
        ("0,1\n5.5,6.5\n", None, "--header or --no-header"),
        ("review\ngood\nbad\n", None, "--header or --no-header"),
        ("town,2019,2020\nOslo,1.5,2\n", None, "years"),
        ("Survey\n1,2\n3,4\n", None, "--skip-lines"),
        ("1,2\na,b\n3,4\n", None, "--skip-lines 1"),
        ("a;b\n1,234;5\n", None, 'line 2: "1,234" may be 1234 or 1.234. Add --decimal'),
        ("a;b,c\nd;e,f\n", None, "--separator"),
        ("age,income\nyears,EUR\n1,2\n", NAMED, "line 2 has no numbers, and may be the header's units"),
        ("age,wage\n1,2\n", NAMED, "no column named income"),
        ("age,income,age\n1,2,3\n", NAMED, '2 columns named "age"'),
        ("age,income\n1,2\n3\n4,5\n6,7\n", NAMED, "line 3 has 1 field, and the header has 2"),
        ("age,income\n1,2\nage,income\n3,4\n", NAMED, "line 3 repeats the header"),
    ],
)
def test_what_cannot_be_told_is_refused_with_its_cause(text, model, cause):
    with pytest.raises(InputError, match=cause):
        read(text, model)


@given(
    st.lists(st.tuples(st.integers(-999, 999), st.text('ab ,;"\n\ré', max_size=5)), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.permutations([0, 1]),
    st.booleans(),
    st.booleans(),
)
def test_any_saving_of_a_table_gives_its_rows(rows, separator, mark, order, has_title, has_index):
    rows = [[f"{number / 4:.2f}", f"x{text}"] for number, text in rows]
    writer = csv.writer(saved := io.StringIO(), delimiter=separator)
    writer.writerows([["A survey"], []] if has_title else [])
    for index, row in enumerate([NAMED.columns, *([age.replace(".", mark), text] for age, text in rows)]):
        writer.writerow([index or ""] * has_index + [row[position] for position in order])
    assert list(csv.reader(read(saved.getvalue(), NAMED))) == rows


@given(st.text('01a,;."\n\r\t -', max_size=30), st.sampled_from([NAMED, HANDLER, None]), st.none() | st.booleans())
def test_any_text_is_read_or_refused(text, model, has_header):
    try:
        rows = read(text, model, has_header=has_header)
    except InputError:
        return
    assert len(list(csv.reader(rows))) == len(rows) <= len(text.splitlines())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings_and_doubled_line_ends_change_no_row(tmp_path, encoding):
    (tmp_path / "in.csv").write_bytes("café\r\r\nthé\r\r\n".encode(encoding))
    [piece] = records.pieces(tmp_path / "in.csv", "text/csv", 9, Choices(has_header=False), HANDLER, lambda _: None)
    assert piece.body.decode() == "café\nthé\n"


def test_a_model_must_answer_each_row():
    piece = records.Piece("in.csv", b"", "text/csv", 0, rows=2)
    assert answers.checked(piece, Answer(200, "text/csv", b"0.5,0.25")) == "0.5\n0.25\n"
    assert answers.checked(piece, Answer(200, "application/json", b'{"y": [1, 2]}')) == '{"y": [1, 2]}\n'
    for kind, body in [("text/csv", b"y\n1\n2\n"), ("application/json", b"[1]"), ("application/json", b'{"y": 1}')]:
        with pytest.raises(InputError, match="for 2 rows"):
            answers.checked(piece, Answer(200, kind, body))


def test_the_command_matches_names_and_writes_no_formula(shed):
    model = shed.write("model/code/inference.py", WEIGHING).parents[1]
    shed.write("in.csv", "Staff\n\n;code;age\n0;a;1,5\n1;b;100\n2;007;100\n")
    said = shed.cli("predict", model, "--input", "in.csv", "--output", "out.csv", "--rows", "1").stderr
    assert (shed.work / "out.csv").read_text() == "-1.5\n'='b'\n'='007'\n"
    for conclusion in ("semicolons", "line 3", "index", "by their names", "decimal commas", "apostrophe"):
        assert conclusion in said
