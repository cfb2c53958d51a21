"""Environments, with tiny packages from a folder or from an index on loopback."""

import py_compile
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from trainshed.runtimes import installed_pythons, interpreters, uv
from trainshed.runtimes.presets import Framework

from support.shed import long, reports, until
from support.wheels import make_wheel, serving, tree, users_python, with_wheels

BUILDING = "Building the environment"


def test_an_environment_is_built_once_and_then_needs_no_index(local_shed):
    wheels = with_wheels(local_shed)
    local_shed.write("code/requirements.txt", "-r more/base.txt  # pinned\r\n\r\n".encode("utf-16"))
    local_shed.write("code/more/base.txt", "\ufeffalpha \\\n  <2")
    script = "import alpha, beta; report(alpha.version)"
    first = local_shed.run(script, "--with", "beta")
    assert (reports(first.stdout), BUILDING in first.stderr) == ({"algo-1": "1.0"}, True)
    shutil.rmtree(wheels)
    assert BUILDING not in local_shed.run(script, "--with", "beta", name="warm").stderr


def test_a_package_that_counts_on_pkg_resources_gets_a_setuptools_that_has_it(shed):
    wheels = with_wheels(shed)
    make_wheel(wheels, "old", "1.0", code="import pkg_resources")
    make_wheel(wheels, "setuptools", "80.0", module="pkg_resources")
    make_wheel(wheels, "setuptools", "84.0")
    python = f"{sys.version_info.major}.{sys.version_info.minor}"  # which starts from no packages
    assert shed.report("import old; report(old.pkg_resources.version)", "--python", python, "--with", "old") == "80.0"


def test_bytecode_comes_from_a_like_environment_unless_its_source_was_edited(shed):
    wheels = with_wheels(shed)
    make_wheel(wheels, "template", "1.0", code="{{ not Python")
    script = """
    import importlib.util as u, marshal
    files = [u.find_spec(name).cached for name in ("alpha", "beta")]
    before = [Path(file).read_bytes() for file in files]
    import alpha, beta
    assert before == [Path(file).read_bytes() for file in files], "Python found it stale"
    assert alpha.main.__code__.co_filename == alpha.__file__
    report([beta.version, *(marshal.loads(data[16:]).co_filename for data in before)])
    """
    _, first_alpha, first_beta = shed.report(script, "--with", "beta", name="first")
    edited = Path(first_beta)
    edited.write_text(edited.read_text().replace("1.0", "6.6"))
    py_compile.compile(first_beta, doraise=True)
    version, alpha, beta = shed.report(script, "--with", "beta", "--with", "template")
    assert (version, alpha == first_alpha, beta == first_beta) == ("1.0", True, False)


def test_nothing_that_a_job_installs_reaches_the_cache_or_the_user(local_shed):
    wheels = with_wheels(local_shed)
    mine = users_python(local_shed, make_wheel(wheels, "own", "1.0"))
    make_wheel(wheels, "own", "2.0")
    flags = ("--python", mine / "bin/python", "--with", "alpha==1.0")
    check = "import alpha, own, importlib.util as u; report([alpha.version, own.version, bool(u.find_spec('beta'))])"
    assert local_shed.report(check, *flags, name="before") == ["1.0", "1.0", False]
    before = tree(mine), tree(local_shed.cache / "environments")
    installs = """
subprocess.run(["pip", "install", "--upgrade", "alpha", "own"], check=True)
subprocess.run([sys.executable, "-m", "pip", "install", "beta"], check=True)
assert subprocess.check_output(["alpha"], text=True).strip() == sys.prefix
"""
    seen = local_shed.report(installs + check, *flags, env={"PIP_USER": "1", "PIP_TARGET": str(mine)})
    assert seen == ["2.0", "2.0", True]
    assert (tree(mine), tree(local_shed.cache / "environments")) == before
    assert local_shed.report(check, *flags, name="after") == ["1.0", "1.0", False]


@pytest.mark.namespaces
def test_in_the_full_mode_a_job_may_even_edit_and_uninstall_cached_packages(full_shed):
    with_wheels(full_shed)
    edits = "import beta; open(beta.__file__, 'w').close(); subprocess.run(['pip', 'uninstall', '-y', 'alpha'])\n"
    assert "No module named 'alpha'" in full_shed.run(edits + "import alpha", "--with", "beta", expect=1).stdout
    assert full_shed.report("import alpha, beta; report(beta.version)", "--with", "beta", name="next") == "1.0"


def test_the_users_packages_are_kept_where_they_satisfy_the_requirements(shed):
    wheels = with_wheels(shed)
    mine = users_python(shed, wheels / "alpha-1.0-py3-none-any.whl")
    shed.env["PATH"] = f"{mine}/bin:{shed.env['PATH']}"
    script = "import alpha, importlib.metadata as m; report([alpha.version, m.version('alpha')])"
    assert shed.report(script, name="plain") == ["1.0", "1.0"]
    assert shed.report(script, "--with", "beta", name="kept") == ["1.0", "1.0"]
    assert shed.report(script, "--with", "alpha>1", name="covered") == ["2.0", "2.0"]
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    assert "No module named 'alpha'" in shed.run(script, "--python", version, name="bare", expect=1).stdout


def test_a_job_runs_on_the_oldest_python_with_the_drop_ins(any_shed):
    if not any(interpreters.installed(lambda version: version[:2] == (3, 8))):
        pytest.skip("needs Python 3.8")
    if any_shed.mode == "unprivileged":
        pytest.skip("that Python may be root's own")
    script = "import sagemaker_containers.beta.framework, sagemaker_mxnet_container.training_utils, pip\n"
    assert any_shed.report(script + "report(sys.version_info[:2])", "--python", "3.8") == [3, 8]


def test_jobs_that_need_one_environment_at_once_build_it_once(shed):
    with_wheels(shed)
    script = shed.script("import beta")
    runs = [shed.popen("run", script, "--with", "beta", "--hosts", "2") for _ in range(3)]
    errors = [run.communicate()[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0, 0], errors
    assert sum(BUILDING in text for text in errors) == 1


@pytest.mark.parametrize(
    ("local_shed", "ending"),
    [
        *[("full", "stop"), ("full", "kill"), ("preload", "stop"), ("preload", "kill")],
        *[long(mode, ending) for mode in ("unprivileged", "paths") for ending in ("stop", "kill")],
    ],
    indirect=["local_shed"],
)
def test_a_build_that_is_cut_off_is_made_again(local_shed, ending):
    wheels = with_wheels(local_shed)
    hold = local_shed.write("hold")
    waits = f"import os, time\nwhile os.path.exists({str(hold)!r}): time.sleep(0.01)"
    make_wheel(wheels, "mxnet", "1.9.1", code=waits)
    make_wheel(wheels, "numpy", "1.23.5")
    flags = ("--framework", "mxnet", "--python", sys.executable)
    local_shed.run("", *flags, "--detach")
    until(lambda: "Checking that" in local_shed.cli("logs", "job").stdout, "the build is half way")
    if ending == "stop":
        assert local_shed.cli("stop", "job").stdout.startswith("Stopped")
    for process in local_shed.processes() if ending == "kill" else []:
        subprocess.run(["kill", "-9", str(process.pid)], check=False)
    until(lambda: not local_shed.processes(), "the build has ended")
    hold.unlink()
    assert BUILDING in local_shed.run("import mxnet", *flags, name="again").stderr


@pytest.mark.cold  # no other job may fill its cache
def test_a_framework_that_does_not_import_fails_the_job_and_is_not_cached(shed):
    wheels = with_wheels(shed)
    make_wheel(wheels, "mxnet", "1.9.1", code="raise ImportError('built for another NumPy')")
    make_wheel(wheels, "numpy", "1.23.5")
    result = shed.run("", "--framework", "mxnet", "--python", sys.executable, expect=1)
    assert "mxnet does not import" in result.stdout
    assert "built for another NumPy" in result.stdout
    assert not [path for path in shed.cache.glob("environments/*") if path.is_dir()]


def test_a_local_wheel_is_cached_by_its_content(shed):
    with_wheels(shed)
    shed.write("code/requirements.txt", "./my wheels/gamma-1.0-py3-none-any.whl")
    for edition in ("first", "second"):
        make_wheel(shed.work / "code/my wheels", "gamma", "1.0", code=f"edition = {edition!r}")
        assert shed.report("import gamma; report(gamma.edition)", name=edition) == edition


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_pips_index_certificate_and_constraints_are_honoured(shed):
    with_wheels(shed)
    for version in ("1.0", "2.0"):
        make_wheel(shed.work / "index/simple/private", "private", version)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{request} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{request} -subj /CN=index {leaf} -keyout key -out cert",
    ):
        subprocess.run(command.split(), cwd=shed.work, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(shed.work / "cert", shed.work / "key")
    del shed.env["PIP_NO_INDEX"]
    with serving(shed.work / "index", tls) as index:
        settings = f"[global]\nindex_url = {index.url}/simple\nretries = 0\n"
        settings += f"[install]\nconstraint = {shed.write('limits.txt', 'private<2')}\n"
        shed.env["PIP_CONFIG_FILE"] = str(shed.write("pip.conf", settings))
        script = shed.script("import private; report(private.version)")
        assert "certificate" in shed.refused("run", script, "--with", "private", env={"PIP_EXTRA_INDEX_URL": " "})
        trusting = {"PIP_CERT": "ca.pem", "PIP_EXTRA_INDEX_URL": " "}
        assert reports(shed.cli("run", script, "--with", "private", env=trusting).stdout) == {"algo-1": "1.0"}


def test_a_requirements_files_options_mean_what_they_do_to_pip(shed):
    with_wheels(shed)
    for place, version in (("mirror", "9.0"), ("own", "1.0"), ("own", "2.0rc1")):
        make_wheel(shed.work / f"index/{place}/private", "private", version)
    del shed.env["PIP_NO_INDEX"]
    with serving(shed.work / "index") as index:
        shed.env |= {"PIP_INDEX_URL": f"{index.url}/mirror", "WHICH": "own"}
        options = f"-i {index.url}/earlier\n--index-url={index.url}/${{WHICH}}\n--pre\n--no-binary a,b"
        shed.write("code/requirements.txt", f"{options}\nprivate --extra-index-url {index.url}/mirror")
        assert shed.report("import private; report(private.version)") == "2.0rc1"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has separate CPU builds")
def test_pytorch_tries_uvs_cpu_back_end_then_a_cpu_wheel_then_the_ordinary_build(shed):
    wheels = with_wheels(shed)
    for name, version in (("torch", "2.9.0"), ("torchvision", "0.24.0"), ("numpy", "2.0")):
        make_wheel(shed.work / "index" / name, name, version)
    make_wheel(wheels, "torch", "2.8.0+cpu")
    del shed.env["PIP_NO_INDEX"]
    script, flags = "import torch; report(torch.version)", ("--framework", "pytorch", "--python", sys.executable)
    with serving(shed.work / "index") as index:
        shed.env |= {"PIP_INDEX_URL": index.url, "HTTPS_PROXY": index.url, "NO_PROXY": "127.0.0.1"}
        assert shed.report(script, *flags) == "2.8.0+cpu"
        assert "download.pytorch.org:443" in index.asked  # which the proxy refused
        result = shed.run(script, *flags, "--with", "torchvision", name="ordinary")
    assert reports(result.stdout) == {"algo-1": "2.9.0"}
    assert "No CPU build of PyTorch" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has separate CPU builds")
def test_a_cpu_build_is_never_installed_beside_the_ordinary_one(shed):
    wheels = with_wheels(shed)
    make_wheel(wheels, "xgboost-cpu", "3.0.0", module="xgboost", code="build = 'cpu'")
    make_wheel(wheels, "xgboost", "3.0.0", code="build = 'ordinary'")
    for name, requires in (("pandas", []), ("scikit-learn", []), ("plugin", ["xgboost"])):
        make_wheel(wheels, name, "1.0", requires=requires)
    script = (
        "import xgboost, importlib.metadata as m; report([xgboost.build, len(m.packages_distributions()['xgboost'])])"
    )
    flags = ("--framework", "xgboost", "--python", sys.executable)
    assert shed.report(script, *flags) == ["cpu", 1]
    assert shed.report(script, *flags, "--with", "plugin", name="plugin") == ["ordinary", 1]
    with_pip = f"subprocess.run(['pip', 'install', 'plugin'], check=True)\n{script}"
    assert shed.report(with_pip, *flags, name="with-pip") == ["cpu", 1]
    packages = shed.show("with-pip")["Trainshed"]["Packages"]
    assert (packages["xgboost-cpu"], "xgboost" in packages) == ("3.0.0", False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CUDA builds")
def test_a_version_chooses_its_pythons_and_pins():
    old = Framework("tensorflow==2.11")
    assert (old.pythons, old.basics) == (((3, 7), (3, 10)), ["numpy<1.24", "numpy<2"])
    assert next(old.builds(gpu=True, present=[], requested=[])).requirements == ["tensorflow==2.11.*"]
    assert Framework("tensorflow").basics == []


def test_a_pyenv_shim_is_followed_without_being_run(tmp_path, monkeypatch):
    real = tmp_path / "versions/9.9/bin/python3"
    real.parent.mkdir(parents=True)
    real.symlink_to(sys.executable)
    (tmp_path / "shims").mkdir()
    (tmp_path / "shims/python3").write_text("#!/bin/sh\nexit 127")
    (tmp_path / ".python-version").write_text("9.9\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYENV_VERSION", raising=False)
    assert interpreters.inspect(str(tmp_path / "shims/python3")).executable == str(real)


def test_pythons_are_searched_for_only_until_a_fitting_one_is_known(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    own = tmp_path / "pyenv/versions/mine/bin/python3"
    own.parent.mkdir(parents=True)
    own.symlink_to(Path(sys.executable).resolve())
    found = list(installed_pythons.search())
    assert installed_pythons.InstalledPython(str(own), sys.version_info[:3]) in found

    own.unlink()
    with monkeypatch.context() as without_uv:
        without_uv.setattr(uv, "run", None)
        assert next(installed_pythons.search()) == found[0]
    found_again = list(installed_pythons.search())[len(found) :]
    assert found_again
    assert str(own) not in [python.path for python in found_again]


def test_a_relative_import_path_starts_at_the_submitters_folder(local_shed):
    local_shed.write("lib/mine.py", "value = 1")
    assert local_shed.report("import mine; report(mine.value)", env={"PYTHONPATH": "lib"}) == 1


def test_a_change_to_any_constraint_gives_a_new_environment(shed):
    with_wheels(shed)
    script = "import alpha; report(alpha.version)"
    shed.write("code/requirements.txt", "${WANTED}\n-c limits/outer.txt")
    shed.write("code/limits/outer.txt", "-r inner.txt")
    shed.env["WANTED"] = "alpha"
    for version in ("1.0", "2.0"):
        shed.write("code/limits/inner.txt", f"alpha=={version}")
        assert shed.report(script, name=version) == version
    shed.write("code/limits/inner.txt")
    assert shed.report(script, name="free") == "2.0"
    assert shed.report(script, env={"PIP_CONSTRAINT": str(shed.write("pins.txt", "alpha<2"))}) == "1.0"


def test_the_commands_of_inherited_packages_see_what_is_installed_on_top(shed):
    with_wheels(shed)
    shed.write("code/test_it.py", "def test_it(): import alpha")
    assert "1 passed" in shed.run("subprocess.run(['pytest', 'test_it.py'], check=True)", "--with", "alpha").stdout
