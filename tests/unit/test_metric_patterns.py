"""No pattern can hold a job up, and Python's syntax keeps its meaning."""

import re
from contextlib import suppress

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from trainshed.core import metric_patterns
from trainshed.core.errors import InputError
from trainshed.core.events import Output
from trainshed.core.reporter import Reporter
from trainshed.core.spec_parser import parse_spec
from trainshed.supervisor.metrics import MetricScanner

ENDLESS = r"^(?:a|aa)+(\d)$"  # takes exponential time on a row of a's that ends otherwise
FLAGS = ("--metric", f"slow={ENDLESS}", "--metric", r"loss=loss=(\S+)")
FLOOD = """
print("up")
while True:
    print("a" * 90 + "!\\n" + "loss=0.5")
"""


def scan(patterns, text):
    warnings = []
    points = MetricScanner(patterns, Reporter.of_texts(warnings.append)).feed(Output(0, "algo-1", 0, text + "\n"))
    return [point.value for point in points], warnings


def test_each_state_of_a_bar_that_ends_in_backspaces_gives_a_value():
    assert scan({"loss": r"loss: (\S+)"}, "1/2 - loss: 17.5\b\b\b\r2/2 - loss: 16\b\b") == ([17.5, 16], [])


def test_max_run_ends_a_job_whose_pattern_never_would(shed):
    result = shed.run(FLOOD, *FLAGS, "--max-run", "0.5", expect=130)
    assert result.stderr.count('Metric "slow" may lack values') == 1
    shown = shed.show()
    assert shown["SecondaryStatus"] == "MaxRuntimeExceeded"
    assert [(metric["MetricName"], metric["Value"]) for metric in shown["FinalMetricDataList"]] == [("loss", 0.5)]


@pytest.mark.parametrize("command", [("stop",), ("rm", "--force")])
def test_such_a_job_can_be_stopped_and_removed(shed, command):
    shed.start("print('a' * 90 + '!\\nup'); time.sleep(600)", *FLAGS)
    shed.cli(*command, "job")
    assert "InProgress" not in shed.cli("list", "--json").stdout


def test_a_pattern_goes_on_after_a_line_that_was_too_slow():
    values, warnings = scan({"slow": ENDLESS}, "a1\n" + "a" * 90 + "!\naa2")
    assert (values, len(warnings)) == ([1, 2], 1)


def test_ordinary_patterns_lose_nothing_in_a_long_log():
    text = "\n".join(f"step {step} loss: {step} " + "." * 500 for step in range(10_000))
    assert scan({"loss": r".*loss: ([0-9.]+)"}, text) == (list(range(10_000)), [])


PIECES = (
    r"a e s 1 = . \d \s * + ? *+ *? { } {e} {s<=1} {2} {1,2} {,2} {,} {} \{ [{a] [^a] | (?:a|1) (?<=a) (?!e) \b ^ $"
)


@given(*[st.lists(st.sampled_from(PIECES.split()), max_size=4).map("".join)] * 2, st.text("aes12={} ", max_size=20))
def test_patterns_mean_what_they_do_in_python(before, after, line):
    pattern = rf"{before}(\d){after}"
    assume(not metric_patterns.fault(pattern))
    expected = []
    for match in re.finditer(pattern, line):
        with suppress(TypeError):  # the group took no part
            expected.append(float(match[1]))
    assert scan({"metric": pattern}, line)[0] == expected


def test_literal_braces_stay_literal():
    assert scan({"time": r"time{s}=(\d)"}, "tame=1 time{s}=2") == ([2], [])


@pytest.mark.parametrize(
    ("metrics", "complaint"),
    [
        ({"x" * 256: r"(\d)"}, "cannot name a metric"),
        ({"": r"(\d)"}, "cannot name a metric"),
        ({"caf\udce9": r"(\d)"}, "cannot name a metric"),
        ({"two\nlines": r"(\d)"}, "cannot name a metric"),
        ({f"m{number}": r"(\d)" for number in range(201)}, "at most 200 metrics"),
        ({"m": r"(\d)" + "x" * 2000}, "longer than 2,000 characters"),
        ({"m": "((a{1000}){1000}){1000}"}, "repeats are written out"),
        ({"m": "(" * 20 + "a" + ")+" * 20}, "repeats are written out"),
        ({"m": "(" * 900 + "a" + ")" * 900}, "nested more than 50"),
    ],
)
def test_metrics_past_a_limit_are_refused(metrics, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_spec({"entry_point": "train.py", "metrics": metrics})


def test_each_attempt_repeats_its_warnings(shed):
    flags = "--metric", r"loss=loss=(\S+)", "--hosts", "2", "--max-restarts", "1"
    result = shed.run("print('loss=high'); sys.exit(env['TRAINSHED_ATTEMPT'] == '1')", *flags)
    assert [part.count("which is not a number") for part in result.stderr.split("Attempt 2 begins")] == [1, 1]
