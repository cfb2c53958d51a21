"""A job's KMS key on a real S3."""

import base64

import pytest
from botocore.exceptions import ClientError

from support import api, s3

SAVING = """
saved = model.parent / "checkpoints"
report(sorted(os.listdir(saved)))
(saved / "small").write_text("1")
(saved / "large").write_bytes(os.urandom(9 << 20))
(model / "weights").write_text("1")
(output / "notes").write_text("1")
"""


def test_all_that_a_job_uploads_is_encrypted_with_its_key_and_a_wrong_key_is_refused(shed, tmp_path):
    shed.env |= {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET}
    key = {"MINIO_KMS_SECRET_KEY": f"ours:{base64.b64encode(bytes(32)).decode()}"}
    with s3.minio(tmp_path, key) as port, api.Server(shed, f'[s3]\nendpoint = "http://127.0.0.1:{port}"') as server:
        request = server.request(SAVING, CheckpointConfig={"S3Uri": "s3://bucket/kept/saved"})

        def train(name, key):
            output = {"S3OutputPath": "s3://bucket/kept/out", "KmsKeyId": key}
            server.sagemaker.create_training_job(**request | {"TrainingJobName": name, "OutputDataConfig": output})
            server.wait(name)
            return shed.cli("logs", name).stdout

        with pytest.raises(ClientError, match=r"Cannot write with OutputDataConfig\.KmsKeyId"):
            train("refused", "unknown")
        assert "REPORT []" in train("first", "ours")
        assert 'REPORT ["large", "small"]' in train("second", "ours")
        names = [entry["Key"] for entry in server.s3.list_objects_v2(Bucket="bucket", Prefix="kept/")["Contents"]]
        assert {"kept/out/first/output/model.tar.gz", "kept/saved/large", "kept/saved/small"} <= set(names)
        keys = {name: server.s3.head_object(Bucket="bucket", Key=name).get("SSEKMSKeyId") for name in names}
        assert keys == dict.fromkeys(names, "arn:aws:kms:ours")
