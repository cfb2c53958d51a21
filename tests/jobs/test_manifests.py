"""Manifests as people save them, and as they get them wrong."""

import json

import pytest

from trainshed import Channel
from trainshed.channels.catalog import Catalog
from trainshed.core.reporter import SILENT

from support.shed import reports, train

PLAIN = '[\n{"prefix": "data/"},\n"sub/é b",\n"a"\n]\n'
AUGMENTED = '{"source-ref": "data/sub/é b", "label": 1}\n{"source-ref": "data/a", "label": "ü"}\n'
AS_PLAIN = {"data_type": "ManifestFile"}
AS_AUGMENTED = {"data_type": "AugmentedManifestFile", "attribute_names": ["source-ref", "label"]}
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
}


@pytest.fixture(autouse=True)
def data(shed):
    for name in ("a", "sub/é b", "unlisted"):
        shed.write(f"data/{name}", name)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("text", "settings"), [(PLAIN, AS_PLAIN), (AUGMENTED, AS_AUGMENTED)], ids=["plain", "augmented"]
)
def test_a_manifest_reads_alike_however_it_was_saved(shed, text, settings, saved):
    def items(content):
        return Catalog(Channel(str(shed.write("manifest", content)), "Pipe", **settings)).items(SILENT)

    assert len(clean := items(text.encode())) == 2
    assert items(SAVED[saved](text)) == clean


def test_a_channel_holds_what_its_manifest_lists_and_writes_stay_in_it(any_shed):
    for name in ("a", "sub/é b", "unlisted"):
        any_shed.write(f"data/{name}", name)
    any_shed.write("code/manifest", PLAIN.replace("data/", "../data/").replace('"a"', '"a", "a", "sub/../a"'))
    script = """
        os.chdir(env["SM_CHANNEL_TRAIN"])
        files = [path for path in Path().rglob("*") if path.is_file()]
        report({str(path): path.read_text() for path in files})
        for path in files: path.write_text("spoilt")
    """
    seen = any_shed.report(script, *train("code/manifest", **AS_PLAIN))
    assert seen == {"a": "a", "sub/é b": "sub/é b", "sub/%2E%2E/a": "a"}
    assert (any_shed.work / "data/a").read_text() == "a"


@pytest.mark.parametrize(
    ("text", "settings", "complaint"),
    [
        (AUGMENTED + '\n{"source-ref": "data/a",}', AS_AUGMENTED, "manifest, line 4 is not JSON"),
        (AUGMENTED + '{"source-ref": "data/a", "lable": 1}', AS_AUGMENTED, 'line 3 has no "label". Did you mean'),
        ('{"source-ref": 7, "label": 1}', AS_AUGMENTED, 'line 1: "source-ref" must name a file, not 7'),
        ('{"source-ref": "http://x/y", "label": 1}', AS_AUGMENTED, "line 1: a location must be a local path or"),
        ('{"source-ref": "a\\u0000", "label": 1}', AS_AUGMENTED, "cannot be the name of a file"),
        ("[1]", AS_AUGMENTED, "line 1 must be a JSON object"),
        ("[" * 100_000, AS_AUGMENTED, "nested too deeply"),
        ("\n\n", AS_AUGMENTED, "lists nothing"),
        (AUGMENTED, AS_AUGMENTED | {"mode": "File"}, 'Set channels.train.mode = "Pipe"'),
        (AUGMENTED, AS_AUGMENTED | {"attribute_names": []}, "attribute_names must say what to send"),
        (AUGMENTED, {"attribute_names": ["label"]}, 'needs data_type = "AugmentedManifestFile"'),
        (AUGMENTED, AS_PLAIN, 'set data_type = "AugmentedManifestFile"'),
        ('["a"]', AS_PLAIN, 'starts with {"prefix"'),
        (PLAIN.replace('"a"', "null"), AS_PLAIN, "entry 3 must be the name of a file, not null"),
        (PLAIN.replace(",\n", "\n", 1), AS_PLAIN, "line 3 is not JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_manifest_is_refused_with_its_line(shed, text, settings, complaint):
    shed.write("manifest", text)
    flags = train("manifest", **{key: json.dumps(value) for key, value in ({"mode": "Pipe"} | settings).items()})
    assert complaint in shed.refused("run", shed.script(""), *flags)


def test_a_listed_object_that_is_missing_is_named_before_the_script_starts(shed, bucket):
    bucket.put({"a": b"1", "list": json.dumps([{"prefix": f"{bucket.uri}/"}, "a", "b", "c"])})
    result = shed.run("report(0)", *train(f"{bucket.uri}/list", "Pipe", **AS_PLAIN), expect=1)
    assert f"{bucket.uri}/list, entry 3: there is no file {bucket.uri}/b (nor 1 more)" in result.stdout
    assert not reports(result.stdout)


def test_a_manifest_in_s3_must_exist_and_cannot_name_this_machines_files(shed, bucket):
    bucket.put({"list": json.dumps([{"prefix": f"{shed.work}/data/"}, "a"])})
    for key, complaint in (("list", "can name only s3:// locations"), ("absent", "there is no such object")):
        assert complaint in shed.refused("run", shed.script(""), *train(f"{bucket.uri}/{key}", **AS_PLAIN))
