"""Checks of `horovod.run`, from a job of one rank."""

import os
import signal
import sys
import threading

import horovod
from horovod.common import basics as hvd

from checking import raises, run_checks


def check_each_rank_gives_its_result():
    def train(base, *, step):
        hvd.init()
        with open("/proc/self/maps") as maps:
            shared_files = {word for word in maps.read().split() if word.startswith("/dev/shm/mpich")}
        return hvd.local_rank(), hvd.allgather_object(base + step * hvd.rank()), shared_files

    results = horovod.run(train, (10,), {"step": 2}, np=2, hosts="localhost:1,127.0.0.1:3", use_gloo=True)
    assert [result[:2] for result in results] == [(0, [10, 12]), (1, [10, 12])]
    assert results[0][2]
    assert not any(map(os.path.exists, results[0][2]))
    assert horovod.run(lambda: None) == [None]


def check_the_rank_that_fails_is_named_and_the_others_are_ended():
    def train(mishap):
        if os.environ["RANK"] == "1":
            mishap()
        threading.Event().wait()

    mishaps = {
        "raised ZeroDivisionError: division by zero": lambda: 1 / 0,
        "was killed by signal 9": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "exited with code 3": lambda: sys.exit(3),
        "exited before its function returned": sys.exit,
    }
    for words, mishap in mishaps.items():
        with raises(f"rank 1 of horovod.run {words}", kind=RuntimeError):
            horovod.run(train, [mishap], num_proc=2)
        with raises(kind=ChildProcessError):
            os.waitpid(-1, os.WNOHANG)


def check_a_rank_that_leaves_the_others_waiting_is_named():
    def train():
        hvd.init()
        if hvd.rank() == 0:
            hvd.barrier()

    with raises("rank 1 finished without taking part in barrier"):
        horovod.run(train, num_proc=2)
    with raises("rank 1 of horovod.run finished without calling hvd.init()"):
        horovod.run(lambda: os.environ["RANK"] == "1" or hvd.init(), num_proc=2)


def check_what_cannot_be_launched_is_refused():
    refusals = {
        "on this host only": {"hosts": "gpu-7:2"},
        "only 2 slots": {"hosts": "localhost:2", "num_proc": 3},
        "not a host with its slots": {"hosts": "localhost"},
        "from 1 up": {"num_proc": 0},
        "host_discovery_script is not supported": {"host_discovery_script": "find.sh"},
        "unexpected keyword argument 'ranks'": {"ranks": 2},
    }
    for words, options in refusals.items():
        with raises(words):
            horovod.run(print, **options)
    with raises("this process is one of 2 already"):
        horovod.run(lambda: horovod.run(print), num_proc=2)


run_checks(globals())
