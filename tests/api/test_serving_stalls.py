"""Workers that hang, clients that stall or leave, and texts of very different lengths."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import parse_headers

import psutil

from support.endpoints import CSV, JSON, LINES, NPY, serving
from support.shed import until

OBEYING = """
import os, time
def model_fn(folder):
    if os.path.exists(os.environ["FLAG"]):
        os.remove(os.environ["FLAG"])
        time.sleep(600)
def transform_fn(model, body, content_type, accept):
    return str(eval(body)), "text/plain"
"""
MEASURING = """
import resource
import numpy as np
class Model:
    def predict(self, rows):
        rows = np.asarray(rows)  # as scikit-learn does
        if rows.flat[0] == "echo":
            return rows
        return [len(rows), len(rows.flat[-1]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]
def model_fn(folder): return Model()
"""


def obeying(shed, *flags):
    folder = shed.write("model/code/inference.py", OBEYING).parents[1]
    return serving(shed, folder, "--env", f"FLAG={shed.work}/flag", *flags)


def begin(endpoint, data):
    client = socket.create_connection(("127.0.0.1", endpoint.port), timeout=100)
    client.sendall(data)
    return client


def post(body, length=None):
    return b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (length or len(body), body)


def answer_from(stream):
    """The status and the body of the next response."""
    status = int(stream.readline().split()[1])
    return status, stream.read(int(parse_headers(stream)["content-length"]))


def answer_to(endpoint, body):
    with begin(endpoint, post(body)) as client, client.makefile("rb") as stream:
        return answer_from(stream)


def test_a_replacement_worker_that_hangs_holds_up_no_request_and_is_replaced(shed):
    with obeying(shed, "--timeout", "1") as endpoint:
        shed.write("flag")
        endpoint.invoke("os._exit(3)").says(500, "exited with code 3")
        endpoint.invoke("1").says(503, "still loading")
        until(lambda: endpoint.ask("GET", "/ping").status == 200, "another worker has the model", 120)
        assert endpoint.invoke("1 + 1").body == b"2"


def test_stalled_clients_take_little_memory_and_are_dropped(shed):
    with obeying(shed, "--timeout", "5", "--max-queue", "2") as endpoint, ExitStack() as stack:
        server = psutil.Process(endpoint.process.pid)
        before = server.memory_info().rss
        senders = [stack.enter_context(begin(endpoint, post(bytes(5 << 20), 6 << 20))) for _ in range(30)]
        senders.append(stack.enter_context(begin(endpoint, b"POST /invocations HTTP/1.1\r\nHo")))
        assert server.memory_info().rss - before < 80 << 20
        assert endpoint.invoke(f"len('{'a' * 2_000_000}')").body == b"2000000"
        stack.enter_context(begin(endpoint, post(b"'a' * 60_000_000")))  # and it never reads
        with begin(endpoint, post(b"1", 1000)) as dripping:
            while not select.select([dripping], [], [], 1)[0]:
                dripping.sendall(b"1")
            assert dripping.recv(12) == b"HTTP/1.1 408"
        assert {sender.recv(12) for sender in senders} == {b"HTTP/1.1 408"}
        until(lambda: [each.status for each in server.net_connections()] == ["LISTEN"], "all have been dropped")
        endpoint.invoke("1", X_Long="a" * 66_000).says(431, "65,536 bytes")


def test_the_requests_of_clients_that_have_left_are_not_run(shed):
    waiting = b"[time.sleep(0.01) for _ in iter(lambda: os.path.exists(os.environ['FLAG']), True)]"
    marking = f"open('{shed.work}/ran', 'w')".encode()
    large = marking.ljust(200_000)
    with obeying(shed, "--max-queue", "3") as endpoint, begin(endpoint, post(waiting)):
        until(lambda: endpoint.metric("batch_requests_sum") == 1, "the worker is busy")
        with begin(endpoint, post(marking)), begin(endpoint, post(large)), begin(endpoint, post(large)):
            until(lambda: endpoint.metric("queued_requests") == 3, "the queue is full")
        until(lambda: endpoint.metric("queued_requests") == 0, "the queue is empty")
        shed.write("flag")
        assert endpoint.invoke("1").body == b"1"
        assert not (shed.work / "ran").exists()
        assert endpoint.metric('requests_total{status="499"}') == 3


def test_requests_in_one_piece_keep_their_order_their_errors_and_their_answer_at_the_end(shed):
    """Such requests take the server's direct way, and any that come meanwhile or in pieces take the usual one."""
    gate = shed.work / "gate"
    waiting = f"any(time.sleep(0.01) for _ in iter(lambda: os.path.exists('{gate}'), True)) or 0".encode()
    with obeying(shed, "--max-body", "900") as endpoint, begin(endpoint, post(waiting)) as client:
        stream = client.makefile("rb")
        until(lambda: endpoint.metric("batch_requests_sum") == 1, "the worker is busy")
        client.sendall(post(b"1") + post(b"2")[:20])
        gate.touch()
        assert [answer_from(stream), answer_from(stream)] == [(200, b"0"), (200, b"1")]
        client.sendall(post(b"2")[20:])
        assert answer_from(stream) == (200, b"2")
        for body, status in ((b"3", 200), (b"1 / 0", 500), (b"1" * 901, 413), (b"4", 200)):
            client.sendall(post(body))
            assert answer_from(stream)[0] == status
        client.sendall(post(b"5").replace(b"Host: x", b"Origin: https://example.com"))
        assert answer_from(stream)[0] == 403

        # A quick model's worker is given requests while it is busy. Only the one that kills it may fail.
        bodies = [b"%d" % number if number != 150 else b"os._exit(3)" for number in range(200)]
        with ThreadPoolExecutor(24) as pool:
            answers = list(pool.map(lambda body: answer_to(endpoint, body), bodies))
        assert answers.pop(150)[0] == 500
        assert answers == [(200, body) for body in bodies if body.isdigit()]

        gate.unlink()
        given = endpoint.metric("batch_requests_sum")
        client.sendall(post(waiting))
        until(lambda: endpoint.metric("batch_requests_sum") > given, "the worker is busy again")
        endpoint.process.terminate()
        server = psutil.Process(endpoint.process.pid)
        until(lambda: "LISTEN" not in [each.status for each in server.net_connections()], "the server is ending")
        gate.touch()
        assert (answer_from(stream), stream.read()) == ((200, b"0"), b"")
        assert endpoint.process.wait() == 0


def test_one_long_text_among_many_short_ones_takes_memory_of_their_size(shed):
    texts = ["a"] * 10_000 + ["a" * 15_000]  # 600 MB, if each is padded
    bodies = [
        (json.dumps(texts), JSON),
        (json.dumps([[text] for text in texts]), JSON),
        (json.dumps([1] * 10_000 + texts[-1:]), JSON),
        (json.dumps([[1, 2]] + [[1, text] for text in texts[1:]]), JSON),
        ("\n".join(map(json.dumps, texts)), LINES),
        ("\n".join(texts), CSV),
        ("\n".join(f"1,{text}" for text in texts), CSV),
    ]
    with serving(shed, shed.write("model/code/inference.py", MEASURING).parents[1]) as endpoint:
        *_, usual_peak = endpoint.invoke(["a"]).value
        for body, kind in bodies:
            rows, longest, peak = endpoint.invoke(body, kind).value
            assert (rows, longest, peak < 2 * usual_peak) == (10_001, 15_000, True)
        endpoint.invoke([*texts, ["a"]]).says(400, "rows of one length")
        assert endpoint.invoke(["echo", *texts]).value == ["echo", *texts]
        assert endpoint.invoke(["echo", "ab"], Accept=NPY).value.tolist() == ["echo", "ab"]
        endpoint.invoke(["echo", *texts], Accept=NPY).says(406, "would pad")
