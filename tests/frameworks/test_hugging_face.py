"""Hugging Face: the default handlers, models of the hub, and the example. The hub is on loopback, its model tiny."""

import json
import random
import shutil
import sys

import pytest

from support.endpoints import CSV, LINES, serving
from support.hub import Hub
from support.shed import REPOSITORY, reports

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

TINY = REPOSITORY / "tests/programs/tiny_transformer.py"
TEXTS = ["splendid film", "dreadful, the plot"]
OWN_MODEL_FN = """
import os, transformers
from sagemaker_huggingface_inference_toolkit import content_types, decoder_encoder
def model_fn(folder):
    assert "flax_model.msgpack" not in os.listdir(folder)
    return transformers.pipeline("text-classification", folder)
def output_fn(prediction, accept):
    return decoder_encoder.encode([row["label"] for row in prediction], content_types.JSON)
"""


@pytest.fixture(autouse=True)
def own_cache(shed):
    """Keep the tests away from the real hub, and from the user's downloads."""
    shed.use_index()
    shed.env = {name: value for name, value in shed.env.items() if not name.startswith("HF_")}
    shed.env |= {"HF_HOME": str(shed.root / "hf"), "HF_ENDPOINT": "http://127.0.0.1:1"}


def make_model(shed):
    """Run the job that makes the model, which is then also in got/model. Returns its own answers for `TEXTS`."""
    script = shed.write("code/train.py", TINY.read_bytes())
    # For a job, this variable names the model to start from. Serving must not take it for the job's result.
    result = shed.cli("run", script, "--name", "job", "--framework", "huggingface", "--env", "HF_MODEL_ID=base/model")
    shed.cli("get", "job", "got")
    return [pytest.approx(row, abs=1e-5) for row in reports(result.stdout)["algo-1"]]


def test_a_model_of_the_hub_is_served_by_the_default_handlers(shed):
    own = make_model(shed)
    with Hub({("team/tiny", "v2"): shed.work / "got/model"}, token="secret") as hub:
        shed.env["HF_ENDPOINT"] = hub.address
        with serving(shed, "hf://team/tiny@v2", "--env", "HF_API_TOKEN=secret") as endpoint:
            assert endpoint.invoke({"inputs": TEXTS}).value == own
            assert endpoint.invoke({"text": TEXTS[0]}).value == own[0]
            both = endpoint.invoke({"inputs": TEXTS[0], "parameters": {"top_k": 2}})
            assert '{"label":"dålig","score":0.' in both.body.decode()
            assert len(both.value) == 2

            table = f'id,inputs\n1,{TEXTS[0]}\n2,"{TEXTS[1]}"\n'
            assert endpoint.invoke(table, CSV).value == own
            assert endpoint.invoke(table, CSV, Accept=CSV).body.startswith(b"label,score\r\n")
            lines = "".join(f"{json.dumps({'inputs': text})}\n" for text in TEXTS)
            assert endpoint.invoke(lines, LINES).value == [own[:1], own[1:]]

            endpoint.invoke(TEXTS[0], CSV).says(400, "CSV needs a header")
            endpoint.invoke(TEXTS[0], "text/html").says(400, "text/html")
            endpoint.invoke({"inputs": 7}).says(400, "Error")
            endpoint.invoke({"inputs": "film", "parameters": [1]}).says(400, '"parameters" must be an object')
    assert hub.downloads.count("model.safetensors") == 1


@pytest.mark.long
def test_jobs_and_served_models_share_their_downloads(shed):
    own = make_model(shed)
    shed.write("got/model/flax_model.msgpack")
    shed.write("own.py", OWN_MODEL_FN)
    shed.write("texts.csv", f'id,inputs\n1,{TEXTS[0]}\n2,"{TEXTS[1]}"\n')
    predict = ("predict", "hf://team/tiny", "--input", "texts.csv", "--output", "out.jsonl")
    with Hub({("team/tiny", "main"): shed.work / "got/model"}) as hub:
        shed.env["HF_ENDPOINT"] = hub.address
        load = "import transformers; transformers.pipeline('text-classification', 'team/tiny')"
        shed.run(load, "--framework", "huggingface", name="download")
        shed.cli(*predict, "--entry-point", "own.py")
        assert json.loads((shed.work / "out.jsonl").read_text()) == [row.expected["label"] for row in own]
        absent = shed.cli("serve", "hf://team/absent", "--port", "0", expect=1)
        assert 'cannot read "team/absent" from the Hugging Face Hub' in absent.stderr
    assert len(hub.downloads) == len(set(hub.downloads))
    shed.cli(*predict, env={"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"})
    assert list(map(json.loads, (shed.work / "out.jsonl").read_text().splitlines())) == own


@pytest.mark.long
def test_a_saved_model_is_served_with_single_handlers_or_refused_with_the_cure(shed):
    own = make_model(shed)
    with serving(shed, "job") as endpoint:
        assert endpoint.invoke({"inputs": TEXTS}).value == own
    shed.write("got/model/code/inference.py", "def predict_fn(data, model):\n    return model(data['review'])\n")
    with serving(shed, "got/model", "--env", "HF_TASK=feature-extraction") as endpoint:
        assert len(endpoint.invoke({"review": "film"}).value[0][0]) == 16
        endpoint.invoke({"inputs": "film"}).says(400, "KeyError: 'review'")

    def refusal(*flags):
        return shed.cli("serve", "got/model", "--port", "0", *flags, expect=1).stderr

    assert "--framework huggingface==4" in refusal("--env", "HF_TASK=summarization")
    for file in [*shed.work.glob("got/model/token*"), shed.work / "got/model/vocab.txt"]:
        file.unlink()
    assert "tokenizer.save_pretrained" in refusal()
    shed.write("got/model/config.json", '{"architectures": ["BertModel"]}')
    assert "BertModel does not tell the task. Set HF_TASK" in refusal()


@pytest.mark.long
def test_the_example_fine_tunes_a_model_and_serves_it(shed):
    make_model(shed)
    example = shutil.copytree(
        REPOSITORY / "examples/fine_tuning", shed.work / "example", ignore=shutil.ignore_patterns("data")
    )
    chance = random.Random(0)
    for split in ("train", "test"):
        for number in range(200):
            label, verdict = [("neg", "dreadful"), ("pos", "splendid")][number % 2]
            words = [*chance.choices(["the", "film", "plot", "<br />"], k=5), verdict]
            shed.write(f"aclImdb/{split}/{label}/{number}_5.txt", " ".join(words))
    archive = shutil.make_archive(shed.work / "reviews", "gztar", shed.work, "aclImdb")
    prepare = (example / "prepare.py", archive)
    assert "hold 200 such reviews" in shed.cli(*prepare, program=sys.executable, expect=1).stderr
    shed.cli(*prepare, "--train", "200", "--test", "20", program=sys.executable)
    with Hub({("team/tiny", "main"): shed.work / "got/model"}) as hub:
        settings = ("--hp", "model=team/tiny", "--hp", "learning-rate=0.01", "--hp", "epochs=5")
        shed.cli("run", example, "--name", "tuned", *settings, env={"HF_ENDPOINT": hub.address})
    assert shed.show("tuned")["FinalMetricDataList"][0]["Value"] == 1
    with serving(shed, "tuned") as endpoint:
        texts = ["the film splendid", "the plot " * 600 + "dreadful"]
        answers = endpoint.invoke({"inputs": texts, "parameters": {"truncation": True}}).value
    assert [answer["label"] for answer in answers] == ["positive", "negative"]


@pytest.mark.long
def test_images_and_audio_are_served_as_their_pipelines_take_them(shed):
    shed.env["PIP_EXTRA_INDEX_URL"] = " "  # such an index may hold only that wheel of soundfile which has no library
    script = shed.write("code/train.py", (REPOSITORY / "tests/programs/tiny_media_models.py").read_bytes())
    own = reports(shed.cli("run", script, "--name", "job", "--framework", "huggingface").stdout)["algo-1"]
    shed.cli("get", "job", "got")
    for kind, file, content_type in (("image", "picture.png", "image/png"), ("audio", "tone.wav", "audio/x-audio")):
        flags = ("--framework", "huggingface", "--env", f"HF_TASK={kind}-classification")
        with serving(shed, f"got/model/{kind}", *flags) as endpoint:
            answer = endpoint.invoke((shed.work / "got/model" / file).read_bytes(), content_type).value
            assert answer == [pytest.approx(row, abs=1e-3) for row in own[kind]]
            endpoint.invoke(b"neither", content_type).says(400, "file" if kind == "audio" else "image")
