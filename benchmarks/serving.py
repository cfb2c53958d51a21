"""`trainshed serve` against Flask on gunicorn; what batching gains; and memory over many requests."""

import asyncio
import json
import os
import random
import statistics
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import uvloop

import trainshed

from harness import RANKS, REPOSITORY, TRAINSHED, cut_off_network, hardware, peer_environment, scratch_home

CLIENTS, ROUNDS, ROUND_S = 32, 5, 2
PEER = ["flask", "gunicorn", "gevent", "packaging", "scikit-learn"]
UNTRAINED = """
import os, train
model = train.make_classifier(train.make_model(400, 20000, 100))
model.export(os.environ["SM_MODEL_DIR"] + "/1", verbose=False)
"""


class Client(asyncio.Protocol):
    """Sends its next request as soon as it has the answer to the last. It shares the cores, so it does no more."""

    def __init__(self, request: bytes, latencies: list[float]) -> None:
        self.request, self.latencies, self.received = request, latencies, b""
        self.is_ending, self.ended = False, asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.sent_at = transport, time.perf_counter()
        transport.write(self.request)

    def data_received(self, data: bytes) -> None:
        self.received += data
        if self.received.endswith((b"]", b"}")):
            assert self.received.startswith(b"HTTP/1.1 200"), self.received
            self.received = b""
            self.latencies.append(time.perf_counter() - self.sent_at)
            self.transport.close() if self.is_ending else self.connection_made(self.transport)

    def connection_lost(self, _: object) -> None:
        self.ended.set_result(None) if self.is_ending else self.ended.set_exception(ConnectionError("closed early"))


async def load(port: int, body: object, seconds: float) -> tuple[float, float]:
    """Requests a second, and the 99th percentile in milliseconds."""
    text, latencies, began = json.dumps(body), [], time.perf_counter()
    head = f"POST /invocations HTTP/1.1\r\nHost: here\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    clients = [Client(f"{head}\r\n\r\n{text}".encode(), latencies) for _ in range(CLIENTS)]
    for client in clients:
        await asyncio.get_running_loop().create_connection(lambda client=client: client, "127.0.0.1", port)
    await asyncio.sleep(seconds)
    for client in clients:
        client.is_ending = True
    await asyncio.gather(*(client.ended for client in clients))
    return len(latencies) / (time.perf_counter() - began), 1000 * statistics.quantiles(latencies, n=100)[98]


@contextmanager
def running(command: list[object], port: int, body: object, **variables: str) -> Iterator[psutil.Process]:
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, stdout=subprocess.DEVNULL) as server:
        try:
            while not any(c.laddr.port == port for c in psutil.Process(server.pid).net_connections()):
                assert server.poll() is None, "the server has ended"
                time.sleep(0.1)
            for _ in range(2):  # the first may wait for the model, and the second warms every worker
                uvloop.run(load(port, body, 1.5))
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


@contextmanager
def predicting(commands: Sequence[list[object]], **variables: str) -> Iterator[Callable[[float], float]]:
    """Start copies of `predict_alone.py`. Gives a function that runs them for some seconds, and adds up their rates."""
    options = {"env": os.environ | variables, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **options)) for command in commands]

        def rate(seconds: float) -> float:
            for process in processes:
                print(seconds, file=process.stdin, flush=True)
            return sum(float(process.stdout.readline()) for process in processes)

        rate(0.1)  # waits for the model
        yield rate


def compare(
    title: str, commands: Mapping[str, list[object]], body: object, alone: Sequence[list[object]] = (), **variables: str
) -> None:
    """Each of `commands` ends with what comes before its port. `alone` has a `predict_alone.py` for each worker."""
    ports = dict(zip(commands, range(9000, 9100), strict=False))
    with ExitStack() as stack:
        for name, (*command, before_port) in commands.items():
            stack.enter_context(running([*command, f"{before_port}{ports[name]}"], ports[name], body, **variables))
        alone_rate = stack.enter_context(predicting(alone, **variables))
        rounds = []
        alone_rates = []
        for _ in range(ROUNDS):
            rounds.append({name: uvloop.run(load(port, body, ROUND_S)) for name, port in ports.items()})
            alone_rates.append(alone_rate(ROUND_S))
    rows = {name: list(map(statistics.median, zip(*(r[name] for r in rounds), strict=True))) for name in ports}
    (peer, _), (ours, _) = rows.values()
    figures = "; ".join(f"{name} {rate:,.0f} a second, p99 {p99:.1f} ms" for name, (rate, p99) in rows.items())
    print(f"{title}: {figures}: {ours / peer:.2f}x", flush=True)
    if alone:
        most = statistics.median(alone_rates)
        print(f"    predict alone {most:,.0f} a second, of which Trainshed reaches {ours / most:.0%}", flush=True)


def memory(serve: list[object], body: object) -> None:
    with running([*serve, "--port=9200"], 9200, body, PREDICT="NumPy") as server:
        sizes, count = [], 0.0
        while count < 100_000:
            count += uvloop.run(load(9200, body, 1))[0]
            sizes.append((count, sum(p.memory_info().rss for p in (server, *server.children(recursive=True))) / 1e6))
    print("memory: " + ", ".join(f"{size:.1f} MB after {count:,.0f}" for count, size in (sizes[0], sizes[-1])))


def trained(scratch: Path, python: Path) -> None:
    """The sentiment model's weights do not bear on its speed."""
    job = trainshed.submit(REPOSITORY / "examples/regression", python=str(python)).check()
    with tarfile.open(job.model_path) as archive:
        archive.extractall(scratch / "regression", filter="data")
    (code := scratch / "code").mkdir()
    (code / "train.py").write_bytes((REPOSITORY / "examples/sentiment/train.py").read_bytes())
    (code / "untrained.py").write_text(UNTRAINED)
    trainshed.submit(code / "untrained.py", name="sentiment", framework="tensorflow", distribution="mpi").check()


def main() -> None:
    peer = peer_environment("flask", PEER) / "bin"
    with scratch_home() as scratch:
        trained(scratch, peer / "python")  # before the network goes, this builds the environments
    cut_off_network()
    print(hardware())
    with scratch_home() as scratch:
        trained(scratch, peer / "python")
        model, row = scratch / "regression", [[59, 2, 32.1, 101, 157, 93.2, 38, 4, 4.86, 87]]
        bare = [TRAINSHED, "serve", model, "--python", peer / "python"]
        serve = [*bare, "--entry-point", RANKS / "handlers.py"]
        flask = [peer / "gunicorn", "-k", "gevent", "--log-level=error", "--pythonpath", RANKS, "handlers:app()"]
        for predict in ("NumPy", "scikit-learn", "the default"):
            for workers in (1, 2):
                commands = {
                    "Flask": [*flask, "--workers", workers, "--bind=127.0.0.1:"],
                    "Trainshed": [*(bare if predict == "the default" else serve), "--workers", workers, "--port="],
                }
                settings = {"PREDICT": predict, "SM_MODEL_DIR": str(model), "OMP_NUM_THREADS": "1"}
                loop = [peer / "python", RANKS / "predict_alone.py", json.dumps(row)]
                alone = [loop] * workers if predict == "scikit-learn" else []
                compare(f"{predict}, workers: {workers}", commands, row, alone, **settings)
        memory(serve, row)
        review = {"instances": [[random.Random(n).randrange(20000) for n in range(400)]]}
        sentiment = [TRAINSHED, "serve", "sentiment"]
        commands = {"one by one": [*sentiment, "--max-batch=1", "--port="], "batched": [*sentiment, "--port="]}
        compare("the sentiment model", commands, review)


if __name__ == "__main__":
    main()
