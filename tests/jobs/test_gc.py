"""`trainshed gc`."""

import os
import re

from trainshed.core.sagemaker import Kind
from trainshed.store.database import open_store

from support.shed import train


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
    assert re.search(r"Downloads +1 +10\d.\d kB +10\d.\d kB", shed.cli("gc", "--older-than", "0").stdout)
    assert held() == [True, True, True]

    shed.start("print('up'); time.sleep(600)", name="running")
    shed.cli("gc", "--older-than", "0", "--delete", env=other_home)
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
    shed.cli("gc", "--delete")
    assert [copy.exists() for copy in copies] == [True, False]
