"""Real frameworks, forked from a standby."""

import pytest

from support.shed import long

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]

# Each reports its unseeded draws, and then the weights that it trains from a seed.
PYTORCH = """
import random, numpy, torch
draws = [random.random(), numpy.random.rand(), torch.rand(1).item(), torch.initial_seed()]
torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(network.parameters())
for rows in torch.utils.data.DataLoader(torch.randn(80, 4), 4, shuffle=True, num_workers=1):
    optimizer.zero_grad()
    network(rows).square().mean().backward()
    optimizer.step()
report([draws, [each.tolist() for each in network.parameters()]])
"""
KERAS = """
import random, numpy, tensorflow as tf
shuffled = [int(each) for each in tf.data.Dataset.range(20).shuffle(20)]
generator = tf.random.get_global_generator()
draws = [random.random(), numpy.random.rand(), float(tf.random.uniform([])), float(generator.normal([])), shuffled]
tf.keras.utils.set_random_seed(0)
layers = tf.keras.layers
network = tf.keras.Sequential([layers.Dense(8), layers.Dropout(0.5), layers.Dense(1)])
network.compile("adam", "mse")
network.fit(numpy.random.rand(80, 4), numpy.random.rand(80), batch_size=4, verbose=0)
report([draws, [each.tolist() for each in network.get_weights()]])
"""
SKLEARN = """
import numpy
from sklearn.ensemble import HistGradientBoostingRegressor
draws = [numpy.random.rand()]
numpy.random.seed(0)
rows = numpy.random.rand(200, 4)
report([draws, HistGradientBoostingRegressor().fit(rows, rows.sum(1)).predict(rows[:5]).tolist()])
"""
XGBOOST = """
import numpy, xgboost
draws = [numpy.random.rand()]
rows = xgboost.DMatrix(numpy.random.RandomState(0).rand(200, 4), numpy.arange(200))
report([draws, xgboost.train({"subsample": 0.5}, rows).predict(rows)[:5].tolist()])
"""
HOROVOD = """
import torch, horovod.torch as hvd
hvd.init()
draws = [torch.rand(1).item()]
assert len(set(hvd.allgather(torch.tensor(draws)).tolist())) == hvd.size() == 2
report([draws, hvd.allreduce(torch.tensor([hvd.rank() + 1.0])).tolist()])
"""
CASES = {
    "horovod": (HOROVOD, ["--framework", "pytorch", "--distribution", "mpi", "--hosts", "2"]),
    "pytorch": (PYTORCH, ["--framework", "pytorch"]),
    "keras": (KERAS, ["--framework", "tensorflow"]),
    "keras 2": (KERAS, ["--framework", "tensorflow", "--compat", "keras2"]),
    "sklearn": (SKLEARN, ["--framework", "sklearn"]),
    "xgboost": (XGBOOST, ["--framework", "xgboost"]),
}


@pytest.mark.parametrize("case", ["pytorch", "keras", *map(long, ("horovod", "keras 2", "sklearn", "xgboost"))])
def test_seeded_scripts_repeat_and_unseeded_ones_differ(shed, case):
    if not shed.private:
        pytest.skip("needs namespaces")
    shed.use_index()
    script, flags = CASES[case]
    names = ("cold", "warm", "warmer")
    cold, warm, warmer = (shed.report(script, *flags, "--keep-alive", "300", name=name) for name in names)
    assert [shed.show(name)["Trainshed"]["Start"] for name in names[1:]] == ["warm", "warm"]
    assert cold[1] == warm[1] == warmer[1]
    assert all(one != other for one, other in zip(warm[0], warmer[0], strict=True))
    if case in ("pytorch", "keras"):
        profiles = [shed.cli("report", name, "--json").stdout for name in names[:2]]
        assert all('"count": 18' in profile for profile in profiles), profiles


@pytest.mark.long
def test_a_variable_that_the_script_sets_for_the_compiler_takes_effect(shed):
    if not shed.private:
        pytest.skip("needs namespaces")
    shed.use_index()
    flags = ["--framework", "pytorch", "--keep-alive", "300"]
    shed.run("import torch", *flags, name="first")
    script = """
    import torch
    env["TORCHDYNAMO_VERBOSE"] = "1"
    import torch._dynamo
    report(torch._dynamo.config.verbose)
    """
    assert shed.report(script, *flags) is True
    assert "may set TORCHDYNAMO_VERBOSE" in shed.show()["Trainshed"]["Start"]
