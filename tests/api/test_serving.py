"""The server, with handlers that need no framework: requests, limits, workers, archives and `predict`."""

import io
import json
import os
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from trainshed.core.errors import InputError
from trainshed.storage.unpacker import unpack

from support.endpoints import CSV, JSON, LINES, NPY, serving
from support.records import flipped
from support.shed import until

ADDING = """
import numpy as np
class Adder:
    n_features_in_ = 2
    def predict(self, rows): return np.sum(rows, 1)
def model_fn(folder): return Adder()
"""
OBEYING = """
import os, time
def model_fn(folder):
    assert not os.path.exists(os.environ.get("POISON", "")), "it is poisoned"
def transform_fn(model, body, content_type, accept):
    return str(eval(body)), "text/plain"
"""


def model(shed, handlers):
    return shed.write("model/code/inference.py", handlers).parents[1]


def test_every_format_goes_in_and_out_and_what_is_wrong_is_named(shed):
    with serving(shed, model(shed, ADDING)) as endpoint:
        assert endpoint.ask("GET", "/ping").status == 200
        saved = ["1,2\n3,4", "\ufeff1,2\r\n\r\n3, 4\r\n \r\n", '"1","2"\r3,4\r', "1,2\n3,4\n".encode("utf-16")]
        saved += ["1;2\n3;4", "1\t2\n3\t4", "1,2,\n3,4,"]
        bodies = [
            *((text, CSV) for text in saved),
            ("[1,2]\r\n\n[3,4]", LINES),
            (np.array([[1, 2], [3, 4]], ">i2"), NPY),
        ]
        for body, kind in (*bodies, ("\ufeff[[1,2],[3,4]]", "Application/JSON; charset=utf-8")):
            assert endpoint.invoke(body, kind).value == [3, 7]
        assert endpoint.invoke([1, 2], path="/endpoints/any/invocations").value == [3]
        answers = [endpoint.invoke([[1, 2]] * 2, Accept=f"image/png, {kind};q=0.5") for kind in (CSV, LINES, NPY)]
        assert [answers[0].body, answers[1].body, answers[2].value.tolist()] == [b"3\n3\n", b"3\n3\n", [3, 3]]
        for body, kind, cause in [
            ("[[1,", JSON, "not JSON"),
            ("[" * 100_000, JSON, "not JSON"),
            ("", CSV, "no rows"),
            ("1,2\n3", CSV, "Row 2 has 1 fields"),
            ("1,2,3", CSV, "rows of 2 values, and these have 3"),
            ("1,é", CSV, "cannot take this input"),
            (b"1,\xff", CSV, "not UTF-8"),
            ("[1,2]\n[", LINES, "Line 2 is not JSON"),
            ([[1, 2], [3]], JSON, "rows of one length"),
            (np.array([{}]), NPY, "pickled"),
            (b"\x93NUMPY", NPY, "not an NPY array"),
        ]:
            endpoint.invoke(body, kind).says(400, cause)
        endpoint.invoke("1,2", "text/xml").says(415, "text/xml")
        endpoint.invoke([1, 2], Accept="image/png").says(406, "image/png")
        endpoint.ask("GET", "/invocations").says(405, "POST")
        endpoint.ask("GET", "/v1/models/model").says(404, "SavedModels")
        endpoint.invoke([1, 2], Origin="https://elsewhere.example").says(403, "other sites")
        assert (endpoint.metric('requests_total{status="400"}'), endpoint.metric("worker_restarts")) == (11, 0)


def test_a_jobs_own_script_serves_it_with_a_real_model_folder_and_a_context(local_shed):
    local_shed.write("code/helper.py", "word = 'helped'")
    local_shed.write(
        "code/train.py",
        """
        import os
        def model_fn(folder, context): return [folder, open(f"{folder}/weights").read(), os.environ["KEPT"]]
        def input_fn(body, content_type): return repr(body)
        def predict_fn(data, model, context):
            import helper
            return [data, *model, helper.word, context.custom_attributes]
        def output_fn(prediction, accept): return {"accept": accept, "all": prediction}
        if __name__ == "__main__":
            open(os.environ["SM_MODEL_DIR"] + "/weights", "w").write("trained")
            open(os.environ["SM_MODEL_DIR"] + "/" + os.environ["MARK"], "w").close()
        """,
    )
    mark = f"MARK={local_shed.root.name}"  # other tests' models are in the same cache
    local_shed.cli("run", "code/train.py", "--name", "job", "--env", "KEPT=yes", "--env", mark)
    with serving(local_shed, "job") as endpoint:
        local_shed.cli("rm", "job")
        answer = endpoint.invoke("\ufeffé\r\n\r\n", CSV, X_Amzn_SageMaker_Custom_Attributes="a=1").value
        data, folder, *rest = answer["all"]
        assert (answer["accept"], data, rest) == (JSON, "'é\\n'", ["trained", "yes", "helped", "a=1"])
        assert (folder == "/opt/ml/model") == local_shed.has_opt_ml
        assert endpoint.invoke("é", "image/png").value["all"][0] == repr("é".encode())
        [unpacked] = local_shed.cache.glob(f"serving/*/model/{local_shed.root.name}")
    assert not unpacked.parent.exists()


def test_the_server_outlives_exceptions_deaths_hangs_and_large_bodies(shed):
    with serving(shed, model(shed, OBEYING), "--timeout", "1.5", "--max-body", "100") as endpoint:
        first = endpoint.invoke("os.getpid(), time.time()").body
        endpoint.invoke("1 / 0").says(500, "ZeroDivisionError")
        endpoint.invoke("exit(3)").says(500, "SystemExit")
        endpoint.invoke("1" * 101).says(413, "over 100 bytes")
        endpoint.ask("POST", "/invocations", iter([b"1" * 60] * 2)).says(413, "over 100 bytes")
        with ThreadPoolExecutor(20) as pool:
            replies = list(pool.map(endpoint.invoke, [*"123456789", "os.abort()", *"123456789"]))
        replies.pop(9).says(500, "was killed by SIGABRT")
        assert b"".join(reply.body for reply in replies) == b"123456789" * 2
        endpoint.invoke("time.sleep(600)").says(504, "within 1.5 s")
        assert endpoint.invoke("os.getpid(), time.time()").body != first
        assert endpoint.metric("worker_restarts") == 2


def test_workers_that_run_pip_as_they_load_take_turns(shed):
    busy = str(shed.work / "busy")
    installing = f"""
        import os, subprocess, sys, time
        subprocess.run([sys.executable, "-m", "pip", "install", "--help"], check=True, stdout=subprocess.DEVNULL)
        os.mkdir({busy!r})
        import pip._internal.commands.install  # a second pip of one worker does not wait for the first
        time.sleep(0.5)
        os.rmdir({busy!r})
    """
    shed.write("model/code/installing.py", installing)
    with serving(shed, model(shed, f"import installing\n{ADDING}"), "--workers", "2") as endpoint:
        assert endpoint.invoke([[1, 2]]).value == [3]


def test_a_full_queue_gives_503_and_sigterm_answers_the_rest(shed):
    gate = shed.work / "gate"
    waiting = f"[time.sleep(0.01) for _ in iter(lambda: os.path.exists({str(gate)!r}), True)] and 'done' or 'done'"
    with (
        serving(shed, model(shed, OBEYING), "--workers", "2", "--max-queue", "3") as endpoint,
        ThreadPoolExecutor(5) as pool,
    ):
        asked = []
        for count in range(1, 6):
            asked.append(pool.submit(endpoint.invoke, waiting))
            until(lambda n=count: endpoint.metric("batch_requests_sum") + endpoint.metric("queued_requests") == n, "")
        endpoint.invoke("1").says(503, "3 requests are waiting")
        assert endpoint.ask("GET", "/ping").status == 200
        endpoint.process.send_signal(signal.SIGTERM)
        until(lambda: not any(c.status == "LISTEN" for c in psutil.Process(endpoint.process.pid).net_connections()), "")
        gate.touch()
        assert [future.result().body for future in asked] == [b"done"] * 5
        assert endpoint.process.wait() == 0


def test_a_killed_server_leaves_no_worker(local_shed):
    with serving(local_shed, model(local_shed, OBEYING)) as endpoint:
        endpoint.invoke("os.system('setsid sleep 600 &')")
        endpoint.process.kill()
    until(lambda: not local_shed.processes(), "no process is left", 20)


def test_a_token_is_needed_once_there_is_one(shed):
    with serving(shed, model(shed, OBEYING), env={"TRAINSHED_SERVE_TOKEN": "t" * 16}) as endpoint:
        assert [endpoint.ask("GET", path).status for path in ("/ping", "/metrics")] == [200, 401]
        endpoint.invoke("1", Authorization="Bearer é").says(401, "token")
        asked = "os.environ.get('TRAINSHED_SERVE_TOKEN')"
        assert endpoint.invoke(asked, Authorization=f"Bearer {'t' * 16}").body == b"None"


def test_beyond_loopback_a_token_is_made(shed):
    if not shed.private:
        pytest.skip("needs a network namespace, since it listens on every interface")
    shed.prefix = ["unshare", "--map-root-user", "--net"]
    with serving(shed, model(shed, OBEYING), "--host", "0.0.0.0") as endpoint:
        assert endpoint.process.stdout.readline().startswith("Authorization: Bearer ")


def test_a_model_that_cannot_be_served_ends_the_command_with_the_reason(shed):
    def ending(*args, expect, **options):
        process = shed.popen("serve", *args, "--port", "0", **options)
        last_line = process.communicate()[1].splitlines()[-1]
        assert process.returncode == expect
        return last_line

    shed.run("")
    assert "saved nothing" in ending("job", expect=2)
    assert 'Did you mean "job"?' in ending("jobb", expect=2)
    assert "does not exist" in ending("absent.tar.gz", expect=2)
    assert "not a whole .tar.gz" in ending("code/train.py", expect=2)
    assert "There is no model_fn" in ending("code", expect=1)
    assert "does not load: AssertionError: it is poisoned" in ending(
        model(shed, OBEYING), "--env", "POISON=/", expect=1
    )
    assert "Define one or the other" in ending(model(shed, f"{OBEYING}input_fn = print"), expect=1)
    assert "was killed by SIGABRT" in ending(model(shed, "import os; os.abort()"), expect=1)


def archive(path, *members):
    """Each member is a name, a kind, and a content or a link's text."""
    with tarfile.open(path, "w:gz") as file:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, text[:99], len(text) * (kind == tarfile.REGTYPE)
            file.addfile(member, io.BytesIO(text.encode()))
    return path


FILE, LINK, HARD = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ([("../out", FILE, "")], "leads outside"),
        ([("{outside}/out", FILE, "")], "leads outside"),
        ([("link", LINK, "..")], "leads outside"),
        ([("link", LINK, "{outside}")], "leads outside"),
        ([("a/up", LINK, ".."), ("b", LINK, "a/up/..")], "leads outside"),
        ([("link", LINK, ".."), ("link/out", LINK, "x")], "below a link"),
        ([("link", LINK, ".."), ("link/out", FILE, "")], "File exists"),
        ([("hard", HARD, "../model.tar.gz")], "leads outside"),
        ([("fifo", tarfile.FIFOTYPE, "")], "a device or a FIFO"),
        ([("a", FILE, "x" * 600), ("b", HARD, "a")], "unpacks to over 1.0 kB"),
    ],
)
def test_a_hostile_archive_is_refused(tmp_path, members, complaint):
    filled = [(name.format(outside=tmp_path), kind, text.format(outside=tmp_path)) for name, kind, text in members]
    with pytest.raises(InputError, match=complaint):
        unpack(archive(tmp_path / "model.tar.gz", *filled), tmp_path / "model", 1000)
    assert sorted(os.listdir(tmp_path)) == ["model", "model.tar.gz"]


def test_an_archive_with_one_changed_bit_is_refused(tmp_path):
    with tarfile.open(path := tmp_path / "model.tar.gz", "w:gz", compresslevel=0) as file:
        file.add(__file__, "weights")
    path.write_bytes(flipped(path.read_bytes(), 3000))
    with pytest.raises(InputError, match="CRC check failed"):
        unpack(path, tmp_path / "model", 10**6)


def test_an_archive_with_links_inside_it_is_served_from_s3(shed, bucket):
    members = [("./real.py", FILE, ADDING), ("code/inference.py", LINK, "../real.py"), ("copy.py", HARD, "real.py")]
    bucket.put({"model.tar.gz": archive(shed.work / "made.tar.gz", *members).read_bytes()})
    with serving(shed, f"{bucket.uri}/model.tar.gz") as endpoint:
        assert endpoint.invoke([[1, 2]]).value == [3]
    assert "no such object" in shed.cli("serve", f"{bucket.uri}/absent", "--port", "0", expect=2).stderr


def test_files_are_predicted_in_order_however_they_were_saved(shed):
    rows, folder = np.arange(2000).reshape(-1, 2), model(shed, ADDING)
    text = "".join(f"{a},{b}\n" for a, b in rows)
    shed.write("in/plain.csv", text)
    shed.write("in/deep/Excel é.CSV", f'"a\nb",c\n{text},\n\n'.replace("\n", "\r\n").encode("utf-16"))
    shed.write("in/rows.jsonl", "\ufeff" + "\n".join(map(json.dumps, rows.tolist())))
    shed.write("in/.DS_Store", "junk")
    np.save(shed.work / "in/rows.npy", rows)
    result = shed.cli("predict", folder, "--input", "in", "--output", "out", "--workers", "2", "--rows", "7")
    assert "Excel é.CSV: its first row is taken for a header" in result.stderr
    outputs = [path for path in (shed.work / "out").rglob("*") if path.is_file()]
    assert [np.loadtxt(path).tolist() for path in outputs] == [rows.sum(1).tolist()] * 4

    (shed.work / "link").symlink_to("/dev/stdout")
    gaps = shed.cli("predict", folder, "--input", shed.write("gaps.csv", "1,2\n,\n3,4\n"), "--output", "link")
    assert gaps.stdout.lower().split()[:3] == ["3.0", "nan", "7.0"]

    kept = shed.write("kept.csv", "earlier")
    wrong = ("predict", folder, "--input", shed.write("wrong.csv", f"{text}\n1,2,3\n"), "--output")
    assert (
        "wrong.csv, lines 769 to 1002: line 1002 has 3 fields, and line 769" in shed.cli(*wrong, kept, expect=2).stderr
    )
    assert kept.read_text() == "earlier"
    assert "must lie outside the input" in shed.cli(*wrong, "wrong.csv", expect=2).stderr
