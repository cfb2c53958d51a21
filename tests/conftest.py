import functools
import os
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

from trainshed.sandbox import namespaces
from trainshed.system.files import remove_tree

from support import api, s3
from support import cluster as ray_cluster
from support.as_nobody import NOBODY
from support.shed import Shed, until

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # tests run side by side, and threads that spin would starve each other
# Many containers set this. Every command would then compile its modules anew, which doubles the time of a short job.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile("seeded")


@contextmanager
def open_folder():
    """Unlike pytest's own folders, one that another user can reach."""
    folder = Path(tempfile.mkdtemp(prefix="trainshed-test-")).resolve()
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        remove_tree(folder)


def pytest_configure(config):
    """Workers inherit this, and so share the frameworks' environments."""
    if not os.environ.get("TRAINSHED_TEST_CACHE"):
        stack = ExitStack()
        os.environ["TRAINSHED_TEST_CACHE"] = str(stack.enter_context(open_folder()))
        config.add_cleanup(stack.close)


@pytest.fixture(scope="session", autouse=True)
def caches():
    with open_folder() as folder:
        os.environ.update(TRAINSHED_HOME=str(folder / "home"), TRAINSHED_CACHE=str(folder / "own"))
        (folder / "own").symlink_to(Path(os.environ["TRAINSHED_TEST_CACHE"]).resolve())
        if os.geteuid() == 0:
            (folder / "nobody").mkdir()
            os.chown(folder / "nobody", NOBODY, NOBODY)
        yield folder


@functools.cache
def obstacle():
    return namespaces.obstacle(remembered=False)


def uses_ray(item):
    return "ray_shed" in item.fixturenames or (
        getattr(item, "callspec", None) and item.callspec.params.get("any_shed") == "ray"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share a cluster, or a browser, run in a row on one worker."""
    items.sort(key=lambda item: not uses_ray(item))
    for item in items:
        if uses_ray(item) or "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("ray" if uses_ray(item) else "browser"))


_cluster_life = ExitStack()


@functools.cache
def running_cluster():
    if reason := obstacle() or ray_cluster.obstacle():
        pytest.skip(f"a Ray cluster needs namespaces: {reason}")
    _cluster_life.callback(running_cluster.cache_clear)
    return _cluster_life.enter_context(ray_cluster.Cluster(_cluster_life.enter_context(open_folder())))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """A cluster takes seconds to start, and a tenth of a core while it idles."""
    try:
        return (yield)
    finally:
        if not (nextitem and uses_ray(nextitem)):
            _cluster_life.close()


@pytest.fixture
def cluster():
    return running_cluster()


def shed_in(mode, request):
    caches = request.getfixturevalue("caches")
    if mode == "ray":
        (running := request.getfixturevalue("cluster")).repair()
        yield from leaving_nothing(running.shed(os.urandom(4).hex(), caches / "own"))
        return
    if mode != "paths" and obstacle():
        pytest.skip(f"needs namespaces: {obstacle()}")
    if mode == "unprivileged" and os.geteuid() != 0:
        pytest.skip("the full mode is already being tested without root")
    with open_folder() as root:
        yield from leaving_nothing(Shed(root, caches / ("nobody" if mode == "unprivileged" else "own"), mode))


def leaving_nothing(shed):
    yield shed
    try:
        until(lambda: not shed.processes(), "every process of the test has ended", timeout=10)
    finally:
        for process in shed.processes():
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def shed(request):
    """The best mode that this machine has."""
    yield from shed_in("paths" if obstacle() else "full", request)


@pytest.fixture(params=["full", "unprivileged", "paths", "ray"])
def any_shed(request):
    """Both engines, and each mode of the local one."""
    yield from shed_in(request.param, request)


@pytest.fixture(params=["full", "unprivileged"])
def full_shed(request):
    yield from shed_in(request.param, request)


@pytest.fixture
def paths_shed(request):
    yield from shed_in("paths", request)


@pytest.fixture(params=["full", "unprivileged", "paths"])
def local_shed(request):
    """For what needs the script and the test on one machine."""
    yield from shed_in(request.param, request)


@pytest.fixture
def ray_shed(request):
    yield from shed_in("ray", request)


@pytest.fixture
def here(shed, monkeypatch):
    """`shed`, for the Python API in this very process."""
    for name, value in shed.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(shed.work)
    return shed


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


def sheds_of(request):
    return [request.getfixturevalue(name) for name in request.fixturenames if name.split("_")[-1] == "shed"]


@pytest.fixture
def proxy(s3_port, request):
    listener = next((shed.cluster.listener() for shed in sheds_of(request) if shed.cluster), None)
    with s3.Proxy(s3_port, listener) as server:
        yield server
        server.shutdown()


@pytest.fixture
def bucket(s3_port, proxy, request):
    """An empty bucket, which the test's shed reaches through `proxy`."""
    for shed in sheds_of(request):
        shed.env |= proxy.settings
    return s3.Bucket(s3_port)


@pytest.fixture
def server(shed):
    with api.Server(shed) as running:
        yield running
