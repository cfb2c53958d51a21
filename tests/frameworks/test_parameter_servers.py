"""Parameter servers: what each process is told, how long servers live, and real TensorFlow and MXNet on them.

TensorFlow's jobs have a private network, so that they open no port even where ports cannot be confined.
"""

import json
import platform
import re

import pytest

import trainshed
from trainshed.diagnosis.compat_hints import compat_hint

from support.shed import repeated_in, reports, until

CLUSTER = ("--distribution", "tf_cluster", "--hosts", "2", "--max-run", "100")
TENSORFLOW = ("--framework", "tensorflow", "--hosts", "2", "--network", "private", "--max-run", "200")
# In the place of TensorFlow, for the tests of a server's life: it answers each connection.
FAKE_TENSORFLOW = """
    import socket, types
    class Server:
        def __init__(self, cluster, kind, index, protocol):
            self.address = cluster[kind][index].split(":")
        def join(self):
            server = socket.create_server((self.address[0], int(self.address[1])))
            print("serving", flush=True)
            while True:
                with server.accept()[0] as connection:
                    if connection.recv(9) == b"die":
                        raise MemoryError("the table is too large")
                    connection.sendall(b"alive")
    train, distribute = types.SimpleNamespace(ClusterSpec=dict), types.SimpleNamespace(Server=Server)
"""
ASKING = """
def ask(index, question=b"?"):
    name, port = json.loads(env["TF_CONFIG"])["cluster"]["ps"][index].split(":")
    while True:
        try:
            with socket.create_connection((name, port)) as connection:
                connection.sendall(question)
                return connection.recv(9).decode()
        except ConnectionRefusedError:
            time.sleep(0.02)
"""


def fake_tensorflow(shed):
    shed.write("code/tensorflow/compat/v2.py", FAKE_TENSORFLOW)
    shed.write("code/tensorflow/__init__.py")


def planned(shed, **settings):
    """The variables of each process, by host and name."""
    plans = trainshed.dry_run(shed.script(""), **settings)
    return {(plan.host.name, process.role or process.rank): process.env for plan in plans for process in plan.processes}


def tasks(processes):
    """Each process's task, having checked that all have one cluster, whose addresses differ and are their own."""
    configs = {place: json.loads(env["TF_CONFIG"]) for place, env in processes.items()}
    (cluster,) = {json.dumps(config["cluster"]) for config in configs.values()}
    addresses = [address for listed in json.loads(cluster).values() for address in listed]
    assert len({address.split(":")[1] for address in addresses}) == len(addresses) == len(processes)
    for (host, _), config in configs.items():
        own = config["cluster"][config["task"]["type"]][config["task"]["index"]]
        assert own.startswith((f"{host}:", "127."))
    return {place: f"{config['task']['type']} {config['task']['index']}" for place, config in configs.items()}


def test_sagemakers_tensorflow_cluster(here):
    settings = {"framework": "tensorflow", "distribution": "parameter_server"}
    assert tasks(planned(here, hosts=3, **settings)) == {
        ("algo-1", 0): "master 0",
        ("algo-2", 1): "worker 0",
        ("algo-3", 2): "worker 1",
        **{(f"algo-{index + 1}", f"ps-{index}"): f"ps {index}" for index in range(3)},
    }
    assert planned(here, **settings) == {("algo-1", 0): {}}


def test_the_coordinators_cluster(here):
    assert tasks(planned(here, distribution="tf_coordinator", hosts=2, processes_per_host=2, servers=3)) == {
        ("algo-1", 0): "chief 0",
        **{(f"algo-{index // 2 + 1}", f"worker-{index}"): f"worker {index}" for index in range(4)},
        **{(f"algo-{index % 2 + 1}", f"ps-{index}"): f"ps {index}" for index in range(3)},
    }


def test_mxnets_cluster(here):
    processes = planned(here, framework="mxnet", distribution="parameter_server", hyperparameters={"_ps_port": 8001})
    assert [env["DMLC_ROLE"] for env in processes.values()] == ["worker", "scheduler", "server"]
    assert {env["DMLC_PS_ROOT_PORT"] for env in processes.values()} == {"8001"}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--servers", "2"), 'servers is only for distribution = "tf_cluster"'),
        (("--distribution", "parameter_server"), "needs --framework tensorflow or mxnet"),
        ((*CLUSTER, "--framework", "pytorch"), "is for TensorFlow"),
        ((*CLUSTER, "--servers", "0"), "servers must be 1 or more"),
        ((*CLUSTER, "--", "{clusterfile}"), 'Did you mean "{cluster_file}"?'),
        (("--", "{cluster_file}"), "Unknown placeholder {cluster_file}"),
    ],
)
def test_what_cannot_work_is_refused(shed, flags, complaint):
    assert complaint in shed.refused("run", shed.script(""), *flags)


@repeated_in("full", "preload", "ray")
def test_servers_outlive_their_own_hosts_ranks_and_end_with_the_last(any_shed):
    fake_tensorflow(any_shed)
    script = """
time.sleep(1 if host == "algo-2" else 0)
report([json.loads(Path(sys.argv[1]).read_text()), *sys.argv[2:], [ask(index) for index in range(3)]])
"""
    result = any_shed.run(
        ASKING + script, *CLUSTER, "--servers", "3", "--", "{cluster_file}", "{ps_hosts}", "{worker_hosts}"
    )
    cluster, servers, workers, answers = reports(result.stdout)["algo-2"]
    assert cluster == {"ps": servers.split(","), "worker": workers.split(",")}
    assert answers == ["alive"] * 3
    assert "[algo-2:ps-1] serving" in result.stdout
    assert not any_shed.processes()


@repeated_in("full", "preload")
def test_a_dead_server_fails_the_job_and_is_named(any_shed):
    fake_tensorflow(any_shed)
    any_shed.run(ASKING + 'if host == "algo-2": time.sleep(0.5); ask(0, b"die"); time.sleep(600)', *CLUSTER, expect=1)
    reason = any_shed.show()["FailureReason"]
    assert reason.startswith("the server ps-0 on algo-1 exited with code 1: MemoryError: the table is too large")


def test_a_rank_that_is_stopped_can_still_save_from_the_servers(shed):
    fake_tensorflow(shed)
    script = """
def save(*_):
    time.sleep(0.5 if host == "algo-2" else 0)
    (model / host).write_text(ask(0))
    sys.exit()
signal.signal(signal.SIGTERM, save)
print(ask(0) and "up")
time.sleep(600)
"""
    shed.start(ASKING + script, *CLUSTER, "--stop-grace", "600")
    until(lambda: shed.cli("logs", "job").stdout.count("] up") == 2, "both ranks are up")
    shed.cli("stop", "job")
    shed.cli("wait", "job", expect=130)
    assert shed.model() == {"algo-1": "alive", "algo-2": "alive"}


@pytest.fixture
def networked(shed):
    if not shed.private:
        pytest.skip("needs a private network")
    shed.use_index()
    return shed


@pytest.mark.index
@pytest.mark.timeout(900)
def test_tensorflow_1_on_sagemakers_parameter_servers(networked):
    script = """
    import tensorflow as tf
    from tensorflow.train import ClusterSpec
    import horovod.tensorflow, sagemaker_tensorflow
    config = json.loads(env["TF_CONFIG"])
    cluster, kind = ClusterSpec(config["cluster"]), config["task"]["type"]
    server = tf.train.Server(cluster, kind, config["task"]["index"])
    with tf.device(tf.train.replica_device_setter(cluster=cluster, worker_device=f"/job:{kind}/task:0/gpu:0")):
        total, x = tf.Variable(0), tf.placeholder(tf.float32, [None, 3])
        y = tf.layers.dense(x, 2, kernel_initializer=tf.ones_initializer())
        add = tf.assign_add(total, 1, use_locking=True)
    own = tf.ConfigProto(device_filters=["/job:ps", f"/job:{kind}"])
    supervisor = tf.train.Supervisor(is_chief=kind == "master", recovery_wait_secs=0.2)
    with supervisor.prepare_or_wait_for_session(server.target, own) as session:
        for _ in range(10):
            session.run(add)
        while session.run(total) < 20:
            time.sleep(0.05)
        report([total.device, session.run(y, {x: [[1, 2, 3]]}).tolist(), own.allow_soft_placement])
    """
    result = networked.run(script, *TENSORFLOW, "--distribution", "parameter_server", "--compat", "tf1")
    assert reports(result.stdout) == {f"algo-{n}": ["/job:ps/task:0", [[6, 6]], False] for n in (1, 2)}


@pytest.mark.index
@pytest.mark.timeout(900)
def test_parameter_server_strategy(networked):
    script = """
    import tensorflow as tf
    strategy = tf.distribute.ParameterServerStrategy(tf.distribute.cluster_resolver.TFConfigClusterResolver())
    with strategy.scope():
        line = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[1])])
        line.compile(tf.keras.optimizers.legacy.SGD(0.1), "mse")
    points = tf.data.Dataset.from_tensors(([[-1.0], [1.0]], [[-1.0], [5.0]])).repeat()
    line.fit(points, steps_per_epoch=100, verbose=0)
    report([[weight.device.split("/")[1], round(weight.numpy().item(), 2)] for weight in line.weights])
    """
    result = networked.run(
        script, *TENSORFLOW, "--distribution", "tf_coordinator", "--servers", "2", "--compat", "keras2"
    )
    assert reports(result.stdout) == {"algo-1": [["job:ps", 3], ["job:ps", 2]]}


@pytest.mark.index
@pytest.mark.timeout(900)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="MXNet's wheels are for x86-64")
def test_mxnet_dist_sync(shed):
    shed.use_index()
    script = """
    import mxnet as mx
    store = mx.kv.create("dist_sync")
    store.init(0, mx.nd.zeros(2))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.push(0, mx.nd.full(2, store.rank + 1))
    store.pull(0, out=(weights := mx.nd.zeros(2)))
    report([store.num_workers, weights.asnumpy().tolist()])
    """
    result = shed.run(
        script, "--framework", "mxnet", "--distribution", "parameter_server", "--hosts", "2", "--max-run", "99"
    )
    assert reports(result.stdout) == {"algo-1": [2, [-3, -3]], "algo-2": [2, [-3, -3]]}


@pytest.mark.parametrize(
    ("error", "hint"),
    [
        ("module 'tensorflow' has no attribute 'Session'. Did you mean: 'version'?", "--compat tf1"),
        ("module 'tensorflow._api.v2.train' has no attribute 'AdamOptimizer'", "--compat tf1"),
        ("tf.placeholder() is not compatible with eager execution.", "--compat tf1"),
        ("No module named 'tensorflow.contrib'", "tf.contrib is in no TensorFlow 2"),
        ("module 'tensorflow' has no attribute 'estimator'", "tensorflow==2.15"),
        ("module 'tensorflow' has no attribute 'sesion'", None),
    ],
)
def test_old_idioms_are_recognised(error, hint):
    found = compat_hint(f"AttributeError: {error}", None)
    assert hint in found if hint else found is None


def test_bandwidth_counts_real_bytes(shed):
    shed.use_index()
    measured = json.loads(shed.cli("bandwidth", "--hosts", "3", "--seconds", "0.05", "--json").stdout)
    assert {row["work"] for row in measured["results"]} == {"allreduce", "push", "pull"}
    assert all(row["link_bytes"] >= row["bytes"] * row["repeats"] and row["seconds"] > 0 for row in measured["results"])
    assert re.search(r"pull +16 MiB +[\d.]+ ms", shed.cli("bandwidth", "--seconds", "0.01").stdout)
    assert json.loads(shed.cli("list", "--json").stdout) == []
    assert "two hosts" in shed.refused("bandwidth", "--hosts", "1")
