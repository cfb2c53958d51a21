"""A new kind of job needs only a contract: the supervisor, the agents and the store take it as it is."""

import sys

import pytest

from trainshed.core.sagemaker import Kind
from trainshed.core.status import Phase
from trainshed.store.database import open_store

from support.shed import archived, until

# Our processes are forked from this one, and so know its contract. It borrows a kind that no run has.
SUBMITTER = """
import trainshed
from trainshed.client import submission
from trainshed.contracts.api import HostLayout
from trainshed.contracts.registry import CONTRACTS
from trainshed.core.sagemaker import Kind
from trainshed.core.outputs import OutputFolder, Role
from trainshed.core.plan import Tree
from trainshed.core.reporter import SILENT
from trainshed.system import processes

class Copying:
    def outputs(job):
        return [OutputFolder("work/out", Role.ARCHIVE, archive="copies")]

    def layout(job, host, hosts, reserved):
        config = {"work/word": job.request["Word"]}
        tree = Tree(["work/out"], config, {"data": "work/in"}, Copying.outputs(job), settings=[])
        return HostLayout(tree, [f"{host.root}/work"], {"HOST": host.name})

CONTRACTS[Kind.MODEL] = Copying
processes.allow_forking()
spec = trainshed.load_spec("copy/copy_files.py", name="job", hosts=2, channels={"data": "data"})
submission.submit(spec, SILENT, submission.Origin(kind=Kind.MODEL, request={"Word": "hello "}))
"""
SCRIPT = """
import os, pathlib, sys
assert not any(name.startswith(("SM_", "TRAINING_")) for name in os.environ)
work = pathlib.Path(sys.argv[1])
(work / "out" / os.environ["HOST"]).write_text((work / "word").read_text() + (work / "in/file").read_text())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there are supervisors and agents forked")
def test_a_job_of_another_kind_runs_beside_the_training_job_of_its_name(shed):
    shed.run("(model / 'm').write_text('trained')")
    shed.write("data/file", "world")
    shed.write("copy/copy_files.py", SCRIPT)
    shed.cli("-c", SUBMITTER, program=sys.executable)

    def ended():
        with open_store(shed.home) as store:
            job = store.jobs_of(Kind.MODEL).get("job")
        return job.phase.status.ended and job

    job = until(ended, "it has ended")
    assert (job.phase, job.facts.failures) == (Phase.COMPLETED, [])
    assert archived(job.facts.archives["copies"].path) == {"algo-1": "hello world", "algo-2": "hello world"}
    assert shed.model() == {"m": "trained"}
