"""The packages of AWS's images, which a job gets when it imports them. Tiny wheels stand for the real ones."""

import shutil

import pytest

from trainshed.runtimes.image_packages import imported_by
from trainshed.runtimes.presets import Framework

from support.shed import reports
from support.wheels import make_wheel, with_wheels

ADDING = "Adding what"
SKLEARN = ("--framework", "sklearn")
LIBRARY = """
try:
    import requests
except ImportError:
    requests = None
import importlib.util
has_psutil = bool(importlib.util.find_spec("psutil"))
def needs_yaml():
    import yaml
    return yaml.version
def insists_on_flask():
    try:
        import flask
    except ImportError as error:
        raise RuntimeError("no Flask") from error
    return flask.version
"""


def with_tiny_image(shed):
    """Give the shed an index with a scikit-learn, and with some packages of its image."""
    wheels = with_wheels(shed)
    shed.env["PIP_NO_INDEX"] = "1"
    make_wheel(wheels, "scikit-learn", "1.8.0", module="sklearn", code=LIBRARY)
    make_wheel(wheels, "pyyaml", "6.0", module="yaml")
    make_wheel(wheels, "scipy", "1.0", requires=["alpha", "six"])
    make_wheel(wheels, "scipy", "2.0", requires=["alpha>=2"])
    make_wheel(wheels, "pyarrow", "1.0", requires=["scikit-learn>=9"])
    for name in ("pandas", "six", "requests", "psutil", "flask", "stranger"):
        make_wheel(wheels, name, "1.0")
    return wheels


@pytest.mark.cold  # its index has no NumPy
def test_a_job_gets_what_it_imports_and_keeps_its_pins_and_its_one_environment(local_shed):
    wheels = with_tiny_image(local_shed)
    flags = (*SKLEARN, "--with", "alpha==1.0")
    plain = local_shed.run("import sklearn; report([sklearn.requests, sklearn.has_psutil])", *flags, name="plain")
    assert reports(plain.stdout) == {"algo-1": [None, False]}
    assert ADDING not in plain.stdout + plain.stderr

    local_shed.write("code/helper.py", "import scipy")
    script = """
    import alpha, helper, sklearn, subprocess
    at_run_time = [sklearn.needs_yaml(), sklearn.insists_on_flask()]
    subprocess.run([sys.executable, "-c", "import scipy, yaml"], check=True)
    report([alpha.version, helper.scipy.version, *at_run_time])
    """
    expected = {"algo-1": ["1.0", "1.0", "6.0", "1.0"]}
    first = local_shed.run(script, *flags, name="first")
    assert (reports(first.stdout), (first.stdout + first.stderr).count(ADDING)) == (expected, 3)
    assert local_shed.show("first")["Trainshed"]["Packages"]["scipy"] == "1.0"

    shutil.rmtree(wheels)
    for warm in (local_shed.run(script, *flags, name="warm"), local_shed.cli("rerun", "first")):
        assert reports(warm.stdout) == expected
        assert ADDING not in warm.stdout + warm.stderr
    assert len(list((local_shed.cache / "environments").glob("*/ready"))) == 1


@pytest.mark.cold  # its index has no NumPy
def test_recorded_versions_of_added_packages_come_back(shed):
    wheels = with_tiny_image(shed)
    assert shed.report("import six; report(six.version)", *SKLEARN, name="first") == "1.0"
    make_wheel(wheels, "six", "2.0")
    shutil.rmtree(shed.cache / "working-copies")
    assert reports(shed.cli("rerun", "first").stdout) == {"algo-1": "1.0"}


def test_nothing_is_added_that_is_not_in_the_image_or_would_change_the_framework(shed):
    with_tiny_image(shed)
    script = """
    try:
        import pyarrow
    except ImportError:
        import stranger
    """
    failed = shed.run(script, *SKLEARN, expect=1)
    said = failed.stdout + failed.stderr
    assert "AWS's image holds pyarrow, which cannot be added" in said
    assert "lacks stranger" in said
    assert "--with stranger" not in said


@pytest.mark.parametrize(
    ("script", "modules"),
    [
        ("import os, pandas as pd, PIL.Image  # tqdm", ["PIL", "pandas"]),
        ("\ufefffrom cv2 import *\r\nfrom tqdm.auto import (\r\n  tqdm,\r\n)", ["cv2", "tqdm"]),
        ('"""Say\nimport pandas\n"""\n# import scipy\nimport stranger', []),
        ("import yaml", ["h5py"]),  # the script's own yaml.py
        ("from pack import inner", ["scipy", "sklearn"]),
        ("table.to_parquet(path)", ["pyarrow"]),
    ],
)
def test_imports_are_found_in_the_script_and_in_its_own_modules(script, modules, tmp_path):
    (tmp_path / "pack").mkdir()
    files = {
        "train.py": script,
        "yaml.py": "import h5py",
        "unused.py": "import seaborn",
        "pack/inner.py": "import scipy\nfrom . import other",
        "pack/other.py": "def f():\n    from sklearn.svm import SVC\nfrom .inner import x",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert imported_by(str(tmp_path / "train.py"), str(tmp_path), "pytorch") == modules


def test_a_script_can_run_the_aws_command_on_a_machine_that_lacks_it(shed):
    wheels = with_tiny_image(shed)
    make_wheel(wheels, "mxnet", "1.9.1")
    make_wheel(wheels, "numpy", "1.23.5")
    make_wheel(wheels, "awscli", "1.40", module="awscli/clidriver")
    script = """
    import subprocess
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"].split(os.pathsep)[-1]])
    report(subprocess.check_output(["aws"], text=True).strip() == sys.prefix)
    """
    assert shed.report(script, "--framework", "mxnet") is True


@pytest.mark.parametrize("flags", [(), ("--with", "pyarrow")], ids=["added", "required"])
def test_beside_numpy_1_pyarrow_is_one_that_works_with_it(shed, flags):
    wheels = with_tiny_image(shed)
    make_wheel(wheels, "numpy", "1.26.4")
    for version in ("25.0.1", "27.0.0"):
        make_wheel(wheels, "pyarrow", version)
    assert shed.report("import pyarrow; report(pyarrow.version)", *SKLEARN, "--with", "numpy", *flags) == "25.0.1"


@pytest.mark.parametrize(
    ("framework", "requirement", "matched"),
    [
        ("tensorflow==1.13", "keras", "keras<2.3"),
        ("tensorflow==2.1.0", "keras", "keras<2.4"),
        ("tensorflow==2.3", "tensorflow-io", "tensorflow-io"),
        ("tensorflow==2.14.1", "tensorflow-io", "tensorflow-io==0.34.0"),
        ("tensorflow", "tensorflow-io", "tensorflow-io"),
        ("mxnet==1.6", "keras", "keras-mxnet"),
    ],
)
def test_a_package_that_must_match_the_framework_gets_the_matching_version(framework, requirement, matched):
    assert Framework(framework).matched(requirement) == matched


def test_pkg_resources_is_added_beside_a_setuptools_that_no_longer_has_it(shed):
    wheels = with_tiny_image(shed)
    make_wheel(wheels, "setuptools", "80.0", module="pkg_resources")
    make_wheel(wheels, "setuptools", "82.0")
    script = "import pkg_resources, setuptools; report([pkg_resources.version, setuptools.version])"
    assert shed.report(script, *SKLEARN, "--with", "setuptools", name="first") == ["80.0", "82.0"]
    assert reports(shed.cli("rerun", "first").stdout) == {"algo-1": ["80.0", "82.0"]}
