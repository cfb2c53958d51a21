"""The embedded S3 reads through to public buckets. MinIO stands for AWS."""

import json
import os
import sys

import pytest
from botocore.exceptions import ClientError

from trainshed.aws_api.s3 import public_client
from trainshed.aws_api.s3.public_client import BLOCK_BYTES, PublicClient
from trainshed.operations.refusals import ApiError

from support import s3
from support.api import channel

OBJECTS = {"data/a b+é.csv": b"1,2\n", "data/deep/empty": b"", "data/deep/more": b"3", "data/z": b"last"}


@pytest.fixture
def public(s3_port):
    """A bucket that anybody may read, and write too, so that only Trainshed keeps a write from it."""
    bucket = s3.Bucket(s3_port)
    resources = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
    statement = {"Effect": "Allow", "Principal": "*", "Action": ["s3:*"], "Resource": resources}
    bucket.client.put_bucket_policy(
        Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    )
    bucket.put(OBJECTS)
    return bucket


def allow(server, proxy, *patterns):
    settings = f'[images]\nplain = {{}}\n[public_buckets]\nendpoint = "{proxy.url}"\nallow = {list(patterns)}'
    (server.shed.home / "settings.toml").write_text(settings)


def error_of(call, **request):
    with pytest.raises(ClientError) as raised:
        call(**request)
    return raised.value.response["Error"]


def test_nothing_goes_out_but_reads_of_allowed_buckets_with_no_keys(server, proxy, public, s3_port):
    ours, named = server.s3, {"Bucket": public.name, "Key": "data/z"}
    allow(server, proxy, "other-*")
    setting = f'allow = ["{public.name}"] under [public_buckets]'
    assert setting in error_of(ours.get_object, **named)["Message"]
    assert setting in error_of(ours.list_objects_v2, Bucket=public.name)["Message"]
    with_channel = server.request(InputDataConfig=[channel("train", f"{public.uri}/data")])
    assert setting in error_of(server.sagemaker.create_training_job, **with_channel)["Message"]
    with_code = server.request()
    with_code["HyperParameters"]["sagemaker_submit_directory"] = f"{public.uri}/code.tar.gz"  # it is looked for by HEAD
    assert setting in error_of(server.sagemaker.create_training_job, **with_code)["Message"]

    allow(server, proxy, "*")
    assert error_of(ours.head_bucket, Bucket="sagemaker-us-east-1-000000000000")["Code"] == "404"
    for write in (ours.put_object, ours.delete_object, ours.create_multipart_upload):
        assert error_of(write, **named)["Code"] == "NoSuchBucket"
    assert proxy.requests == []

    # MinIO refuses every signature but its owner's, so a read that works had none.
    assert ours.get_object(**named)["Body"].read() == b"last"
    private = s3.Bucket(s3_port)
    private.put({"secret": b"mine"})
    assert "is not public" in error_of(ours.get_object, Bucket=private.name, Key="secret")["Message"]
    assert error_of(ours.head_bucket, Bucket=private.name)["Code"] == "404"

    ours.create_bucket(Bucket=public.name)
    ours.put_object(**named, Body=b"ours")
    assert (ours.get_object(**named)["Body"].read(), public.get("data/z")) == (b"ours", b"last")
    assert {method for method, *_ in proxy.requests} == {"GET", "HEAD"}


def test_objects_listings_copies_and_channels_are_read_through_and_cached(server, proxy, public):
    ours, bucket = server.s3, public.name
    large = os.urandom(BLOCK_BYTES + 100)
    public.put({"large": large})
    allow(server, proxy, "bucket-*")
    server.put("made", b"")

    def listed(operation, **options):
        pages = ours.get_paginator(operation).paginate(Bucket=bucket, Prefix="data/", **options)
        return list(pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]"))

    def read_all():
        ours.head_bucket(Bucket=bucket)
        assert ours.head_object(Bucket=bucket, Key="large")["ContentLength"] == len(large)
        across = ours.get_object(Bucket=bucket, Key="large", Range=f"bytes={BLOCK_BYTES - 2}-{BLOCK_BYTES + 1}")
        assert across["Body"].read() == large[BLOCK_BYTES - 2 : BLOCK_BYTES + 2]
        assert {key: ours.get_object(Bucket=bucket, Key=key)["Body"].read() for key in OBJECTS} == OBJECTS
        for operation in ("list_objects", "list_objects_v2"):
            assert list(filter(None, listed(operation))) == list(OBJECTS)
            one_by_one = listed(operation, Delimiter="/", PaginationConfig={"PageSize": 1})
            assert list(filter(None, one_by_one)) == ["data/a b+é.csv", "data/deep/", "data/z"]
        ours.copy({"Bucket": bucket, "Key": "large"}, "bucket", "copy")  # in parts
        ours.copy_object(CopySource=f"{bucket}/data/z", Bucket="bucket", Key="small")
        assert (server.get("s3://bucket/copy"), server.get("s3://bucket/small")) == (large, b"last")

    read_all()
    proxy.requests.clear()
    read_all()
    assert proxy.requests == []
    assert error_of(ours.get_object, Bucket=bucket, Key="absent")["Code"] == "NoSuchKey"
    script = "assert Path(env['SM_CHANNEL_TRAIN'], 'deep/more').read_text() == '3'"
    server.train(script, InputDataConfig=[channel("train", f"{public.uri}/data/")])


def test_a_replaced_object_is_read_anew_and_the_cache_serves_while_aws_is_out_of_reach(
    proxy, public, monkeypatch, tmp_path
):
    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path / "cache"))
    client = PublicClient(proxy.url)
    old = client.head(public.name, "data/z")
    public.put({"data/z": b"newer"})
    with pytest.raises(ApiError, match="has just been replaced"):
        client.read(public.name, old, 0, old.size)
    new = client.head(public.name, "data/z")
    assert client.read(public.name, new, 0, new.size) == b"newer"

    monkeypatch.setattr(public_client, "_FRESH_S", 0)
    proxy.meddle = lambda request, status, body: (418, b"")  # a fault that botocore does not try again
    assert client.read(public.name, client.head(public.name, "data/z"), 1, 3) == b"ew"
    with pytest.raises(ApiError, match="Cannot read the public"):
        client.head(public.name, "data/deep/more")


def test_launch_code_is_told_the_setting_and_may_use_an_unsigned_client(server, proxy, public):
    download = f"""
    import boto3, botocore.config
    client = boto3.client("s3", config=botocore.config.Config(signature_version=botocore.UNSIGNED))
    try:
        client.download_file("{public.name}", "data/z", "z")
    except botocore.exceptions.ClientError as error:
        print(error)
    """
    command = ["exec", "--", sys.executable, server.shed.write("download.py", download)]
    assert "under [public_buckets]" in server.shed.cli(*command).stdout
    allow(server, proxy, public.name)
    assert server.shed.cli(*command).stdout == ""
    assert (server.shed.work / "z").read_text() == "last"
