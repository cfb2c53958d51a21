"""The KMS key with which S3 is to encrypt all that this process writes. A supervisor has one job, and so one key."""

import os
from collections.abc import Mapping

KEY_VARIABLE = "TRAINSHED_S3_KMS_KEY"  # among a job's variables, so that it lasts through resumes and reaches trials


def adopt_key(job_variables: Mapping[str, str]) -> None:
    """From now on, write with the job's key, if it has one."""
    if KEY_VARIABLE in job_variables:
        os.environ[KEY_VARIABLE] = job_variables[KEY_VARIABLE]


def write_options(key: str | None = None) -> dict[str, str]:
    """boto3's arguments for a write with this key, or else with this process's."""
    key = key or os.environ.get(KEY_VARIABLE)
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key} if key else {}
