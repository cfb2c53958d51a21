"""`trainshed gc`."""

import os
import re

import pytest

from trainshed.client.environment_names import environment_name
from trainshed.core.sagemaker import Kind
from trainshed.store.database import open_store

from support.shed import train

DAY = r"\d{4}-\d\d-\d\d"


@pytest.mark.cold  # a standby would be reclaimed too
def test_only_what_is_old_and_unused_is_reclaimed(shed, bucket):
    cache = shed.root / "cache"
    shed.env["TRAINSHED_CACHE"] = str(cache)
    other_home = {"TRAINSHED_HOME": str(shed.root / "other")}
    bucket.put({"rows": b"1" * 100_000})
    shed.run("(model / 'weights').touch()", *train(bucket.uri), name="old")
    (environment,) = (path for path in cache.glob("environments/*") if path.is_dir())

    def held():
        return [environment.exists(), any(cache.glob("downloads/objects/*")), (shed.home / "jobs/old").exists()]

    assert "Nothing has lain unused for 30 days" in shed.cli("gc").stderr
    shed.cli("gc", "--delete", "--jobs")
    shown = shed.cli("gc", "--older-than", "0", "--jobs").stdout
    assert re.search(r"Downloads +1 +10\d.\d kB +10\d.\d kB", shown)
    assert re.search(rf"(?m)^Downloads +10\d.\d kB +{DAY} +{bucket.uri.rstrip('/')}/rows$", shown)
    assert re.search(rf"(?m)^Environments .*B +{DAY} +Python 3\.\d+\.\d+, ", shown)
    assert re.search(rf"(?m)^Jobs .*B +{DAY} +old$", shown)
    assert held() == [True, True, True]

    shed.start("print('up'); time.sleep(600)", name="running")
    removed = shed.cli("gc", "--older-than", "0", "--delete", env=other_home).stdout
    assert removed.startswith("REMOVED")
    assert ("/rows" in removed, "Python" in removed) == (True, False)
    assert held() == [True, False, True]
    shed.cli("gc", "--older-than", "0", "--delete", "--jobs")
    assert held() == [True, False, False]
    assert shed.show("running")["SecondaryStatus"] == "Training"

    shed.cli("stop", "running")
    for path in (environment, *cache.glob("environments/*.used")):
        os.utime(path, (0, 0))
    shed.cli("gc", "--delete")
    assert not environment.exists()
    shed.run("import pip", name="new")


def test_the_model_copies_of_deleted_endpoints_are_reclaimed(shed):
    shed.env["TRAINSHED_CACHE"] = str(shed.root / "cache")
    copies = [shed.write(f"../home/server/model-copies/{name}/1/model.tar.gz", bytes(50_000)) for name in "ab"]
    with open_store(shed.home) as store:
        store.resources.put(Kind.ENDPOINT, "a", {})
    assert re.search(r"Model copies +2 +10\d.\d kB +5\d.\d kB", shed.cli("gc").stdout)
    assert [copy.exists() for copy in copies] == [True, True]
    assert re.findall("the model of the endpoint (.*)", shed.cli("gc", "--delete").stdout) == ["b"]
    assert [copy.exists() for copy in copies] == [True, False]


def test_many_downloads_of_one_folder_share_a_line(shed):
    shed.env["TRAINSHED_CACHE"] = str(shed.root / "cache")
    keys = [f"images%2F{number}.png" for number in range(11)] + ["caf%C3%A9%1B%0A.csv"]
    for name in [*(f"00-s3%3A%2F%2Fdata%2F{key}" for key in keys), "0123"]:
        shed.write(f"../cache/downloads/objects/{name}", b"1")
    names = re.findall(rf"(?m)^Downloads .*{DAY} +(.*)", shed.cli("gc", "--older-than", "0").stdout)
    assert sorted(names) == [
        "11 objects in s3://data/images/",
        "an object whose URI is not recorded (0123)",
        r"s3://data/café\x1b\n.csv",
    ]


def test_an_environment_is_named_by_its_python_and_the_packages_that_were_asked_for(tmp_path):
    prefix = tmp_path / "sklearn-3.12-0123"
    requirements = {"scikit_learn": ["numpy>=1", "tqdm; extra == 'docs'"], "numpy": [], "pip": [], "tqdm": []}
    requirements["imblearn"] = ["Scikit_Learn (>=1)"]
    for name, required in requirements.items():
        record = prefix / f"lib/python3.12/site-packages/{name}-1.5.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text("".join(f"Requires-Dist: {line}\n" for line in required))
    assert environment_name(prefix) == "Python 3.12, scikit-learn 1.5, imblearn 1.5, tqdm 1.5"
    (prefix / "pyvenv.cfg").write_text("home = /usr/bin\nversion = 3.12.4\n")
    assert environment_name(prefix).startswith("Python 3.12.4, ")
