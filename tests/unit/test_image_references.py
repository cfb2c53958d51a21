"""The text that names an image."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.core.errors import InputError
from trainshed.images.reference import DaemonReference, FileReference, RegistryReference, anchored, parse_reference

DIGEST = "sha256:" + "ab" * 32
ECR = "123456789012.dkr.ecr.us-east-1.amazonaws.com"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("python", RegistryReference("docker.io", "library/python", "latest", is_bare=True)),
        ("team/app:V1.2_x", RegistryReference("docker.io", "team/app", "V1.2_x", is_bare=True)),
        ("localhost:5000", RegistryReference("docker.io", "library/localhost", "5000", is_bare=True)),
        ("index.docker.io/python:3", RegistryReference("docker.io", "library/python", "3")),
        ("localhost/app", RegistryReference("localhost", "app", "latest")),
        ("Lab/app", RegistryReference("Lab", "app", "latest")),
        ("lab:5000/a__b/c--d", RegistryReference("lab:5000", "a__b/c--d", "latest")),
        ("[::1]:5000/app:1", RegistryReference("[::1]:5000", "app", "1")),
        (f"{ECR}/app@{DIGEST}", RegistryReference(ECR, "app", "", DIGEST)),
        (f"{ECR}/app:1@{DIGEST}", RegistryReference(ECR, "app", "1", DIGEST)),
        ("oci:image", FileReference("oci", "/base/image", "")),
        (f"oci:../a@b:v1@{DIGEST}", FileReference("oci", "/a@b", "v1", DIGEST)),
        ("docker-archive:/a.tar:team/app:1", FileReference("docker-archive", "/a.tar", "team/app:1")),
        ("docker-daemon:app:1", DaemonReference("app:1")),
        (f"docker-daemon:{DIGEST}", DaemonReference(DIGEST)),
    ],
)
def test_references_follow_dockers_rules(text, expected):
    assert parse_reference(text, "/base") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lower-case"),
        ("App", "lower-case"),
        ("app\n", "lower-case"),
        ("lab.invalid/a/../b", "lower-case"),
        ("app:", "a tag has"),
        ("app:-1", "a tag has"),
        ("app@sha256:abc", "64 hexadecimal digits"),
        ("a" * 256, "over 255"),
        ("https://lab.invalid/app", "leave out the scheme"),
        ("./image", "A folder needs oci:"),
        ("oci:", "a path must follow"),
        ("oci:a\0", "NUL"),
        ("docker-daemon:a/../../containers", "lower-case"),
    ],
)
def test_a_bad_reference_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_reference(text)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("text", ["user:secret@lab.invalid/app", "https://user:a/secret@lab.invalid/app"])
def test_a_password_in_a_reference_is_not_shown(text):
    with pytest.raises(InputError, match="docker login") as caught:
        parse_reference(text)
    assert "secret" not in str(caught.value)


def test_a_path_may_hold_a_colon(tmp_path):
    (tmp_path / "app:1.tar").touch()
    assert parse_reference("docker-archive:app:1.tar:app:1", tmp_path)[1:3] == (f"{tmp_path}/app:1.tar", "app:1")
    assert anchored(f"docker-archive:app:1.tar@{DIGEST}", tmp_path) == f"docker-archive:{tmp_path}/app:1.tar@{DIGEST}"
    assert anchored("app", tmp_path) == "app"


PIECES = ["oci:", "docker-daemon:", "docker.io", "localhost", "a", "B", "0", f"@{DIGEST}", *"/:.@_-[]?#% \n\0é"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_is_refused_or_means_the_same_once_pinned(text):
    reference = None
    with suppress(InputError):
        reference = parse_reference(text, "/base")
    if reference is None:
        return
    pinned = parse_reference(f"{reference.name}@{DIGEST}")
    assert (pinned.name, pinned.digest) == (reference.name, DIGEST)
    if not isinstance(reference, FileReference):  # it becomes part of a URL
        assert not set(reference.name) & set("?#%@ \n\0")
        assert ".." not in reference.name.split("/")
