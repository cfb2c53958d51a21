"""Images from OCI folders, from archives and from Docker's daemon, and from one machine's cache to another's."""

import gzip
import hashlib
import json
import os

import pytest

from trainshed.core.reporter import SILENT
from trainshed.images import docker_archive, transfer
from trainshed.images.docker_settings import daemon_address

from support import images
from support.image_servers import Answer, Daemon, WebServer, mutual_tls, saved
from support.images import add_image, build_image, contents, file, folder, hard_link, link, tar


@pytest.fixture
def daemon(tmp_path_factory, monkeypatch):
    with Daemon(tmp_path_factory.mktemp("d")) as running:  # a socket's path must be short
        monkeypatch.setenv("DOCKER_HOST", running.variables["DOCKER_HOST"])
        yield running


def files_of(layout):
    return {str(path.relative_to(layout)): path.read_bytes() for path in layout.rglob("*") if path.is_file()}


def test_a_tag_chooses_among_a_folders_images(puller, tmp_path, monkeypatch):
    layout = tmp_path / "image"
    images.write_index(layout, {"one": add_image(layout, {"a": "1"}), "two": add_image(layout, {"a": "2"})})
    monkeypatch.chdir(tmp_path)

    image = puller.get("oci:image:two")
    assert (image.reference, contents(image)) == (f"oci:{layout}:two", {"a": "2"})
    assert puller.refusal("oci:image").endswith("to choose one. Its tags: one, two.")
    assert 'no image with the tag "three"' in puller.refusal("oci:image:three")
    assert "does not hold sha256:" in puller.refusal(f"oci:image@sha256:{'0' * 64}")

    layout.rename("moved")
    assert puller.get(image.pinned) == image
    assert "no such folder" in puller.refusal("oci:image:two")


def test_what_is_no_image_is_refused_with_its_cause(puller, tmp_path):
    def refusal(name, content):
        (tmp_path / name).write_bytes(content)
        return puller.refusal(f"oci:{tmp_path}" if name == "index.json" else f"docker-archive:{tmp_path / name}")

    def refusal_of_manifest(**manifest):
        images.write_index(tmp_path, {"latest": images.add_blob(tmp_path, manifest, images.MANIFEST_TYPE)})
        return puller.refusal(f"oci:{tmp_path}")

    assert "has no index.json" in puller.refusal(f"oci:{tmp_path}")
    assert "write oci:FOLDER" in puller.refusal(f"docker-archive:{tmp_path}")
    assert "no such file" in puller.refusal(f"docker-archive:{tmp_path}/missing")
    assert "not a whole tar archive" in refusal("empty.tar", b"")
    assert "write docker-archive:FILE" in puller.refusal(f"oci:{tmp_path}/empty.tar")
    assert "not `docker export`" in refusal("exported.tar", tar({"etc/passwd": ""}))
    assert "not a whole archive" in refusal("cut.tar.gz", gzip.compress(tar({"a": ""}))[:-9])
    assert 'lacks the file "/etc/passwd"' in refusal("a.tar", tar({"manifest.json": '[{"Config": "/etc/passwd"}]'}))
    assert "index.json is not valid" in refusal("index.json", b'{"manifests": [{"digest": "sha256:../x", "size": 1}]}')
    assert "lists no image" in refusal("index.json", b"{}")
    assert "obsolete schema 1" in refusal_of_manifest(schemaVersion=1)
    assert "not a container image" in refusal_of_manifest(config=images.add_blob(tmp_path, {}, "application/chart"))
    config = images.add_blob(tmp_path, images.config_of([b""]), images.CONFIG_TYPE)
    assert "lists 1 layers, and its manifest 0" in refusal_of_manifest(config=config)
    assert "built for linux/mips" in puller.refusal(build_image(tmp_path, {"a": ""}, platform="mips"))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("layout", ["old", "new", "oci only"])
def test_saved_archives_are_read(puller, tmp_path, layout, compress):
    layers = [tar({"a": "1"}), tar({"a": "2", "b": "2"}), tar({"a": "1"})]
    entries = saved({"app:1": layers}, Cmd=["run"])
    if layout != "old":
        descriptor = add_image(tmp_path / "image", *layers, Cmd=["run"])
        images.write_index(tmp_path / "image", {"1": descriptor})
        entries = files_of(tmp_path / "image")
    if layout == "new":
        manifest = json.loads(images.blob_path(tmp_path / "image", descriptor["digest"]).read_text())
        config, *paths = (
            str(images.blob_path("", blob["digest"])) for blob in [manifest["config"], *manifest["layers"]]
        )
        entries["manifest.json"] = json.dumps([{"Config": config, "RepoTags": None, "Layers": paths}])
    (tmp_path / "app.tar").write_bytes(compress(tar(entries)))

    image = puller.get(f"docker-archive:{tmp_path}/app.tar")
    assert (contents(image), image.command) == ({"a": "1", "b": "2"}, ["run"])


def test_an_archive_is_read_again_only_once_it_has_changed(puller, tmp_path, monkeypatch):
    path = tmp_path / "apps.tar"
    path.write_bytes(tar(saved({"one": [tar({"a": "1"})], "team/two:2": [tar({"a": "2"})]})))
    assert puller.refusal(f"docker-archive:{path}").endswith("Its names: one:latest, team/two:2.")
    assert contents(puller.get(f"docker-archive:{path}:docker.io/team/two:2")) == {"a": "2"}
    first = puller.get(f"docker-archive:{path}:one")

    with monkeypatch.context() as patch:
        patch.setattr(docker_archive, "SavedImages", None)
        assert puller.get(f"docker-archive:{path}:one") == first
    path.write_bytes(tar(saved({"one": [tar({"a": "3"})]})))
    assert contents(puller.get(f"docker-archive:{path}:one")) == {"a": "3"}


@pytest.mark.parametrize("changed", [b"PATH=", b"content"])
def test_a_changed_archive_is_refused(puller, tmp_path, changed):
    (tmp_path / "app.tar").write_bytes(
        tar(saved({"app": [tar({"a": "content"})]})).replace(changed, changed.swapcase())
    )
    assert "is damaged or was changed" in puller.refusal(f"docker-archive:{tmp_path}/app.tar")


def test_a_bare_name_is_found_in_the_daemon(puller, daemon):
    base = {"base": "0"}
    image_id = daemon.build("app", base, {"a": "1"})
    image = puller.get("app")
    assert (image.reference, image.digest) == ("docker-daemon:app:latest", image_id)
    assert contents(image) == {"base": "0", "a": "1"}

    daemon.requests.clear()
    assert puller.get("docker-daemon:app").root == image.root
    assert [request.path for request in daemon.requests] == ["/images/app/json"]

    daemon.build("app", base, {"a": "2"})
    assert contents(puller.get("app"))["a"] == "2"
    assert "1 of 2 layers" in puller.said
    assert puller.get(image.pinned) == image

    refusal = puller.refusal("team/other:1")
    assert "does not have it, and as for docker.io/team/other:1, TRAINSHED_REGISTRIES does not list" in refusal
    assert puller.refusal("docker-daemon:other").endswith("does not have it.")


def test_a_daemons_image_outlasts_the_daemon(puller, daemon):
    daemon.build("app", {"a": "1"})
    image = puller.get("app")
    daemon.stop()
    assert puller.get("app") == image
    assert "may be out of date: no Docker daemon is running at unix://" in puller.said
    assert "no Docker daemon is running" in puller.refusal("other")


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_daemon_with_containerds_store_is_read_over_tcp(puller, tmp_path, monkeypatch, has_tls):
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1" if has_tls else "")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
    build_image(tmp_path / "image", {"a": "1"})
    image_id = json.loads((tmp_path / "image/index.json").read_text())["manifests"][0]["digest"]
    archive = tar(files_of(tmp_path / "image"))

    def answer(request):
        return Answer(200, archive if request.path.endswith("/get") else json.dumps({"Id": image_id}).encode())

    with WebServer(answer, mutual_tls(tmp_path) if has_tls else None) as server:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{server.host}")
        assert contents(puller.get("docker-daemon:app")) == {"a": "1"}
        image_id = f"sha256:{'0' * 64}"
        assert f"does not hold {image_id}" in puller.refusal("docker-daemon:app")
        server.answer = lambda _: Answer(500, b"no space left")
        assert "answers 500: no space left" in puller.refusal("docker-daemon:other")


def test_the_daemons_address_is_the_one_that_docker_would_use(puller, tmp_path, monkeypatch):
    context = tmp_path / "docker/contexts/meta" / hashlib.sha256(b"desktop").hexdigest()
    context.mkdir(parents=True)
    (context / "meta.json").write_text('{"Endpoints": {"docker": {"Host": "ssh://lab.invalid"}}}')
    (tmp_path / "docker/config.json").write_text('{"currentContext": "desktop"}')
    assert daemon_address() == os.environ["DOCKER_HOST"]
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    assert daemon_address() == "ssh://lab.invalid"
    assert "only unix:// and tcp://" in puller.refusal("docker-daemon:app")


def test_an_image_travels_to_another_cache_with_its_digest(puller, daemon, tmp_path, monkeypatch):
    def listing(image):
        found = {}
        for parent, folders, files in os.walk(image.root):
            for name in folders + files:
                status = os.lstat(f"{parent}/{name}")
                found[f"{parent.removeprefix(image.root)}/{name}"] = (status.st_mode, status.st_uid, status.st_mtime)
        return found

    lower = {"a/gone": "", "b": file("1", 0o700, uid=5), "l": link("a"), "a": folder(0o555), "é" * 100: ""}
    daemon.build("app", lower, {"l/.wh.gone": "", "l/c": hard_link("b")}, Entrypoint=["run"])
    image = puller.get("app")
    transfer.export_image(image, tmp_path / "export")

    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path / "other cache"))
    assert not transfer.is_cached(image.pinned)
    copy = transfer.import_image(tmp_path / "export", image.pinned, SILENT)
    assert (copy.pinned, copy.entry_point) == (image.pinned, ["run"])
    assert copy.root.startswith(str(tmp_path / "other cache"))
    assert (listing(copy), contents(copy)) == (listing(image), contents(image))
    assert transfer.is_cached(image.pinned)
