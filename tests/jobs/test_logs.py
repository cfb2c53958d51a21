"""Logs and metrics, whatever a script prints."""

import itertools
import math
import subprocess

import psutil
from hypothesis import given
from hypothesis import strategies as st

from trainshed.client.log_view import LogView
from trainshed.core.events import Notice, Output
from trainshed.core.reporter import Reporter
from trainshed.store import log
from trainshed.supervisor.metrics import MetricScanner

from support.shed import until


def scanned(pieces, pattern=r"loss=(\S+)", warnings=None):
    scanner = MetricScanner({"loss": pattern}, Reporter.of_texts(([] if warnings is None else warnings).append))
    points = [point for piece in pieces for point in scanner.feed(Output(0, "algo-1", 0, piece))]
    return [point.value for point in points + scanner.finish(0)]


def test_lines_are_whole_in_order_and_tagged_by_host_and_rank(shed):
    script = "for n in range(2000): print(host, n, file=sys.stderr if n % 2 else sys.stdout)"
    live = shed.run(script, "--hosts", "2").stdout
    expected = [f"[algo-2:1] algo-2 {number}" for number in range(2000)]
    assert [line for line in live.splitlines() if "algo-2" in line] == expected
    assert shed.cli("logs", "job", "--host", "algo-2").stdout.splitlines() == expected
    assert shed.cli("logs", "job", "--rank", "0", "--raw").stdout.startswith("algo-1 0\nalgo-1 1\n")


def test_an_unfinished_line_is_live(shed):
    shed.start("print('up', end=''); time.sleep(600)")
    shed.cli("stop", "job")


def test_any_bytes_are_taken(shed):
    script = r"""
    for piece in (b"caf\xc3", b"\xa9 \xff\x00\n", os.urandom(3_000_000), b"\nloss=0.5"):
        sys.stdout.buffer.write(piece)
    """
    result = shed.run(script, "--metric", r"loss=loss=(\S+)", env={"LC_ALL": "C"})
    assert result.stdout.startswith("[algo-1:0] café \\xff\x00\n")
    assert shed.show()["FinalMetricDataList"][0]["Value"] == 0.5


def test_a_flood_with_no_line_ends_takes_bounded_memory(shed):
    done = shed.work / "done"
    flood = f"for _ in range(300): os.write(1, b'x' * 1_000_000)\nPath({str(done)!r}).touch()\ntime.sleep(600)"
    script = shed.script(flood)
    run = shed.popen("run", script, "--name", "job", "--metric", r"loss=.*loss=(\S+)", stdout=subprocess.DEVNULL)
    until(done.exists, "all is printed", timeout=150)
    ours = [process for process in shed.processes() if process.name().startswith("trainshed")]
    assert max(process.memory_info().rss for process in [psutil.Process(run.pid), *ours]) < 60_000_000
    shed.cli("stop", "job")
    run.communicate()
    assert (shed.home / "jobs/job/log.jsonl").stat().st_size > 300_000_000


def test_a_reader_that_stalls_or_leaves_does_not_hold_the_job_up(shed):
    run = shed.popen("run", shed.script("for n in range(100_000): print('line', n)"), "--name", "job")
    run.stdout.readline()
    shed.cli("wait", "job")
    run.stdout.close()
    assert "Traceback" not in run.stderr.read()
    assert run.wait() == 0


def test_metrics_are_stored_as_series(shed):
    script = "for value in ('2', '1e-1', 'nan'): print(f'loss={value}, val acc: 0.75')"
    shed.run(script, "--metric", r"loss=loss=(\S+)", "--metric", r"val: acc=acc: (\S+)", "--metric", r"never=x(\d)")
    final = shed.show()["FinalMetricDataList"]
    assert [(metric["MetricName"], metric["Value"]) for metric in final] == [("loss", None), ("val: acc", 0.75)]
    rows = [row.split(",")[:2] for row in shed.cli("show", "job", "--metrics").stdout.splitlines()]
    assert rows[:4] == [["metric", "value"], ["loss", "2.0"], ["loss", "0.1"], ["loss", "nan"]]


@given(st.lists(st.integers(0, 70)))
def test_metrics_do_not_depend_on_how_the_output_was_cut(cuts):
    text = "loss=1.25 loss=2\r\x1b[1mloss=\x1b[0m-3e2;\r\nnothing\nloss=inf"
    edges = [0, *sorted(cuts), len(text) + 70]
    assert scanned(text[a:b] for a, b in itertools.pairwise(edges)) == [1.25, 2, -300, math.inf]


def test_patterns_with_flags_and_alternatives_match():
    assert scanned(["LOSS=1\n"], r"(?i)loss=(\d)") == [1]
    assert scanned(["a=1\nb=2\n"], r"a=(\d)|b=(\d)") == [1, 2]


def test_a_match_that_is_no_number_is_said_once():
    warnings = []
    assert scanned(["loss=tensor(1)\nloss=1,234\n"], warnings=warnings) == []
    assert len(warnings) == 1


def test_interleaved_pieces_keep_their_tags():
    entries = [Output(0, "algo-1", 0, "10%\r20"), Output(0, "algo-1", 0, "%"), Output(0, "algo-2", 1, "a\nb")]
    text = "".join(piece for piece, _ in LogView().pieces([*entries, Notice(0, "note")]))
    assert text == "[algo-1:0] 10%\r[algo-1:0] 20%\n[algo-2:1] a\n[algo-2:1] b\ntrainshed: note\n"


def test_a_log_torn_by_a_power_cut_is_still_read(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b'{"type":"Out\0\0\n')
    log.append(path, [Notice(1, "after")])
    assert list(log.read(path)) == [log.damage_notice(path, 0), Notice(1, "after")]
