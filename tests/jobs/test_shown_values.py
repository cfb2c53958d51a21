"""What the commands show of names and values: no secrets, no terminal escapes and no formulas."""

import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainshed
from trainshed.core.redaction import Redactor, is_secret
from trainshed.core.text import one_line, spreadsheet_text

SECRET_JOB = {
    "entry_point": "train.py",
    "name": "job",
    "hyperparameters": {
        "api_key": "hush-1 and more",
        "max_tokens": 4321,
        "db": {"user": "ada", "password": "hush-2"},
        "stores": [{"secret": "hush-3"}],
        "uri": "postgresql://ada:hush-4@db.example/sales",
    },
    "environment": {"HF_TOKEN": "hush-5", "SOURCE": "https://files.example/a?size=1&sig=hush-6", "COLOUR": "teal"},
    "args": ["--client-secret", "hush-7", "--password=hush-8"],
}


def write_job(shed, settings, script):
    shed.script(script)
    return shed.write("code/job.json", json.dumps(settings))


def test_secrets_reach_the_script_and_python_but_are_not_shown(here):
    job = write_job(here, SECRET_JOB, "raise ValueError(f'refused {env[\"HF_TOKEN\"]} {sys.argv[1:]}')")
    ran = here.cli("run", job, expect=1).stdout
    assert [number for number in (1, 2, 3, 4, 5, 7, 8) if f"hush-{number}" not in ran] == []
    assert "hush" not in ran.partition("Failed: job")[2]
    for command in (["run", job, "--dry-run", "--name", "other"], ["show", "job"], ["show", "job", "--json"]):
        shown = here.cli(*command).stdout
        assert "hush" not in shown
        assert [kept for kept in ("4321", "****@db.example/sales") if kept not in shown] == []
    assert here.show()["Environment"]["COLOUR"] == "teal"
    assert trainshed.get_job("job").describe()["Environment"] == SECRET_JOB["environment"]


def test_names_tell_secrets_from_settings():
    secrets = "HF_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD db-password apiKey WANDB_API_KEY GITHUB_PAT authtoken key"
    settings = "max_tokens tokenizer eos_token pad_token_id sort_key num_key_value_heads PWD PATH author keyword"
    assert [name for name in f"{settings} {secrets}".split() if is_secret(name)] == secrets.split()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("pkg @ git+https://abc123@git.example/a.git@v1", "pkg @ git+https://****@git.example/a.git@v1"),
        ("redis://:p@ss@cache:6379/0", "redis://****@cache:6379/0"),
        ("https://ada:a/b+c@host/x", "https://****@host/x"),
        ("Server=db;Password=abc;Port=1", "Server=db;Password=****;Port=1"),
        ("Authorization: Bearer abc", "Authorization: ****"),
        ("git+ssh://git@git.example/a.git@v1", None),
        ("https://host:8080/a@b?size=1", None),
    ],
)
def test_credentials_in_addresses_are_hidden(text, shown):
    assert Redactor().value(text) == (shown or text)


@given(
    st.recursive(
        st.sampled_from([{"token": "hush-hush"}, ["--password", "hush-hush"], "https://a:hush-hush@b/"]),
        lambda inner: st.one_of(st.lists(inner), st.dictionaries(st.text("abc"), inner), inner.map(json.dumps)),
        max_leaves=6,
    )
)
def test_a_secret_is_hidden_at_any_depth(value):
    assert "hush" not in json.dumps(Redactor().value(value))


def test_names_and_values_cannot_drive_a_terminal_or_a_spreadsheet(shed):
    title = "\x1b]0;title\x07\x9b2J"
    settings = {"entry_point": "train.py", "name": "job", "hyperparameters": {f"a{title}\nStatus": title}}
    settings["metrics"] = dict.fromkeys(["=1+1", "@sum", 'a,"b"\x85'], r"loss=(\S+)")
    job = write_job(shed, settings, f"print('loss=-1.5'); raise ValueError({title!r})")
    shed.cli("run", job, expect=1)
    shown = shed.cli("show", "job").stdout
    assert r"a\x1b]0;title\x07\x9b2J\nStatus = " in shown
    shown += shed.cli("run", job, "--dry-run", "--name", "other").stdout + shed.cli("wait", "job", expect=1).stdout
    shown += shed.cli("show", title, expect=2).stderr
    assert set(shown) & set("\x1b\x07\x9b") == set()
    _, *rows = csv.reader(io.StringIO(shed.cli("show", "job", "--metrics").stdout))
    assert sorted(row[:2] for row in rows) == [["'=1+1", "-1.5"], ["'@sum", "-1.5"], [r'a,"b"\x85', "-1.5"]]


@given(st.text(), st.floats())
def test_any_text_is_made_harmless_and_any_number_is_kept(text, number):
    assert len(one_line(f"a{text}").splitlines()) == 1
    assert {letter for letter in one_line(text) if unicodedata.category(letter) == "Cc"} <= {"\t"}
    assert spreadsheet_text(f"={text}") == f"'={text}"
    assert spreadsheet_text(f"-1+{text}").startswith("'")
    assert spreadsheet_text(str(number)) == str(number)
