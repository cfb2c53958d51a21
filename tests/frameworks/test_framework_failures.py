"""Where a real framework raises, the cause names the user's own line, which a comment marks here."""

import pytest

from support.shed import long

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

DATA_LOADER = """
import torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index):
        return torch.ones(2, 3) @ torch.ones(2, 3)  # here
for batch in torch.utils.data.DataLoader(Rows(), num_workers=1): pass
"""
TORCH_SHAPES = """
import torch
class Net(torch.nn.Sequential):
    def forward(self, x):
        return self[0](x)  # here
Net(torch.nn.Linear(4, 1))(torch.ones(2, 3))
"""
TORCH_SPAWN = """
import torch.multiprocessing
def work(rank):
    raise ValueError("no such shard")  # here
if __name__ == "__main__": torch.multiprocessing.spawn(work)
"""
TORCHRUN = """
if "TORCHELASTIC_RUN_ID" in env:
    raise ValueError("no such shard")  # here
import torch.distributed.run
torch.distributed.run.main(["--master-addr=127.0.0.1", f"--master-port={free_port()}", __file__])
"""
FREE_PORT = """
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe: return probe.getsockname()[1]
"""
KERAS_FIT = """
import keras, numpy
net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
net.compile(loss="mse")
net.fit(numpy.ones((2, 3)), numpy.ones(2))  # here
"""
KERAS_LAYER = """
import keras, numpy, tensorflow as tf
class Net(keras.Model):
    def call(self, x):
        return tf.matmul(x, x)  # here
net = Net()
net.compile(loss="mse")
net.fit(numpy.ones((2, 3)), numpy.ones(2))
"""
TENSORFLOW_GRAPH = """
import tensorflow as tf
@tf.function
def look_up(index):
    return tf.gather(tf.ones(3), index)  # here
look_up(tf.constant([7]))
"""
PANDAS = """
import pandas
def label(table):
    return table["label"]  # here
pandas.DataFrame({"x": [1]}).apply(label, axis=1)
"""
CASES = {
    "data-loader": ("pytorch", DATA_LOADER, "cannot be multiplied (2x3 and 2x3) (in DataLoader worker process 0)"),
    "torch-shapes": ("pytorch", TORCH_SHAPES, "RuntimeError: mat1 and mat2 shapes cannot be multiplied"),
    "torch-spawn": ("pytorch", TORCH_SPAWN, "ValueError: no such shard (in process 0)"),
    "torchrun": ("pytorch", FREE_PORT + TORCHRUN, "ValueError: no such shard (in a child process)"),
    "keras-fit": ("tensorflow", KERAS_FIT, "is incompatible with the layer"),
    "keras-layer": ("tensorflow", KERAS_LAYER, "Dimensions must be equal"),
    "tensorflow-graph": ("tensorflow", TENSORFLOW_GRAPH, "is not in [0, 3)"),
    "pandas": ("sklearn", PANDAS, "KeyError: 'label'"),
}
IN_EVERY_RUN = ("data-loader", "keras-layer", "pandas")


@pytest.mark.parametrize("case", [case if case in IN_EVERY_RUN else long(case) for case in CASES])
def test_the_cause_names_the_users_line(shed, case):
    framework, script, message = CASES[case]
    shed.use_index()
    shed.run(script, "--framework", framework, expect=1)
    lines = (shed.work / "code/train.py").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith("# here")]
    headline = shed.show()["FailureReason"].partition("\n")[0]
    assert message in headline
    assert headline.endswith(f"(at train.py:{number})")
