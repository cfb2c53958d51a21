"""Sharded embeddings on real ranks. The checks themselves are in `programs`."""

import shutil

import pytest

from support.ranks import KERAS_2, ONE_HOST, THREE_HOSTS, TWO_HOSTS, run_checks
from support.shed import REPOSITORY, long

pytestmark = [pytest.mark.index, pytest.mark.timeout(900)]


def test_the_table_and_a_checkpoint_of_format_1_handed_from_job_to_job(shed):
    shutil.copytree(REPOSITORY / "tests/formats/table-1", shed.work / "handed-on")
    for layout in (ONE_HOST[3], ONE_HOST[1], TWO_HOSTS, ("--processes-per-host", "4")):
        run_checks(shed, "tables.py", "--with", "numpy", "--env", f"FOLDER={shed.work}", *layout)
        shed.cli("rm", "job")
        shutil.rmtree(shed.work / "faults")


@pytest.mark.parametrize("layout", [long(ONE_HOST[1]), ONE_HOST[2], long(THREE_HOSTS)], ids=" ".join)
def test_pytorch(shed, layout):
    run_checks(shed, "tables_in_torch.py", "--framework", "pytorch", *layout)


@pytest.mark.parametrize(
    ("layout", "only"),
    [
        pytest.param(ONE_HOST[1], ["parity", "ones_own"], id="one rank", marks=pytest.mark.long),
        pytest.param(ONE_HOST[2], [], id="two ranks", marks=pytest.mark.long),
        pytest.param(TWO_HOSTS, [], id="two hosts"),
        pytest.param(THREE_HOSTS, [], id="three hosts", marks=pytest.mark.long),
        pytest.param((*ONE_HOST[2], *KERAS_2), [], id="Keras 2", marks=pytest.mark.long),
    ],
)
def test_keras(shed, layout, only):
    run_checks(shed, "tables_in_keras.py", "--framework", "tensorflow", *layout, only=only)


@pytest.mark.parametrize(
    ("ending", "meanwhile"), [("sys.exit(3)", "time.sleep(3600)"), ("raise SystemExit(3)", "table.lookup([1])")]
)
def test_a_rank_that_fails_does_not_stay_to_serve_its_rows(shed, ending, meanwhile):
    shed.use_index()
    script = f"""
    import sys, time
    from trainshed_job.embeddings import Table
    table = Table(10, 2, save_whole=True)
    if table.world.rank == 1:
        {ending}
    {meanwhile}
    """
    shed.cli(
        "run", shed.script(script), "--name", "job", "--with", "numpy", "--distribution", "mpi", *ONE_HOST[2], expect=1
    )
    assert "rank 1 exited with code 3" in shed.show()["FailureReason"]
