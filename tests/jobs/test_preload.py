"""The sandbox of the preloaded library: a real /opt/ml, /tmp and host names, with no namespaces."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from trainshed.core.errors import InputError
from trainshed.runtimes import uv
from trainshed.sandbox import direct_calls, namespaces, preload, socket_calls

from support import own_opt
from support.shed import REPOSITORY, reports, train

PROGRAMS = REPOSITORY / "tests/programs/preloaded"
AS_EXPECTED = "all is as expected"
# Its functions are the C library's own, so they stand for code that calls the kernel directly.
WITHOUT_LIBRARY = "import ctypes\nbare = ctypes.CDLL('libc.so.6')\n"
# Runs a command under a filter with a listener, as some container engines do. Linux allows no second one.
UNDER_ANOTHER_FILTER = """
import subprocess, sys
from trainshed.sandbox import socket_calls
socket_calls.intercept([])
sys.exit(subprocess.call(sys.argv[1:]))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the library is for Linux")


@pytest.fixture
def shed(preload_shed):
    """A shed whose commands run under a tmpfs on /opt, if the machine allows that, and fail if they add to it."""
    if not namespaces.obstacle():
        preload_shed.prefix = [sys.executable, own_opt.__file__]
    return preload_shed


def states(folder):
    """The name, content, mode and date of all below a folder."""
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_ctime_ns)
        for path in folder.rglob("*")
    }


def compile_static(source, program):
    """Make a static program of a C file, or skip the test if this machine cannot make any."""
    trial = ["cc", "-static", "-x", "c", "-", "-o", program]
    if not shutil.which("cc") or subprocess.run(trial, input=b"int main(void) {}", check=False).returncode:
        pytest.skip("needs a C compiler, with a static C library")
    subprocess.run(["cc", "-static", source, "-o", program], check=True)


def test_the_installation_has_the_library():
    assert preload.LIBRARY.exists()


def test_paths_programs_sockets_and_names_behave_as_with_mounts(shed):
    result = shed.cli("run", PROGRAMS / "paths.py", "--hosts", "2", "--name", "job")
    assert result.stdout.count(AS_EXPECTED) == 2
    assert "warning" not in result.stderr
    assert set(shed.model()) == {"algo-1.db", "algo-2.db"}
    assert shed.show()["Trainshed"]["Sandbox"] == "preload"
    assert not os.path.lexists("/tmp/only-one")


def test_the_c_librarys_walks_see_a_channel_as_it_is(shed):
    for name in ("a", "folder/b", "folder/inner/c", "skipped/d"):
        shed.write(f"data/{name}", name)
    (shed.work / "data/empty").mkdir()
    (shed.work / "data/folder/dangling").symlink_to("absent")
    assert AS_EXPECTED in shed.cli("run", PROGRAMS / "walks.py", *train("data"), "--", shed.work / "data").stdout


@pytest.mark.parametrize("channels", [20, pytest.param(300, marks=pytest.mark.long)])
def test_random_changes_to_a_channel_have_the_effect_that_they_have_on_a_copy(shed, channels):
    for folder in (".", "folder", "other", "folder/folder", "folder/other"):
        for name in ("a", "b"):
            shed.write(f"data/{folder}/{name}", f"{folder} {name}")
    before = states(shed.work / "data")
    flags = [word for number in range(channels) for word in ("--channel", f"c{number}=data")]
    assert AS_EXPECTED in shed.cli("run", PROGRAMS / "changes.py", *flags, "--", shed.work / "data", "100").stdout
    assert states(shed.work / "data") == before


def test_a_huge_channel_is_not_copied_and_not_even_a_program_without_the_library_changes_it(shed):
    shed.write("data/small", "original")
    shed.write("data/folder/inner", "original")
    before = states(shed.work / "data")
    huge = shed.write("large/huge")
    os.truncate(huge, 100_000_000_000)
    script = f"""
import shutil
os.chdir(env["SM_CHANNEL_TRAIN"])
def try_to_write():
    listing = os.open("folder", os.O_RDONLY)
    assert bare.open(b"small", os.O_WRONLY) == bare.chmod(b"small", 0) == bare.truncate(b"folder/inner", 0) == -1
    assert bare.unlinkat(listing, b"inner", 0) == -1
try_to_write()
shutil.unpack_archive(shutil.make_archive("/tmp/packed", "gztar", "folder"), "unpacked")
try_to_write()
with open("small") as file:
    os.fchmod(file.fileno(), 0o600)
    Path(f"/proc/self/fd/{{file.fileno()}}").write_text("changed")
try:
    Path("../large/huge").touch()
except OSError as error:
    refusal = error.strerror
os.symlink("/opt/ml/input/data/train/folder", model / "linked")
own = [os.lstat(Path(folder, name)) for folder, _, names in os.walk({str(shed.home)!r}) for name in names
       if "/input/data/" not in folder + "/"]
report([Path("small").read_text(), os.listdir("unpacked"), os.path.getsize("../large/huge"), refusal])
assert sum(status.st_size for status in own) < 10_000_000
"""
    large = ["--channel", "large=large", "--channel-set", "large.mode=FastFile"]
    seen = shed.report(WITHOUT_LIBRARY + script, *train("data"), *large)
    assert seen == ["changed", ["inner"], 100_000_000_000, "Read-only file system"]
    assert states(shed.work / "data") == before
    assert shed.model() == {"linked/inner": "original"}


def test_no_other_way_to_a_channels_file_leads_to_the_users_own(shed):
    for name in ("a", "b", "c", "folder/inner"):
        shed.write(f"data/{name}", "original")
    (shed.work / "data/folder/up").symlink_to("..")
    shutil.copy(shutil.which("readlink"), shed.work / "data")
    before = states(shed.work / "data")
    script = """
    from contextlib import suppress
    data = Path(env["SM_CHANNEL_TRAIN"])
    (data / "a").write_text("changed")
    with open(data / "b") as file:
        subprocess.run(["sh", "-c", f"printf changed > /proc/{os.getpid()}/fd/{file.fileno()}"], check=True)
    with suppress(OSError):
        open(f"{data}/c/", "w")
    program = subprocess.check_output([data / "readlink", "/proc/self/exe"], text=True).strip()
    report([program, *[(data / name).read_text() for name in ("folder/up/a", "b", "c")]])
    """
    seen = shed.report(script, *train("data"))
    assert seen == ["/opt/ml/input/data/train/readlink", "changed", "changed", "original"]
    assert states(shed.work / "data") == before


@pytest.mark.skipif(bool(direct_calls.obstacle()), reason=f"{direct_calls.obstacle()}")
def test_code_that_bypasses_the_library_renames_the_hosts_files_and_makes_no_real_opt_ml(shed):
    """Safetensors writes its file through the C library, and then has the kernel rename it."""
    shed.write("data/a", "a")
    script = """
Path("/tmp/draft").write_text("weights")
results = [bare.mkdir(b"/opt/ml", 0o755), bare.mkdir(b"/opt/ml/model/saved", 0o755)]
results += [bare.rename(b"/tmp/draft", b"/opt/ml/model/saved/weights"), bare.rename(b"/tmp/draft", b"/tmp/again")]
os.chdir(model)
results += [bare.linkat(-100, b"../input/data/train/a", os.open("saved", os.O_PATH), b"a", 0)]
Path("saved/a").write_text("changed")
results += [bare.access(env["TMPDIR"].encode(), os.W_OK), bare.access(b"saved/weights", os.R_OK)]
with socket.create_server(("", 7001)) as server:
    report([results, server.getsockname()[0] == socket.gethostbyname(host)])
"""
    results, has_own_ports = shed.report(WITHOUT_LIBRARY + script, *train("data"))
    assert results == [-1, 0, 0, -1, 0, 0, 0]
    assert has_own_ports == (socket_calls.obstacle() is None)
    assert shed.model() == {"saved/weights": "weights", "saved/a": "changed"}
    assert (shed.work / "data/a").read_text() == "a"


@pytest.mark.skipif(bool(direct_calls.obstacle()), reason=f"{direct_calls.obstacle()}")
def test_a_static_program_uses_the_hosts_files(shed):
    compile_static(PROGRAMS / "static.c", shed.write("code/static"))
    for name in ("a", "b"):
        shed.write(f"data/folder/{name}", "original")
    before = states(shed.work / "data")
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)))
    script = f"""
    Path("/tmp/for-a-static-program").touch()
    subprocess.run(["./static", {"amid-signals" if release >= (5, 19) else ""!r}], check=True)
    report(Path("/tmp/from-a-static-program").read_text())
    """
    assert shed.report(script, *train("data")) == "converted"
    assert shed.model() == {"saved/a": "original and more"}
    assert states(shed.work / "data") == before


def test_a_static_python_is_refused(shed):
    program = shed.write("python")
    compile_static(PROGRAMS / "static.c", program)
    with pytest.raises(InputError, match=r"python is statically linked.*TRAINSHED_SANDBOX=paths"):
        preload.check_python(str(program))
    preload.check_python(sys.executable)


@pytest.mark.skipif(bool(direct_calls.obstacle()), reason=f"{direct_calls.obstacle()}")
def test_where_no_calls_can_be_intercepted_a_job_runs_and_doctor_says_so(shed):
    shed.prefix = [*shed.prefix, sys.executable, "-c", UNDER_ANOTHER_FILTER]
    assert shed.report("report(os.getcwd())") == "/opt/ml/code"
    found = {each["subject"]: each for each in json.loads(shed.cli("doctor", "--json").stdout)}
    assert "another program intercepts system calls" in found["Sandbox"]["remedy"]
    assert found["Ports"]["state"] == "limited"


def test_the_users_own_preload_and_an_interpreter_in_opt_ml_work(shed):
    shutil.copy("/bin/sh", shed.write("code/shell"))
    shed.write("code/train", "#!/opt/ml/code/shell\ngrep -c libBrokenLocale /proc/self/maps /opt/ml/code/train\n")
    result = shed.cli("run", "code/train", "--env", "LD_PRELOAD=libBrokenLocale.so.1")
    assert "/opt/ml/code/train:1" in result.stdout
    assert "/proc/self/maps:" in result.stdout
    assert "/proc/self/maps:0" not in result.stdout


def test_the_loader_finds_a_channels_libraries_and_those_that_the_script_puts_there(shed):
    any_library = next(
        word for word in Path("/proc/self/maps").read_text().split() if "/libm." in word or "/libm-" in word
    )
    shutil.copy(any_library, shed.write("data/lib/libcame.so"))
    shed.write("data/lib/libreplaced.so", "no library")
    folder = "/opt/ml/input/data/train/lib"
    script = f"""
    import shutil
    shutil.copy("{folder}/libcame.so", "{folder}/libreplaced.so")
    load = [sys.executable, "-c", "from ctypes import CDLL; CDLL('libcame.so'); CDLL('libreplaced.so')"]
    subprocess.run(load, check=True)
    subprocess.run(load, check=True, env={{**env, "LD_LIBRARY_PATH": "{folder}"}})
    """
    shed.run(script, *train("data"), "--env", f"LD_LIBRARY_PATH={folder}")


def test_a_go_program_that_misses_opt_ml_gets_a_hint(shed):
    result = shed.run("sys.exit('chdir /opt/ml/model: no such file or directory')", expect=1)
    assert "TRAINSHED_SANDBOX=paths" in result.stdout


def test_doctor_names_the_library_and_its_limits(shed):
    found = {each["subject"]: each for each in json.loads(shed.cli("doctor", "--json").stdout)}
    assert found["Sandbox"]["detail"].startswith("preloaded library")
    assert "static program" in found["Sandbox"]["remedy"]
    assert found["Channels"]["state"] == "ok"
    plain = json.loads(shed.cli("doctor", "--json", env={"TRAINSHED_SANDBOX": "paths"}).stdout)
    assert plain[0]["detail"].startswith("plain paths")


@pytest.mark.long
@pytest.mark.index
@pytest.mark.timeout(900)
def test_a_wheel_is_built_with_no_compiler_and_works_from_a_path_with_a_space(shed, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    uv.run(["build", "--python", sys.executable, "--out-dir", str(tmp_path), str(REPOSITORY)])  # by way of an sdist
    (wheel,) = tmp_path.glob("*.whl")
    installed = shed.root / "site packages"
    zipfile.ZipFile(wheel).extractall(installed)
    libraries = {(path.parent.name, path.name) for path in installed.rglob("*.so")}
    names = ("libtrainshed-aarch64.so", "libtrainshed-x86_64.so")
    packages = ("sandbox", "collectives", "embeddings", "pipes", "warm")
    assert libraries == {(package, name) for package in packages for name in names}
    script = "report([os.getcwd(), [line for line in open('/proc/self/maps') if 'libtrainshed' in line][0]])"
    folder, mapping = reports(shed.run(script, env={"PYTHONPATH": str(installed)}).stdout)["algo-1"]
    assert folder == "/opt/ml/code"
    assert str(Path(installed, "trainshed/sandbox")) in mapping
