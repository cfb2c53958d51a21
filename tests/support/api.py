"""`trainshed server`, and boto3's clients of it."""

import io
import json
import os
import signal
import tarfile
import textwrap

import boto3
from botocore.config import Config

from trainshed.system.locks import is_locked

from support.as_nobody import NOBODY
from support.shed import PRELUDE, until

ROLE = "arn:aws:iam::123456789012:role/anything"
# Clients neither retry nor check a request, so that tests see the server's own first answer.
ONCE = Config(retries={"total_max_attempts": 1}, signature_version="s3v4", parameter_validation=False)


def archive(files):
    """The bytes of a .tar.gz that holds these texts, by name."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as members:
        for name, text in files.items():
            content = textwrap.dedent(text).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            members.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Server:
    """A running server on a shed's home. In its settings, the image "plain" is the Python that runs the tests."""

    def __init__(self, shed, settings=""):
        self.shed = shed
        shed.home.mkdir(exist_ok=True)
        (shed.home / "settings.toml").write_text(f"{settings}\n[images]\nplain = {{}}\n")
        if shed.mode == "unprivileged":
            os.chown(shed.home, NOBODY, NOBODY)
        self.start()
        self.s3 = self.client("s3")
        self.sagemaker = self.client("sagemaker")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shed.cli("server", "--stop")

    def start(self):
        self.shed.cli("server", "--detach")
        self.access = json.loads((self.shed.home / "server/access.json").read_text())
        self.url = f"http://127.0.0.1:{self.access['port']}"

    def kill(self):
        os.kill(self.access["pid"], signal.SIGKILL)
        until(lambda: not is_locked(self.shed.home / "server/lock"), "the server has gone")

    def client(self, service, **changes):
        """A client of the server. `changes` replace arguments of `boto3.client`."""
        config = ONCE if service == "s3" else ONCE.merge(Config(signature_version="v4"))
        settings = {
            "aws_access_key_id": self.access["key"],
            "aws_secret_access_key": self.access["secret"],
            "config": config,
            **changes,
        }
        return boto3.client(service, "us-east-1", endpoint_url=self.url, **settings)

    def put(self, key, content):
        """Store an object in the bucket named "bucket", and return its URI."""
        self.s3.create_bucket(Bucket="bucket")
        self.s3.put_object(Bucket="bucket", Key=key, Body=content)
        return f"s3://bucket/{key}"

    def get(self, uri):
        """The content of an object in that bucket."""
        return self.s3.get_object(Bucket="bucket", Key=uri.removeprefix("s3://bucket/"))["Body"].read()

    def request(self, body="", name="job", files=None, **fields):
        """Upload a script, and return the CreateTrainingJob request that SDK 2 would make for it."""
        code = self.put(f"{name}.tar.gz", archive({"train.py": PRELUDE + textwrap.dedent(body), **(files or {})}))
        reserved = {"sagemaker_program": '"train.py"', "sagemaker_submit_directory": json.dumps(code)}
        algorithm = {"TrainingImage": "plain", "TrainingInputMode": "File"}
        return {
            "TrainingJobName": name,
            "RoleArn": ROLE,
            "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
            "ResourceConfig": {"InstanceType": "ml.p3.2xlarge", "InstanceCount": 1, "VolumeSizeInGB": 30},
            "StoppingCondition": {"MaxRuntimeInSeconds": 600},
            **fields,
            "HyperParameters": fields.get("HyperParameters", {}) | reserved,
            "AlgorithmSpecification": algorithm | fields.get("AlgorithmSpecification", {}),
        }

    def wait(self, name="job", status="Completed"):
        """Wait until a job has ended with this status, and return its description."""

        def ended():
            job = self.sagemaker.describe_training_job(TrainingJobName=name)
            return job if job["TrainingJobStatus"] in ("Completed", "Failed", "Stopped") else None

        job = until(ended, f"{name} has ended")
        assert job["TrainingJobStatus"] == status, job.get("FailureReason")
        return job

    def train(self, body="", name="job", status="Completed", **fields):
        """Run a script as a training job, and return the job's description."""
        self.sagemaker.create_training_job(**self.request(body, name, **fields))
        return self.wait(name, status)


def channel(name, uri, **fields):
    """An entry of InputDataConfig. The field `source` adds to its S3DataSource."""
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, **fields.pop("source", {})}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}, **fields}
