"""The suite's fixtures, its order, and the variables that keep it away from the user's own home and from AWS.

A test takes a `Shed`, a user's machine in miniature. The fixture's name says in which modes the test is repeated:

    shed          the best that the machine has: full, preload or paths
    any_shed      full, unprivileged, preload and ray; for `make test-all` also paths
    local_shed    the same without ray
    full_shed     full and unprivileged
    preload_shed  preload
    paths_shed    paths
    ray_shed      ray

`Shed` describes the modes, and `repeated_in` narrows those of `any_shed`.
With --without-namespaces, the modes full and unprivileged have the preloaded library too. With --warm, the
mode full is a `WarmShed`.
"""

import functools
import gc
import os
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

from trainshed.sandbox import namespaces, preload
from trainshed.system.files import remove_tree

from support import api, own_opt, s3
from support import cluster as ray_cluster
from support.as_nobody import NOBODY
from support.gpus import Driver
from support.images import Puller
from support.readers import Readers
from support.registry import running_registry
from support.shed import Shed, long, until
from support.warm_shed import WarmShed


def set_variables():
    """Set the variables that every process of the suite inherits."""
    for name in list(os.environ):
        if name.startswith("AWS_"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
    # No image's name leads to a registry beyond loopback, or to the user's own Docker and credentials.
    os.environ.update(
        TRAINSHED_REGISTRIES="localhost", DOCKER_HOST="unix:///dev/null/docker.sock", DOCKER_CONFIG="/dev/null/docker"
    )
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = f"127.0.0.1,{unproxied}"
    # Tests run side by side, and threads that spin would starve each other.
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    # Many containers set this. Every command would then compile its modules anew, which doubles a short job's time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


set_variables()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile("seeded")

# Holds the Ray cluster from the first test that needs it until the next test does not.
_cluster_life = ExitStack()


@contextmanager
def open_folder():
    """A temporary folder that another user can reach, unlike pytest's own."""
    folder = Path(tempfile.mkdtemp(prefix="trainshed-test-")).resolve()
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        remove_tree(folder)


@functools.cache
def namespace_obstacle():
    """Why this machine gives jobs no namespaces, or None if it does."""
    return namespaces.obstacle(remembered=False)


def uses_ray(item):
    """Whether this test runs on the shared Ray cluster."""
    if "ray_shed" in item.fixturenames:
        return True
    return hasattr(item, "callspec") and item.callspec.params.get("any_shed") == "ray"


def time_limit(item):
    """The seconds of a test's own `timeout` mark, or 0 if it has none. Only slow tests have one."""
    mark = item.get_closest_marker("timeout")
    return mark.args[0] if mark else 0


def pytest_addoption(parser):
    parser.addoption(
        "--without-namespaces",
        action="store_true",
        help="give every job the preloaded library, and check that nothing is made in a tmpfs on /opt",
    )
    parser.addoption("--warm", action="store_true", help="start the tests' scripts from a standby, where they can be")


def pytest_terminal_summary(terminalreporter):
    """With --warm, tell how the jobs have started."""
    teardowns = [report for report in terminalreporter.getreports("") if report.when == "teardown"]
    starts = Counter(value for report in teardowns for name, value in report.user_properties if name == "start")
    for start, count in starts.most_common():
        terminalreporter.write_line(f"{count:5} jobs: {start}")


def pytest_configure(config):
    """Choose a folder for the frameworks' environments, and perhaps cover /opt. The workers inherit both."""
    config.addinivalue_line("markers", "namespaces: tests what only namespaces give; --without-namespaces skips it")
    config.addinivalue_line("markers", "cold: --warm leaves its jobs as they are")
    is_worker = hasattr(config, "workerinput")
    if config.option.without_namespaces and not is_worker:
        own_opt.cover_opt()
    if not os.environ.get("TRAINSHED_TEST_CACHE"):
        stack = ExitStack()
        os.environ["TRAINSHED_TEST_CACHE"] = str(stack.enter_context(open_folder()))
        config.add_cleanup(stack.close)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Start with the longest work, so that no worker is left alone with it at the end.

    The tests that share a cluster, or a browser, run in a row on one worker. The cluster's row is the longest of all.
    """
    on_ray = [item for item in items if uses_ray(item)]
    others = [item for item in items if not uses_ray(item)]
    items[:] = on_ray + sorted(others, key=time_limit, reverse=True)
    for item in items:
        if uses_ray(item):
            item.add_marker(pytest.mark.xdist_group("ray"))
        elif "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser"))


def pytest_collection_finish():
    """Keep the collector away from the tests and their imports, which it would walk through again and again."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """End the cluster unless the next test needs it. It takes seconds to start, and a tenth of a core to idle."""
    try:
        return (yield)
    finally:
        if not (nextitem and uses_ray(nextitem)):
            _cluster_life.close()


@pytest.fixture(scope="session", autouse=True)
def caches():
    """A folder with two of Trainshed's caches: `own`, which the workers share, and `nobody`, for that user."""
    with open_folder() as folder:
        os.environ.update(TRAINSHED_HOME=str(folder / "home"), TRAINSHED_CACHE=str(folder / "own"))
        (folder / "own").symlink_to(Path(os.environ["TRAINSHED_TEST_CACHE"]).resolve())
        if os.geteuid() == 0:
            (folder / "nobody").mkdir()
            os.chown(folder / "nobody", NOBODY, NOBODY)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def readers():
    """What runs this worker's `show`, `list`, `wait` and their like."""
    with closing(Readers()) as running:
        yield running


@pytest.fixture(autouse=True)
def unchanged_opt():
    """Fails a test that makes anything in the /opt that the suite sees."""
    before = own_opt.entries()
    yield
    assert own_opt.entries() == before


@functools.cache
def running_cluster():
    """The Ray cluster, which is started if it does not run."""
    obstacle = namespace_obstacle() or ray_cluster.obstacle()
    if obstacle:
        pytest.skip(f"a Ray cluster needs namespaces: {obstacle}")
    _cluster_life.callback(running_cluster.cache_clear)
    folder = _cluster_life.enter_context(open_folder())
    return _cluster_life.enter_context(ray_cluster.Cluster(folder))


@pytest.fixture
def cluster():
    """The cluster on which `ray_shed` runs its jobs."""
    return running_cluster()


def shed_in(mode, request):
    """The body of a fixture that gives a shed in this mode, or skips the test where the machine lacks the mode."""
    caches = request.getfixturevalue("caches")
    sandbox = None
    if request.config.option.without_namespaces and mode != "paths":
        if mode == "ray" or (mode == "preload" and hasattr(request, "param")):
            pytest.skip("the mode full stands for this one")
        if request.node.get_closest_marker("namespaces"):
            pytest.skip("needs namespaces")
        sandbox = "preload"
    if mode == "ray":
        cluster = request.getfixturevalue("cluster")
        cluster.repair()
        shed = cluster.shed(os.urandom(4).hex(), caches / "own")
        shed.readers = request.getfixturevalue("readers")
        yield from leaving_no_process(shed)
        return
    if "preload" in (mode, sandbox) and preload.obstacle():
        pytest.skip(preload.obstacle())
    if mode in ("full", "unprivileged") and not sandbox and namespace_obstacle():
        pytest.skip(f"needs namespaces: {namespace_obstacle()}")
    if mode == "unprivileged" and os.geteuid() != 0:
        pytest.skip("the full mode is already being tested without root")
    cache = caches / ("nobody" if mode == "unprivileged" else "own")
    with open_folder() as root:
        is_warm = request.config.option.warm and mode == "full" and not sandbox
        shed = (WarmShed if is_warm and not request.node.get_closest_marker("cold") else Shed)(
            root, cache, mode, sandbox
        )
        shed.readers = request.getfixturevalue("readers")
        yield from leaving_no_process(shed)
        if isinstance(shed, WarmShed):
            request.node.user_properties += [("start", start) for start in shed.starts()]


def leaving_no_process(shed):
    """Yield the shed. Afterwards, fail the test if any of its processes stays, and kill those."""
    yield shed
    try:
        until(lambda: not shed.processes(), "every process of the test has ended", timeout=10)
    finally:
        for standby in shed.standbys():
            standby.end()
        for process in shed.processes():
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def shed(request):
    """A shed in the best mode that this machine has."""
    mode = "full"
    if namespace_obstacle():
        mode = "paths" if preload.obstacle() else "preload"
    yield from shed_in(mode, request)


@pytest.fixture(params=["full", "unprivileged", "preload", long("paths"), "ray"])
def any_shed(request):
    """A shed on each engine, and in each mode of the local one."""
    yield from shed_in(request.param, request)


@pytest.fixture(params=["full", "unprivileged", "preload", long("paths")])
def local_shed(request):
    """A shed in each mode of the local engine, for what needs the script and the test on one machine."""
    yield from shed_in(request.param, request)


@pytest.fixture(params=["full", "unprivileged"])
def full_shed(request):
    """A shed with namespaces, as this user and as `nobody`."""
    yield from shed_in(request.param, request)


@pytest.fixture
def preload_shed(request):
    """A shed with the preloaded library in the place of namespaces."""
    yield from shed_in("preload", request)


@pytest.fixture
def paths_shed(request):
    """A shed with neither namespaces nor the preloaded library."""
    yield from shed_in("paths", request)


@pytest.fixture
def ray_shed(request):
    """A shed on the head of a Ray cluster."""
    yield from shed_in("ray", request)


@pytest.fixture
def nvidia():
    """`nvidia(shed, ...)` gives a shed a stand-in for NVIDIA's driver, and returns it. `Driver` has the arguments."""
    with ExitStack() as stack:

        def install(shed, *args, **options):
            driver = Driver(shed.root / f"nvidia-{os.urandom(4).hex()}", *args, **options)
            stack.callback(driver.remove_locks)
            driver.install(shed.env)
            return driver

        yield install


@pytest.fixture
def gpu_shed(shed, nvidia):
    """`shed`, on a machine with four GPUs."""
    nvidia(shed, 4)
    return shed


@pytest.fixture
def cut_off_shed(shed):
    """A shed for the real SDKs, in whose settings the image "plain" is the Python that runs the tests."""
    if namespace_obstacle():
        pytest.skip("the SDKs are run only in a network namespace")
    shed.home.mkdir()
    (shed.home / "settings.toml").write_text("[images]\nplain = {}\n")
    return shed


@pytest.fixture
def here(shed, monkeypatch):
    """`shed`, for the Python API in this very process."""
    for name, value in shed.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(shed.work)
    return shed


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    """The port of this worker's S3 server."""
    with s3.minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


def sheds_of(request):
    """The sheds that a test has asked for, by whichever fixture."""
    names = [name for name in request.fixturenames if name == "shed" or name.endswith("_shed")]
    return [request.getfixturevalue(name) for name in names]


@pytest.fixture
def proxy(s3_port, request):
    """A proxy before the S3 server. For a test on Ray, it listens inside the cluster's network."""
    clusters = [shed.cluster for shed in sheds_of(request) if shed.cluster]
    listener = clusters[0].listener() if clusters else None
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
    """`trainshed server`, running on the home of `shed`."""
    with api.Server(shed) as running:
        yield running


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """This worker's registry of images. `shed.env |= registry.log_in(folder)` gives a shed its password."""
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def puller(tmp_path, monkeypatch):
    """Gets images in this process, into an empty cache, with Docker's settings in `tmp_path / "docker"`."""
    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    return Puller()
