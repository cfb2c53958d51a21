"""Short runs of the data-parallel examples, on two ranks and data in the publishers' layouts."""

import json
import random
import re
import shutil
import struct
import sys
import tarfile
import zlib

import numpy as np
import pytest

from support.endpoints import CSV, NPY, serving
from support.shed import REPOSITORY, archived, shared

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

SKY, ROAD, CAR, VOID = 0, 3, 8, 11
COLOURS = {SKY: (90, 150, 250), ROAD: (70, 70, 70), CAR: (220, 30, 30), VOID: (0, 0, 0)}
SCENE_WIDTH, SCENE_HEIGHT = 36, 28  # not multiples of 8, the scale of ENet's innermost stage
CAMVID_SPLITS = ("train", "val", "test")


@pytest.fixture(autouse=True)
def index(shed):
    shed.use_index()


def copy_example(shed, name):
    ignored = shutil.ignore_patterns("data", "__pycache__")
    return shutil.copytree(REPOSITORY / "examples" / name, shed.work / name, ignore=ignored)


def shallow_segmentation(shed):
    """Most of a short run goes in tracing the network, so only one block of each kind is left in each stage."""
    model = (example := copy_example(shed, "segmentation")) / "enet/model.py"
    text, stages = re.subn(r"context_stage\(late\)", "context_stage(late)[1:3]", model.read_text())
    text, repeats = re.subn(r"for _ in range\(\d\)", "for _ in range(1)", text)
    assert (stages, repeats) == (2, 2)
    model.write_text(text)
    return example


def prepare(shed, example, *args, expect=0):
    return shed.cli(example / "prepare.py", *args, program=sys.executable, expect=expect)


def final_metrics(shed):
    return {metric["MetricName"]: metric["Value"] for metric in shed.show()["FinalMetricDataList"]}


def write_reviews(shed, split, count):
    """Neutral words, among which a few give the verdict away."""
    chance = random.Random(split)
    for number in range(count):
        label, stars, verdict = [("neg", 2, "Dreadful!"), ("pos", 9, "Splendid.")][number % 2]
        words = [*chance.choices(["the", "film", "plot", "isn't", "long", "<br />"], k=20), *[verdict] * 3]
        shed.write(f"aclImdb/{split}/{label}/{number}_{stars}.txt", " ".join(chance.sample(words, len(words))))


def png(rows):
    """From rows of pixels, each either (grey,) or (red, green, blue)."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 0 if len(rows[0][0]) == 1 else 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + bytes(value for pixel in row for value in pixel) for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + pixels) + chunk(b"IEND")


def scene(chance):
    """The labels of a car somewhere before sky and road, with a void row at the bottom."""
    horizon, left, top = chance.randrange(6, 22), chance.randrange(24), chance.randrange(16)
    rows = [[SKY if y < horizon else ROAD] * SCENE_WIDTH for y in range(SCENE_HEIGHT - 1)]
    for row in rows[top : top + 10]:
        row[left : left + 12] = [CAR] * 12
    return [*rows, [VOID] * SCENE_WIDTH]


def enlarged(rows, pixel):
    """Three times as wide and high. `pixel` makes each new pixel from the old one and its place from 0 to 8 in it."""
    return [[pixel(old, 3 * y + x) for old in row for x in range(3)] for row in rows for y in range(3)]


def write_scenes(shed, **counts):
    """Scenes that are right only once scaled down: by the mean of 3x3 colours, and by the centre of 3x3 labels."""

    def colour(label, place):
        if label == VOID:
            return COLOURS[VOID]
        red, green, blue = COLOURS[label]
        return (red - 64 if place == 4 else red + 8, green, blue)

    chance = random.Random(0)
    for split, count in counts.items():
        for number in range(count):
            rows = scene(chance)
            labels = enlarged(rows, lambda label, place: (label if place == 4 else VOID,))
            shed.write(f"CamVid/{split}/{number}.png", png(enlarged(rows, colour)))
            shed.write(f"CamVid/{split}annot/{number}.png", png(labels))


def unpack_camvid(shed, images_per_split):
    with tarfile.open(shared("data/camvid/camvid_480x360_sample.tar.gz")) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    for folder in (f"CamVid/{split}{suffix}/" for split in CAMVID_SPLITS for suffix in ("", "annot")):
        for name in sorted(name for name in files if name.startswith(folder))[:images_per_split]:
            shed.write(name, files[name])


@pytest.mark.long
def test_the_regression_example_goes_on_exactly(shed):
    def score(*flags):
        return re.search("test_rmse.*", shed.cli("run", REPOSITORY / "examples/regression", *flags).stdout)[0]

    early = score("--checkpoints", "kept", "--hp", "epochs=2")
    assert early != score("--checkpoints", "kept", "--hp", "epochs=4") == score("--hp", "epochs=4", "--name", "job")
    with serving(shed, "job") as endpoint:
        (progression,) = endpoint.invoke("59,2,32.1,101,157,93.2,38,4,4.86,87", CSV).value
    assert 150 < progression < 250


@pytest.mark.long
def test_the_sentiment_example_learns_and_scores_every_review_once(shed):
    example = copy_example(shed, "sentiment")
    write_reviews(shed, "train", 285)  # 257 to train on: one more than two ranks take in 16 steps of 8
    write_reviews(shed, "test", 41)
    prepare(shed, example, "aclImdb")
    flags = ("--hp", "batch-size=8", "--checkpoints", "kept")
    shed.cli("run", example, *flags, "--hp", "epochs=2")
    result = shed.cli("run", example, "--name", "job", *flags, "--hp", "epochs=3")

    assert re.findall(r"(?:epoch|steps)=(\d+)", result.stdout) == ["3", "48"]
    assert final_metrics(shed)["test_accuracy"] > 0.95
    assert re.findall(r"test_reviews=(\d+)", result.stdout) == ["41"]
    model = shed.model()
    assert "1/saved_model.pb" in model
    assert set(json.loads(model["vocabulary.json"])[3:]) == {
        *("the", "film", "plot", "isn't", "long"),
        *("dreadful", "splendid"),
    }
    with serving(shed, "job") as endpoint:
        chances = endpoint.invoke(np.load(example / "data/test/x_test.npy"), Accept=NPY).value[:, 0]
    accuracy = np.mean((chances > 0.5) == np.load(example / "data/test/y_test.npy"))
    assert accuracy == pytest.approx(final_metrics(shed)["test_accuracy"], abs=1e-4)


def test_reviews_give_the_same_channels_from_a_folder_and_from_archives(shed):
    example = copy_example(shed, "sentiment")
    shed.write("aclImdb/train/unsup/0_0.txt", "Unlabelled")
    for split in ("train", "test"):
        write_reviews(shed, split, 6)
        shutil.make_archive(shed.work / split, "gztar", shed.work, f"aclImdb/{split}")
    prepare(shed, example, "aclImdb", "--output", "unpacked")
    prepare(shed, example, "test.tar.gz", "train.tar.gz", "--output", "packed")

    unpacked, packed = (
        {file.name: file.read_bytes() for file in shed.work.glob(f"{folder}/*/*")} for folder in ("unpacked", "packed")
    )
    assert unpacked == packed
    assert set(packed) == {"x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy", "vocabulary.json"}
    assert b"(6, 400)" in packed["x_train.npy"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("nowhere", "nowhere does not exist"),
        ("aclImdb", "no reviews for test/neg, test/pos"),
        ("aclImdb/train/neg/0_2.txt", "neither a folder nor a whole .tar.gz"),
    ],
)
def test_a_wrong_source_of_reviews_is_explained(shed, source, complaint):
    example = copy_example(shed, "sentiment")
    write_reviews(shed, "train", 2)
    assert complaint in prepare(shed, example, source, expect=1).stderr
    assert not (example / "data").exists()


@pytest.mark.long
def test_the_segmentation_example_learns_and_scores_every_labelled_pixel_once(shed):
    example = shallow_segmentation(shed)
    write_scenes(shed, train=33, val=5, test=7)  # odd, so the second rank's shards need filling up
    prepare(shed, example, "CamVid")
    settings = ("--hp", "epochs=16", "--hp", "learning-rate=0.01", "--hp", f"max-height={SCENE_HEIGHT}")
    shed.cli("run", example, "--name", "job", *settings)

    model_path = shed.show()["ModelArtifacts"]["S3ModelArtifacts"]
    evaluation = json.loads(archived(model_path.replace("model.tar.gz", "output.tar.gz"))["evaluation.json"])
    assert min(evaluation["class_iou"][name] for name in ("sky", "road", "car")) > 0.6
    assert sum(map(sum, evaluation["confusion"])) == 7 * SCENE_WIDTH * (SCENE_HEIGHT - 1)
    assert final_metrics(shed)["test_mean_iou"] == pytest.approx(evaluation["mean_iou"], abs=1e-4)
    labels = np.array([scene(chance) for chance in [random.Random(0)] * 45][-7:])
    images = np.float32([[[COLOURS[label] for label in row] for row in rows] for rows in labels]) / 255
    with serving(shed, "job") as endpoint:
        classes = endpoint.invoke(images, Accept=NPY).value.argmax(-1)
    assert np.sum((classes == labels)[labels != VOID]) == pytest.approx(np.trace(evaluation["confusion"]), abs=2)

    resumed = shed.cli("resume", "job").stdout
    assert "### epoch" not in resumed
    assert final_metrics(shed)["test_mean_iou"] == pytest.approx(evaluation["mean_iou"], abs=1e-4)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("CamVid/val/1.png", png([[(0, 0, 0)]]), "valannot/1.png is missing"),
        ("CamVid/val/0.png", b"<html>", "not a PNG file"),
        ("CamVid/valannot/0.png", png([[(0, 0, 0)]]), "8-bit grey"),
        ("CamVid/valannot/0.png", png([[(0,)]]), "its labels have (1, 1)"),
        ("CamVid/CamVid/train/0.png", b"", "lacks the folders trainannot, val"),
        ("segmentation/data/notes.txt", b"", "not an empty folder"),
    ],
    ids=["no labels", "no image", "colour labels", "other size", "other layout", "used output"],
)
def test_a_wrong_source_of_scenes_is_explained(shed, file, content, complaint):
    example = copy_example(shed, "segmentation")
    write_scenes(shed, train=1, val=1, test=1)
    shed.write(file, content)
    assert complaint in prepare(shed, example, "CamVid", expect=1).stderr
    assert not (example / "data/train").exists()


def test_the_reference_enet_script_runs_unchanged_on_two_hosts(shed):
    if not shed.has_opt_ml:
        pytest.skip("the script's default paths need a real /opt/ml")
    script = shared("reference-scripts/enet_smdistributed.py")
    example = shallow_segmentation(shed)
    shed.write("segmentation/scripts/train_data_parallel.py", script.read_bytes())
    unpack_camvid(shed, images_per_split=4)
    prepare(shed, example, "CamVid")
    entry_point = ("--entry-point", "scripts/train_data_parallel.py")
    result = shed.cli("run", example, *entry_point, "--name", "job", "--hp", "epochs=3")

    losses = [float(loss) for loss in re.findall(r"### loss = (\S+)", result.stdout)]
    assert len(losses) == 3
    assert losses[-1] < losses[0]
    with serving(shed, "job") as endpoint:
        chances = endpoint.invoke(np.zeros((1, 24, 32, 3), np.float32), Accept=NPY).value
    np.testing.assert_allclose(chances.sum(-1), np.ones((1, 24, 32)), 1e-5)
