"""The server's S3. Where both can be asked, the embedded one must answer as MinIO does."""

import hashlib
import io
import os
import random
import sys
import urllib.error
import urllib.request

import pytest
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from support import api
from support.s3 import KEY, SECRET
from support.shed import until

B = {"Bucket": "bucket"}
PARTS = TransferConfig(multipart_threshold=5 << 20, multipart_chunksize=5 << 20)


def code_of(call, **request):
    with pytest.raises(ClientError) as caught:
        call(**request)
    return caught.value.response["Error"]["Code"]


def listing(s3, bucket, operation, **query):
    pages = s3.get_paginator(operation).paginate(Bucket=bucket, PaginationConfig={"PageSize": 2}, **query)
    whole = pages.build_full_result()
    keys = [(entry["Key"], entry["Size"], entry["ETag"]) for entry in whole.get("Contents", [])]
    return keys, [entry["Prefix"] for entry in whole.get("CommonPrefixes", [])]


def test_it_answers_as_a_real_s3_does_and_can_stand_before_one(shed, s3_port):
    keys = ["a/1", "a/2/x", "a/2/y", "a b+c%20", "a-z", "b/é/<&>", "b/ß", "c?d#e", "z"]
    large = random.Random(0).randbytes(11 << 20)
    bucket = f"b{os.urandom(4).hex()}"

    def observe(s3):
        place = {"Bucket": bucket}
        seen = [code_of(s3.get_object, Key="a", **place)]
        s3.create_bucket(**place)
        for key in keys:
            s3.put_object(Key=key, Body=key.encode(), ContentType="text/csv", Metadata={"by": "me"}, **place)
        s3.upload_fileobj(io.BytesIO(large), bucket, "large", Config=PARTS)
        s3.copy(place | {"Key": "large"}, bucket, "copy", Config=PARTS)
        s3.copy_object(CopySource=place | {"Key": "a b+c%20"}, Key="small", **place)
        for operation in ("list_objects", "list_objects_v2"):
            for prefix, delimiter in (("", ""), ("", "/"), ("a", "/"), ("a/", "/"), ("b/é", ""), ("none", "/")):
                seen.append(listing(s3, bucket, operation, Prefix=prefix, Delimiter=delimiter))
        seen.append(listing(s3, bucket, "list_objects_v2", StartAfter="a/2/x"))
        for span in ("bytes=0-0", f"bytes={(5 << 20) - 2}-{(10 << 20) + 1}", "bytes=-3", "bytes=11534330-99999999"):
            answer = s3.get_object(Key="copy", Range=span, **place)
            seen.append((answer["ContentRange"], hashlib.md5(answer["Body"].read()).hexdigest()))
        head = s3.head_object(Key="small", **place)
        seen += [head[field] for field in ("ContentType", "Metadata", "ETag", "ContentLength")]
        conditions = ({"Range": "bytes=99-"}, {"IfMatch": '"other"'}, {"IfNoneMatch": head["ETag"]})
        seen += [code_of(s3.get_object, Key="small", **condition, **place) for condition in conditions]
        seen += [code_of(s3.get_object, Key="none", **place), code_of(s3.delete_bucket, **place)]
        seen.append(code_of(s3.put_object, Key="z", Body=b"1", ContentMD5="1B2M2Y8AsgTpgAmY7PhCfg==", **place))
        seen.append(code_of(s3.put_object, Key="z", Body=b"1", IfNoneMatch="*", **place))
        upload = place | {"Key": "cut", "UploadId": s3.create_multipart_upload(Key="cut", **place)["UploadId"]}
        parts = [{"PartNumber": n, "ETag": s3.upload_part(PartNumber=n, Body=b"1", **upload)["ETag"]} for n in (1, 2)]
        for chosen in (parts, parts[::-1], [{"PartNumber": 1, "ETag": '"0"'}]):
            seen.append(code_of(s3.complete_multipart_upload, MultipartUpload={"Parts": chosen}, **upload))
        s3.abort_multipart_upload(**upload)
        seen.append(code_of(s3.list_parts, **upload))
        with urllib.request.urlopen(s3.generate_presigned_url("get_object", place | {"Key": "c?d#e"})) as response:
            seen.append(response.read())
        for key in (*keys, "large", "copy", "small", "none"):
            s3.delete_object(Key=key, **place)
        s3.delete_bucket(**place)
        return seen

    with api.Server(shed) as server:
        ours = observe(server.s3)
        until(lambda: not list(shed.home.glob("s3/files/*")), "no bytes are left")
    shed.env |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with api.Server(shed, f'[s3]\nendpoint = "http://127.0.0.1:{s3_port}"') as server:
        assert observe(server.s3) == ours
        assert server.get(server.train()["ModelArtifacts"]["S3ModelArtifacts"])
    assert not list(shed.home.glob("s3/files/*"))


def test_a_real_s3_is_reached_with_the_users_own_settings_or_not_at_all(shed, s3_port):
    shed.home.mkdir()
    (shed.home / "settings.toml").write_text("[s3]")
    assert "needs a bucket" in shed.cli("server", "--detach", expect=1).stderr
    assert "fresh shell" in shed.cli("server", "--detach", env={"TRAINSHED_SERVER": "x"}, expect=1).stderr
    brief = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": "EXPIRY"}
    helper = f"""
    import json, os, time
    assert os.environ["AWS_CONFIG_FILE"].endswith("own")
    print(json.dumps({brief}).replace("EXPIRY", time.strftime("%FT%TZ", time.gmtime(time.time() + 60))))
    """
    profile = f"[profile work]\ncredential_process = {sys.executable} {shed.write('helper.py', helper)}"
    shed.env["AWS_CONFIG_FILE"] = str(shed.write("own", profile))
    with api.Server(shed, f'[s3]\nprofile = "work"\nendpoint = "http://127.0.0.1:{s3_port}"') as server:
        assert code_of(server.s3.list_objects_v2, Bucket="absent") == "NoSuchBucket"


def test_any_key_is_only_a_name_and_a_reader_keeps_what_it_opened(server):
    s3, home = server.s3, server.shed.home
    keys = ["a", "a/", "a/b", "../../escaped", "/etc/x", "a//b/./c", "\x01\n", "é" * 512, "A"]
    for key in keys:
        server.put(key, key.encode())
    assert [entry["Key"] for entry in s3.list_objects_v2(**B)["Contents"]] == sorted(keys, key=str.encode)
    assert [server.get(key).decode() for key in keys] == keys
    assert len(list(home.glob("s3/files/*"))) == len(keys)
    assert not list(server.shed.root.rglob("escaped"))
    assert code_of(s3.put_object, Key="x" * 1025, Body=b"1", **B) == "KeyTooLongError"
    assert code_of(s3.create_bucket, Bucket="Capital") == "InvalidBucketName"
    assert code_of(s3.get_bucket_versioning, **B) == "NotImplemented"
    s3.put_object(Key="A", Body=b"A", ContentDisposition="voilà 元.csv", **B)
    assert [len(s3.list_buckets(Prefix=prefix)["Buckets"]) for prefix in ("bu", "tmp-")] == [1, 0]
    s3.delete_objects(Delete={"Objects": [{"Key": key} for key in keys[:6]]}, **B)
    assert s3.list_objects_v2(**B)["KeyCount"] == 3

    s3.upload_fileobj(io.BytesIO(large := os.urandom(31 << 20)), "bucket", "large", Config=PARTS)
    body = s3.get_object(Key="large", **B)["Body"]
    server.put("large", b"replaced")
    assert body.read() == large
    until(lambda: len(list(home.glob("s3/files/*"))) == 4, "the old parts have gone")

    def tamper(request, **_):
        request.body = b"evil"

    s3.meta.events.register("before-send.s3.PutObject", tamper)
    assert code_of(s3.put_object, Key="large", Body=b"good", **B) == "XAmzContentSHA256Mismatch"
    assert server.get("large") == b"replaced"
    url = s3.generate_presigned_url("get_object", B | {"Key": "A"})
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(url.replace("/A?", "/large?"))
