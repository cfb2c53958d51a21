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
    "layout", [ONE_HOST[1], long(ONE_HOST[2]), THREE_HOSTS, (*ONE_HOST[2], *KERAS_2)], ids=" ".join
)
def test_keras(shed, layout):
    run_checks(shed, "tables_in_keras.py", "--framework", "tensorflow", *layout)
