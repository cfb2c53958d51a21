"""Running the checks in `programs` on the ranks of a job."""

import re

from support.shed import REPOSITORY

ONE_HOST = {ranks: ("--processes-per-host", str(ranks)) for ranks in (1, 2, 3)}  # by the number of ranks
TWO_HOSTS = ("--hosts", "2")
THREE_HOSTS = ("--hosts", "3")
KERAS_2 = ("--compat", "keras2")


def run_checks(shed, program, *flags, only=(), **options):
    """Run a program's checks on every rank, and see that each rank passed each of them.

    With `only`, just the checks whose names hold one of those words are run.
    """
    shed.use_index()
    path = REPOSITORY / "tests/programs" / program
    result = shed.cli(
        "run", path, "--name", "job", "--distribution", "mpi", "--max-run", "600", *flags, "--", *only, **options
    )
    spec = shed.show()["Trainshed"]["Spec"]
    ranks = spec.get("hosts", 1) * spec.get("processes_per_host", 1)
    checks = re.findall(r"def (check_\w+)", path.read_text())
    if only:
        checks = [name for name in checks if any(word in name for word in only)]
    assert checks
    assert sorted(re.findall(r"PASSED (\w+)", result.stdout)) == sorted(checks * ranks)
    return result
