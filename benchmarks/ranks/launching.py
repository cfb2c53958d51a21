"""Launch code for SDK 2, with a script that does nothing."""

import contextlib
import io
import logging
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sagemaker
import sagemaker.session
from sagemaker.sklearn import SKLearn

logging.disable(logging.INFO)
Path("train.py").touch()
session = sagemaker.Session()


def fit(name: str, wait: bool = True) -> float:
    estimator = SKLearn("train.py", "1.2-1", role="any", instance_type="ml.m5.large", sagemaker_session=session)
    began = time.perf_counter()
    estimator.fit(job_name=name, wait=wait)
    return time.perf_counter() - began


with contextlib.redirect_stdout(io.StringIO()):
    first, *seconds = (fit(f"warm-{number}") for number in range(10))
    shortened, sagemaker.session.time = sagemaker.session.time, time
    unhurried = fit("unhurried")
    sagemaker.session.time = shortened
median = statistics.median(seconds)
print(f"fit(): median {median:.2f} s, slowest {max(seconds):.2f} s, the server's first {first:.2f} s")
print(f"With the SDK's own polling: {unhurried:.1f} s, {unhurried / median:.0f}x as long")

began, names = time.perf_counter(), [f"many-{number}" for number in range(50)]
with ThreadPoolExecutor(len(names)) as threads:
    list(threads.map(lambda name: fit(name, wait=False), names))
with contextlib.redirect_stdout(io.StringIO()):
    statuses = [session.wait_for_job(name)["TrainingJobStatus"] for name in names]
print(f"{statuses.count('Completed')} of {len(names)} jobs at once completed, in {time.perf_counter() - began:.1f} s")
