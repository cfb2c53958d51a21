"""Whatever our own parsers are given, they understand it or refuse it in words. Record framing has its own file."""

import copy
import json
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st
from starlette.requests import Request

import trainshed
from trainshed.aws_api import signatures
from trainshed.aws_api.access import Access
from trainshed.channels import manifests
from trainshed.core import wire
from trainshed.core.events import Output
from trainshed.operations import shapes, translation, tuning_translation
from trainshed.operations.refusals import ApiError
from trainshed.storage.transfers.blobs import StorageError
from trainshed.supervisor.metrics import MetricScanner
from trainshed.tuning.sampling import Sampler
from trainshed.tuning.search import parse_search
from trainshed_job.serving import formats
from trainshed_job.serving.messages import RefusalError

from support.api import ROLE, channel
from support.shed import REPOSITORY

JOB_FILE = (REPOSITORY / "tests/formats/job-1.toml").read_text()
ACCESS = Access("KEY", "secret", "token")
ODD = [
    "",
    " ",
    "\0",
    "\n",
    '"',
    "'",
    "\\",
    "[",
    "]",
    "{",
    "}",
    "=",
    ",",
    "-1",
    "0",
    "1e999",
    "nan",
    "~x",
    "s3://",
    "../",
    "é",
    "\ufeff",
]
ODD += ["true", "[]", "{}", "9" * 30, "9" * 5000, "(", "*"]
texts = st.sampled_from(ODD) | st.text(max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def mistyped(draw, text):
    for _ in range(draw(st.integers(1, 2))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(texts) + text[start + draw(st.integers(0, 12)) :]
    return text


@st.composite
def altered(draw, document):
    """With one member, at any depth, replaced or left out."""

    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    found = list(places(document := copy.deepcopy(document)))
    node, key = found[draw(st.integers(0, len(found) - 1))]
    if draw(st.integers(0, 4)):
        node[key] = draw(texts if isinstance(node[key], str) and draw(st.booleans()) else values)
    else:
        del node[key]
    return document


@pytest.fixture(scope="module")
def job_file(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "job.toml"


@given(text=mistyped(JOB_FILE), encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_job_files(job_file, text, encoding):
    job_file.write_text(text, encoding)
    with suppress(trainshed.InputError):
        spec = trainshed.load_spec(job_file)
        assert wire.encode(wire.decode(wire.encode(spec), trainshed.JobSpec)) == wire.encode(spec)


names = st.text("abcxyz_", min_size=1, max_size=6)
words = st.text("ab é=#'\"\\", max_size=6)


@given(
    st.dictionaries(names, st.integers(-9999, 9999) | st.booleans() | words, max_size=3),
    st.integers(1, 8),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_sound_job_file_is_read_however_it_was_saved(job_file, hyperparameters, hosts, encoding, line_end):
    lines = ['entry_point = "train.py"', f"hosts = {hosts}", "[hyperparameters]"]
    lines += [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in hyperparameters.items()]
    job_file.write_bytes(line_end.join(lines).encode(encoding))
    spec = trainshed.load_spec(job_file)
    assert (spec.hosts, spec.hyperparameters) == (hosts, hyperparameters)


RANGES = {"a": {"min": 1, "max": 200}, "b": {"min": 0.1, "max": 0.9, "scale": "reverse_log"}, "c": [1, [2]]}


@given(altered({"objective": "loss", "goal": "minimize", "ranges": RANGES, "seed": 1, "strategy": "random"}))
def test_a_search_that_is_accepted_can_be_drawn_from(table):
    with suppress(trainshed.InputError):
        search = parse_search(table, trainshed.JobSpec("train.py", metrics={"loss": "(.*)"}))
        for name, value in Sampler(search).ask(0).items():
            assert isinstance(each := search.ranges[name], list) or each.min <= value <= each.max


@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from(["auto", "linear", "log"]), st.integers(0, 99))
def test_a_sound_search_is_accepted_and_drawn_from(low, width, scale, seed):
    ranges = {"depth": {"min": low, "max": low + width, "scale": scale}, "kind": ["a", "b"]}
    table = {"objective": "loss", "goal": "maximize", "ranges": ranges, "seed": seed, "strategy": "random"}
    drawn = Sampler(parse_search(table, trainshed.JobSpec("train.py", metrics={"loss": "(.*)"}))).ask(0)
    assert drawn["depth"] in range(low, low + width + 1)
    assert drawn["kind"] in ("a", "b")


@given(st.lists(names, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_a_sound_manifest_gives_its_files_in_order(files, line_end):
    locations = [f"s3://bucket/folder/{file}" for file in files]
    plain = json.dumps([{"prefix": "s3://bucket/folder/"}, *files], indent=1).replace("\n", line_end)
    augmented = line_end.join(json.dumps({"source-ref": location}) for location in locations)
    for entries in (manifests.plain(plain, "s3://b/m"), manifests.augmented(augmented, "s3://b/m", ["source-ref"])):
        assert [entry.parts[0] for entry in entries] == locations


@given(mistyped('[{"prefix": "s3://b/p/"}, "a", "b/c"]'), mistyped('{"x-ref": "s3://b/a", "y": [1]}\n' * 2))
def test_a_manifest_in_s3_names_nothing_but_s3(plain, augmented):
    for entries in (manifests.plain(plain, "s3://b/m"), manifests.augmented(augmented, "s3://b/m", ["x-ref", "y"])):
        with suppress(StorageError):
            assert all(entry.parts[0].startswith("s3://") for entry in entries)


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False), st.text("a \x1b[m\b", max_size=6), st.sampled_from(["\n", "\r\n", "\r"]))
    ),
    st.data(),
)
def test_metric_lines_however_they_are_cut(lines, data):
    text = "".join(f"{noise} | loss={value};{end}" for value, noise, end in lines)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=5)))
    scanner = MetricScanner({"loss": "loss=(.*?);"}, pytest.fail)
    pieces = (Output(0, "algo-1", 0, text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    assert [point.value for piece in pieces for point in scanner.feed(piece)] == [value for value, *_ in lines]


def verify(method, url, headers):
    parts = urlsplit(url)
    listed = [(name.lower().encode(), value.encode()) for name, value in {"host": parts.netloc, **headers}.items()]
    scope = {"method": method, "raw_path": parts.path.encode(), "query_string": parts.query.encode()}
    request = Request({"type": "http", "headers": listed, **scope})
    signatures.check_claim(claim := signatures.claim_of(request), request, ACCESS)
    nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    signatures.check_signature(claim, request, ACCESS, nothing)


@given(
    st.text(max_size=9),
    st.dictionaries(texts, texts, max_size=3),
    st.text("a ,;", max_size=6),
    st.booleans(),
    st.data(),
)
def test_what_botocore_signs_is_let_in_and_no_change_of_it(key, query, note, is_s3, data):
    path = f"/bucket/{quote(key)}" if is_s3 else f"/endpoints/a{quote(key, safe='')}/invocations"
    request = AWSRequest(
        "PUT", f"http://127.0.0.1:1{path}?{urlencode(query, quote_via=quote)}", {"x-amz-meta-note": note}
    )
    (S3SigV4Auth if is_s3 else SigV4Auth)(Credentials("KEY", "secret"), "s3" if is_s3 else "sagemaker", "x").add_auth(
        request
    )
    verify("PUT", request.url, headers := dict(request.headers))
    name = data.draw(st.sampled_from(["Authorization", "X-Amz-Date"]))
    changed = data.draw(
        mistyped(headers[name]).filter(lambda text: text.replace(" ", "") != headers[name].replace(" ", ""))
    )
    for wrong in (
        ("GET", request.url, headers),
        ("PUT", f"{request.url}&more=1", headers),
        ("PUT", request.url, headers | {name: changed}),
    ):
        with pytest.raises(ApiError):
            verify(*wrong)


TRAINING = {
    "TrainingJobName": "job",
    "RoleArn": ROLE,
    "AlgorithmSpecification": {
        "TrainingImage": "pytorch-training:2.3.0-cpu",
        "TrainingInputMode": "File",
        "MetricDefinitions": [{"Name": "loss", "Regex": "(.*)"}],
    },
    "HyperParameters": {
        "sagemaker_program": '"train.py"',
        "sagemaker_submit_directory": '"s3://bucket/code.tar.gz"',
        "sagemaker_mpi_enabled": "true",
        "sagemaker_mpi_num_processes": "4",
        "sagemaker_mpi_num_of_processes_per_host": "2",
        "sagemaker_mpi_custom_mpi_options": '"-x A=1"',
    },
    "InputDataConfig": [channel("train", "s3://bucket/train", ShuffleConfig={"Seed": 1})],
    "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
    "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 2},
    "StoppingCondition": {"MaxRuntimeInSeconds": 1},
    "ProfilerConfig": {"ProfilingParameters": {"DetailedProfilingConfig": '{"StartStep": 5}'}},
}
TUNING = {
    "Strategy": "Bayesian",
    "HyperParameterTuningJobObjective": {"Type": "Minimize", "MetricName": "loss"},
    "ResourceLimits": {"MaxParallelTrainingJobs": 1},
    "ParameterRanges": {"IntegerParameterRanges": [{"Name": "a", "MinValue": "1", "MaxValue": "2"}]},
}


@given(altered(TRAINING), altered(TUNING))
def test_requests_to_the_api(training, tuning):
    model = shapes.service_model("sagemaker")
    with suppress(ApiError, trainshed.InputError):
        shapes.validate(training, model.operation_model("CreateTrainingJob").input_shape)
        spec = translation.with_spec(training, lambda spec, _: spec)
        assert spec.hyperparameters == training["HyperParameters"]
        assert all(
            place.startswith("s3://")
            for place in (spec.source_dir, spec.output, *(c.source for c in spec.channels.values()))
        )
    with suppress(ApiError, trainshed.InputError):
        shapes.validate(tuning, model.shape_for("HyperParameterTuningJobConfig"))
        assert (
            parse_search(
                tuning_translation.search_table(tuning), trainshed.JobSpec("a", metrics={"loss": "(.*)"})
            ).count
            > 0
        )


@given(st.dictionaries(names, words.map(json.dumps), max_size=3), st.integers(1, 86_400), st.integers(2, 99))
def test_sound_requests_to_the_api_are_accepted(hyperparameters, seconds, highest):
    model = shapes.service_model("sagemaker")
    training = copy.deepcopy(TRAINING)
    training["HyperParameters"] |= hyperparameters
    training["StoppingCondition"]["MaxRuntimeInSeconds"] = seconds
    shapes.validate(training, model.operation_model("CreateTrainingJob").input_shape)
    spec = translation.with_spec(training, lambda spec, _: spec)
    assert (spec.hyperparameters, spec.max_run, spec.hosts) == (training["HyperParameters"], seconds, 2)

    tuning = copy.deepcopy(TUNING)
    tuning["ResourceLimits"]["MaxNumberOfTrainingJobs"] = 3
    tuning["ParameterRanges"]["IntegerParameterRanges"][0]["MaxValue"] = str(highest)
    shapes.validate(tuning, model.shape_for("HyperParameterTuningJobConfig"))
    search = parse_search(tuning_translation.search_table(tuning), trainshed.JobSpec("a", metrics={"loss": "(.*)"}))
    assert (search.ranges["a"].max, search.count) == (highest, 3)


@given(st.sampled_from(formats.TYPES), st.data())
def test_bodies_for_a_model(kind, data):
    rows = [[1.5, 2], [3, -4]]
    sound = formats.encode(rows, kind).body

    def read(body):
        value = formats.decode(body, kind)
        return formats.as_array(formats.numbers(value) if kind == formats.CSV else value, float)

    assert read(sound).tolist() == rows
    with suppress(RefusalError):
        json.dumps(read(data.draw(mistyped(sound.decode("latin-1"))).encode("latin-1", "replace")).tolist())
