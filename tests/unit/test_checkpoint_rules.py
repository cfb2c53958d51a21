"""Which states of the hosts' checkpoint folders are published, one pass at a time."""

import io
import json
import os
import pickle
import shutil
import sqlite3
import struct
import subprocess
import sys
import time
import uuid
import zipfile
from contextlib import ExitStack, closing
from functools import partial

import pytest

from trainshed.storage.checkpoints import names, notes
from trainshed.storage.checkpoints.host import formats
from trainshed.storage.checkpoints.rules.items import Moment
from trainshed.storage.checkpoints.survey import Proof

from support.mirrors import Rig, held, write
from support.shed import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify and leases")


@pytest.fixture
def rig_of(tmp_path):
    """Starts an attempt. Each goes on from the place that the one before left."""
    rigs = []

    def start(hosts=1, restored=None, **options):
        write(tmp_path / "store", restored or {})
        rigs.append(Rig(tmp_path, hosts, **options))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.close()


def step(number, files=("model", "optimizer", "state"), name="checkpoint-{}/{}"):
    """The files of one save, with their texts. `name` is filled with the step's number and each file's name."""
    return {name.format(number, file): f"{file} {number}" for file in files}


@pytest.mark.parametrize("name", ["checkpoint-{}/{}", "run/{}/deep/{}", "ckpt-{}.{}", "e{}/{}", "{1}_{0}.bin"])
def test_a_numbered_checkpoint_that_lacks_files_is_set_aside(rig_of, name):
    rig = rig_of(restored=step(1, name=name))
    write(rig.folder, step(2, ["model", "optimizer"], name))
    assert rig.stays(1.5) == rig.die() == step(1, name=name)
    assert held(rig.aside / "unfinished/algo-1") == step(2, ["model", "optimizer"], name)


def test_a_checkpoint_with_all_its_files_is_kept_though_the_script_dies_at_once(rig_of):
    rig = rig_of(restored=step(1))
    write(rig.folder, step(2))
    assert rig.die() == step(1) | step(2)


def test_a_first_checkpoint_is_published_when_the_script_goes_on_or_a_pointer_names_it(rig_of):
    rig = rig_of()
    write(rig.folder, step(1))
    write(rig.folder, step(2, ["model"]))
    write(rig.folder, step(7, name="other-step-{}/{}") | {"latest": '{"step": 7}'})
    assert rig.die() == step(1) | step(7, name="other-step-{}/{}") | {"latest": '{"step": 7}'}


@pytest.mark.parametrize(
    "files",
    [["model.safetensors", "training_args.bin"], ["__0_0.distcp"], ["model-00001-of-00002.bin", "config"], []],
)
def test_a_first_checkpoint_that_shows_that_files_are_missing_is_not_published(rig_of, files):
    rig = rig_of()
    (rig.folder / "checkpoint-1").mkdir()
    write(rig.folder, step(1, files))
    rig.stays(1.5)
    rig.die()
    assert os.listdir(rig.store) == []


def test_saves_that_have_fewer_files_for_good_are_published(rig_of):
    rig = rig_of(restored=step(1))
    write(rig.folder, step(2, ["model"]) | step(3, ["model"]))
    rig.reaches(step(1) | step(2, ["model"]) | step(3, ["model"]))


def test_a_save_in_answer_to_the_signal_is_kept_whatever_its_files(rig_of):
    rig = rig_of(restored=step(1))
    rig.note(notes.SIGNALLED)
    write(rig.folder, step(2, ["model"]))
    assert rig.end(Moment.ENDED) == step(1) | step(2, ["model"])


def test_a_pointer_waits_for_what_it_names_and_keeps_what_it_named(rig_of):
    before = step(1) | step(2) | {"latest": "checkpoint-1"}
    rig = rig_of(restored=before)
    write(rig.folder, {"latest": "checkpoint-3"} | step(3, ["model"]))
    shutil.rmtree(rig.folder / "checkpoint-1")
    assert rig.after_a_pass() == before
    write(rig.folder, step(3))
    rig.reaches(step(2) | step(3) | {"latest": "checkpoint-3"})


def test_the_only_checkpoint_stays_until_the_next_is_whole(rig_of):
    rig = rig_of(restored=step(1))
    shutil.rmtree(rig.folder / "checkpoint-1")
    assert rig.stays(1.5) == step(1)
    write(rig.folder, step(2, ["model"]))
    assert rig.die() == step(1)


@pytest.mark.parametrize("name", ["best_model_{}.pt", "w{}.pt", "models/net_{}.pt", "42/epoch_1/step_{}/a"])
def test_rotation_keeps_up_while_a_file_is_always_open(rig_of, name):
    rig = rig_of()
    rig.save({name.format(1): "1"})
    paths = {number: rig.folder / name.format(number) for number in range(1, 6)}

    def begin(number):
        paths[number].parent.mkdir(exist_ok=True)
        return paths[number].open("w")

    file = begin(2)
    for number in range(2, 5):
        with file:
            file.write("x")
        file = begin(number + 1)
        paths[number - 1].unlink()
        rig.reaches({name.format(number): "x"})
    file.close()


def test_a_folder_with_a_seed_for_a_name_is_saved_in_place(rig_of):
    rig = rig_of(restored={"41/last.pt": "9", "41/final.pt": "9"})
    for number in range(3):
        write(rig.folder, {"42/last.pt": str(number), "42/optimizer.pt": str(number)})
        rig.after_a_pass()
    assert rig.die()["42/last.pt"] == "2"


def test_thousands_of_numbered_files_are_published(rig_of):
    rig = rig_of()
    files = {f"image_{number}.png": "x" for number in range(2000)} | {"a": "1", "a-journal": "2"}
    write(rig.folder, files)
    assert rig.end() == files


def test_a_dropped_checkpoint_goes_if_an_older_remains_and_is_kept_aside(rig_of):
    rig = rig_of(restored=step(1) | step(2))
    shutil.rmtree(rig.folder / "checkpoint-2")
    rig.reaches(step(1))
    assert held(rig.aside / "replaced/algo-1") == step(2)


def test_a_small_new_file_is_no_successor_of_a_deleted_model(rig_of):
    rig = rig_of(restored={"model.pt": "1" * 100})
    (rig.folder / "model.pt").unlink()
    write(rig.folder, {"status": "busy"})
    assert rig.die()["model.pt"] == "1" * 100


@pytest.mark.parametrize(
    "files_of",
    [
        lambda number: step(number, ["model.bin", "training_args.bin"]),
        lambda number: {f"ck-{number}/{uuid.uuid4()}.bin": "x", f"ck-{number}/meta": "x"},
        lambda number: {f"run/model_{number}.pt": "x", f"run/critic_{number}.pt": "x"},
        lambda number: {"checkpoint_tmp.pt": str(number)},
    ],
)
def test_unusual_saves_are_published_beside_a_held_lock_and_an_open_table(rig_of, files_of):
    rig = rig_of()
    (rig.folder / "run").mkdir()
    with (rig.folder / "run/.lock").open("w"), (rig.folder / "run/results.csv").open("w"):
        write(rig.folder, files_of(1))
        rig.save(files_of(2))


def test_a_first_save_of_two_files_is_not_published_if_the_second_is_cut(rig_of):
    rig = rig_of()
    write(rig.folder, {"model.pt": "1"})
    with (rig.folder / "optimizer.pt").open("w"):
        assert rig.after_a_pass() == rig.die() == {}


def test_one_hosts_save_on_the_signal_does_not_pass_for_all_hosts(rig_of):
    rig = rig_of(2, restored=step(1, ["rank-0", "rank-1"]))
    rig.note(notes.SIGNALLED)
    write(rig.folder, step(2, ["rank-0"]))
    shutil.rmtree(rig.folder / "checkpoint-1")
    assert rig.end(Moment.ENDED) == step(1, ["rank-0", "rank-1"])


@pytest.mark.parametrize("sizes", [[950], [0, 300, 600, 900]])
def test_a_file_without_proof_waits_while_it_is_smaller_than_before(rig_of, sizes):
    rig = rig_of(restored={"state": "1" * 1000})
    for size in sizes:
        write(rig.folder, {"state": "2" * size})
        assert rig.after_a_pass() == {"state": "1" * 1000}


def test_half_a_copy_of_a_database_replaces_nothing(rig_of, tmp_path):
    with closing(sqlite3.connect(tmp_path / "whole.db")) as database:
        database.execute("CREATE TABLE rows AS SELECT zeroblob(50000)")
    whole = (tmp_path / "whole.db").read_bytes()
    rig = rig_of(restored={"study.db": whole})
    write(rig.folder, {"study.db": whole[:8192]})
    rig.end()
    assert (rig.store / "study.db").read_bytes() == whole


def test_a_checkpoint_that_is_half_deleted_stays_whole(rig_of):
    rig = rig_of(restored=step(1))
    write(rig.folder, step(2))
    (rig.folder / "checkpoint-1/model").unlink()
    assert rig.stays(0.5) == step(1) | step(2)
    shutil.rmtree(rig.folder / "checkpoint-1")
    assert rig.die() == step(2)


@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize("name", ["{1}.pt", "latest/{1}"])
def test_files_that_are_rewritten_in_place_are_published_together(rig_of, name, is_watched):
    rig = rig_of(is_watched=is_watched)
    rig.save(step(1, name=name))
    write(rig.folder, step(2, ["model", "optimizer"], name))
    assert rig.stays(0.5) == step(1, name=name)
    rig.save(step(2, ["state"], name))
    assert held(rig.store) == step(2, name=name)
    write(rig.folder, step(3, ["model"], name))
    assert rig.die() == step(2, name=name)
    rig = rig_of(is_watched=is_watched)
    write(rig.folder, step(3, ["model"], name))
    assert rig.die() == step(2, name=name)


def test_a_file_waits_while_the_next_save_has_only_emptied_its_companion(rig_of):
    rig = rig_of()
    for number in (1, 2):
        write(rig.folder, step(number, ["model", "optimizer"], "{1}.pt"))
        with (rig.folder / "model.pt").open("w"):
            assert rig.after_a_pass() == {}


def test_saves_that_no_pass_saw_are_counted(rig_of):
    rig = rig_of()
    rig.save(step(1, name="{1}.pt"))
    for number in range(2, 6):
        write(rig.folder, step(number, name="{1}.pt"))
    write(rig.folder, step(6, ["model"], "{1}.pt"))
    assert rig.die() == step(1, name="{1}.pt")


def test_a_file_that_is_seldom_written_holds_nothing_up(rig_of):
    rig = rig_of()
    rig.save({"last.pt": "1", "best.pt": "1", "done": ""})
    rig.save({"last.pt": "2"})
    rig.save({"extra": "once"})
    write(rig.folder, {"last.pt": "3"})
    time.sleep(0.3)
    rig.save({"last.pt": "4"})
    write(rig.folder, {"last.pt": "5"})
    assert rig.die()["last.pt"] == "5"


@pytest.mark.parametrize("written", [[], ["model"]])
def test_a_folder_that_is_removed_and_written_anew_stays_until_it_is_whole(rig_of, written):
    rig = rig_of()
    rig.save(step(1, name="latest/{1}"))
    shutil.rmtree(rig.folder / "latest")
    write(rig.folder, step(2, written, "latest/{1}"))
    assert rig.stays(1.5) == rig.die() == step(1, name="latest/{1}")


def test_a_folder_that_is_swapped_by_renames_is_the_old_or_the_new(rig_of):
    rig = rig_of(restored=step(1, name="latest/{1}"))
    write(rig.folder, step(2, ["weights", "state"], "latest.tmp/{1}"))
    (rig.folder / "latest").rename(rig.folder / "latest.old")
    assert step(1, name="latest/{1}").items() <= rig.stays(1.5).items()
    (rig.folder / "latest.tmp").rename(rig.folder / "latest")
    shutil.rmtree(rig.folder / "latest.old")
    latest = {name: text for name, text in rig.die().items() if name.startswith("latest/")}
    assert latest == step(2, ["weights", "state"], "latest/{1}")


def test_a_file_that_is_replaced_by_another_name_goes_with_its_successors_coming(rig_of):
    rig = rig_of(restored={"old": "1"})
    (rig.folder / "old").unlink()
    with (rig.folder / "new").open("w") as file:
        print("2", end="", file=file, flush=True)
        assert rig.stays(1.5) == {"old": "1"}
    rig.reaches({"new": "2"})


def test_a_writer_that_is_killed_under_a_living_script_replaces_nothing_without_a_trace(rig_of):
    rig = rig_of(restored={"state": "1" * 1000})
    subprocess.run(["sh", "-c", "exec > state; printf 22; kill -9 $$"], cwd=rig.folder, check=False)
    assert rig.stays(0.5) == {"state": "1" * 1000}
    assert rig.end() == {"state": "22"}  # it may as well have been meant
    assert held(rig.aside / "replaced/algo-1") == {"state": "1" * 1000}


def test_a_file_of_full_size_that_was_being_overwritten_at_the_death_is_set_aside(rig_of):
    rig = rig_of(restored={"state": "1" * 100})
    with (rig.folder / "state").open("r+") as file:
        print("22", end="", file=file, flush=True)
        rig.stays(0.6)
    assert rig.die() == {"state": "1" * 100}
    assert rig.unpublished == ["state"]


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_rewrite_with_the_same_size_and_time_is_noticed(rig_of, is_watched):
    rig = rig_of(is_watched=is_watched)
    for text in ("old", "new"):
        write(rig.folder, {"best": text})
        os.utime(rig.folder / "best", (1, 1))
        rig.reaches({"best": text})


def test_lost_events_lose_no_file(rig_of):
    rig = rig_of()
    watcher = rig.sources["algo-1"]._folder._watcher
    with open("/proc/sys/fs/inotify/max_queued_events") as file:
        limit = int(file.read())
    if limit > 100_000:
        pytest.skip("this machine's inotify queue is too long to fill")
    with watcher._lock, (rig.folder / "a").open("wb", 0) as first, (rig.folder / "b").open("wb", 0) as second:
        for _ in range(limit // 2 + 1):
            first.write(b"a")
            second.write(b"b")
        write(rig.folder, step(1))
    until(lambda: step(1).items() <= rig.after_a_pass().items(), "the checkpoint is published")
    write(rig.folder, step(2))
    assert rig.die().keys() == {"a", "b", *step(1), *step(2)}


def test_a_place_that_loses_files_gets_them_back(rig_of):
    rig = rig_of(restored=step(1))
    rig.save({"config": "x"})
    (rig.store / "config").write_text("")
    rig.reaches(step(1) | {"config": "x"})
    shutil.rmtree(rig.store)
    assert rig.die() == step(1) | {"config": "x"}


def test_files_folders_and_links_take_each_others_places(rig_of, tmp_path):
    write(tmp_path, {"outside/inner": "not ours"})

    def attempt(change):
        rig = rig_of()
        change(rig.folder / "latest")
        return rig.end()

    attempt(lambda path: path.symlink_to(tmp_path / "outside"))
    assert (tmp_path / "store/latest").readlink() == tmp_path / "outside"
    assert attempt(lambda path: (path.unlink(), write(path, {"inner": "1"}))) == {"latest/inner": "1"}
    attempt(lambda path: (shutil.rmtree(path), path.symlink_to(tmp_path / "outside")))
    assert attempt(lambda path: (path.unlink(), path.write_text("2"))) == {"latest": "2"}
    assert attempt(lambda path: (path.unlink(), path.mkdir())) == {}
    assert attempt(lambda path: write(path, {"inner": "3"})) == {"latest/inner": "3"}
    attempt(lambda path: (path / "inner").unlink())
    assert os.listdir(tmp_path / "store/latest") == []
    assert held(tmp_path / "outside") == {"inner": "not ours"}


def test_a_checkpoint_waits_for_every_hosts_part(rig_of):
    rig = rig_of(2)
    write(rig.hosts[1], step(1, ["rank-1"]))
    rig.save(step(1, ["rank-0"]))
    write(rig.hosts[0], step(2, ["rank-0"]))
    assert rig.stays(1.5) == step(1, ["rank-0", "rank-1"])
    write(rig.hosts[1], step(2, ["rank-1"]))
    shutil.rmtree(rig.hosts[0] / "checkpoint-1")  # only rank 0 rotates
    rig.reaches(step(2, ["rank-0", "rank-1"]))
    assert rig.end() == step(2, ["rank-0", "rank-1"])


def test_hosts_that_save_at_their_own_pace_are_each_kept(rig_of):
    rig = rig_of(2, restored={"algo-1-step-1": "1", "algo-2-step-1": "1"})
    for number in range(2, 9):
        for host, own in ((0, number * 3), (1, number)):
            old = list(rig.hosts[host].glob(f"algo-{host + 1}-*"))
            write(rig.hosts[host], {f"algo-{host + 1}-step-{own}": "x"})
            old[0].unlink()
        rig.after_a_pass()
    assert rig.die() == {"algo-1-step-24": "x", "algo-2-step-8": "x"}


@pytest.mark.parametrize("name", ["algo-{host}-step-{step}", "step-{step}/rank-{host}.pt", "step-{step}.pt"])
def test_one_hosts_progress_does_not_replace_the_last_save_of_another(rig_of, name):
    def save(host, step):
        write(rig.hosts[host], {name.format(host=host + 1, step=step): f"{step} of {host}"})

    def delete(host, step):
        (rig.hosts[host] / name.format(host=host + 1, step=step)).unlink()

    rig = rig_of(2)
    save(0, 1)
    save(1, 1)
    rig.stays(1.5)
    for step in range(2, 8):  # the first host runs ahead, and the second deletes before it saves
        save(0, step * 3)
        save(1, step)
        rig.after_a_pass()
    save(0, 7)
    rig.stays(1.5)
    for host in (0, 1):
        for path in rig.hosts[host].rglob("*"):
            if path.is_file() and path.read_text() not in ("21 of 0", "7 of 0", "7 of 1"):
                path.unlink()
    rig.after_a_pass()
    delete(0, 7)
    delete(1, 7)
    rig.stays(1.5)
    rig.die()
    assert "7 of 1" in held(rig_of(2).hosts[1]).values()


@pytest.mark.parametrize("first_writer", [0, 1])
def test_hosts_that_write_one_name_each_get_their_own_of_one_save(rig_of, first_writer):
    rig = rig_of(2)
    rig.save({"state": f"1 of {first_writer}"}, first_writer)
    write(rig.hosts[1 - first_writer], {"state": f"1 of {1 - first_writer}"})
    assert rig.stays(0.5) == {"state": "1 of 0"}
    write(rig.hosts[first_writer], {"state": f"2 of {first_writer}"})
    rig.die()
    rig = rig_of(3)
    assert [held(folder)["state"] for folder in rig.hosts] == ["1 of 0", "1 of 1", "1 of 0"]
    assert os.listdir(rig.hosts[1]) == ["state"]
    for host in (0, 1):
        (rig.hosts[host] / "state").unlink()
    rig.end()
    assert os.listdir(rig.store) == []


def test_a_host_does_not_delete_what_another_has_written_anew(rig_of):
    rig = rig_of(2, restored={"state": "1"})
    write(rig.hosts[0], {"state": "22"})
    (rig.hosts[1] / "state").unlink()
    assert rig.end() == {"state": "22"}


def test_a_lost_host_deletes_nothing_and_the_other_still_saves(rig_of):
    rig = rig_of(2, restored={"old": "1"})
    rig.lose(1)
    (rig.folder / "old").rename(rig.folder / "new")
    assert rig.die() == {"old": "1", "new": "1"}


def test_nothing_is_published_after_the_loss_of_a_host_that_wrote_its_own_part(rig_of):
    rig = rig_of(2)
    rig.save({"part": "1"}, 1)
    rig.lose(1)
    write(rig.folder, {"index": "2"})
    assert rig.die() == {"part": "1"}
    assert rig.unpublished == ["index"]


@pytest.mark.parametrize(
    ("name", "mode"), [("history.csv", "w"), ("run/table.tsv", "w"), ("fold_1.csv", "w"), ("unnamed", "a")]
)
def test_an_open_log_is_published_as_it_grows_in_whole_lines(rig_of, name, mode):
    rig = rig_of()
    (rig.folder / "run").mkdir()
    with (rig.folder / name).open(mode) as log:
        print("1,a\n2,", end="", file=log, flush=True)
        rig.reaches({name: "1,a\n"})
        print("b\n", end="", file=log, flush=True)
        rig.reaches({name: "1,a\n2,b\n"})


def test_a_slow_rewrite_is_no_log_but_a_restart_may_begin_its_log_afresh(rig_of):
    rows = "1,1\n" * 10
    rig = rig_of(restored={"weights.csv": rows, "train.log": rows})
    rig.save({"history.csv": rows})
    with ExitStack() as stack:
        for name in ("train.log", "weights.csv", "history.csv"):
            print("2,2", file=stack.enter_context((rig.folder / name).open("w")), flush=True)
        rig.stays(2.2)
        rig.reaches({"weights.csv": rows, "history.csv": rows, "train.log": "2,2\n"})
    assert held(rig.aside / "replaced/algo-1") == {"train.log": rows}


def test_tensorboard_events_are_cut_between_records(rig_of):
    rig = rig_of()
    record = struct.pack("<Q", 5) + b"crc!" + b"event" + b"crc!"
    with (rig.folder / "events.out.tfevents.17.algo-1").open("wb", 0) as log:
        log.write(record * 2 + record[:15])
        rig.reaches({"events.out.tfevents.17.algo-1": (record * 2).decode()})


DATABASE_WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.executescript(f"PRAGMA journal_mode={sys.argv[2]}; PRAGMA cache_size=1; CREATE TABLE rows(text)")
database.execute("INSERT INTO rows VALUES ('committed')")
database.commit()
database.executemany("INSERT INTO rows VALUES (?)", [["not committed" * 100]] * 1000)
print("up", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_open_database_is_one_file_with_what_was_committed(rig_of, tmp_path, journal):
    def rows():
        shutil.copy(rig.store / "study.db", tmp_path / "copy.db")
        with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
            return copy.execute("SELECT * FROM rows").fetchall()

    rig = rig_of()
    command = [sys.executable, "-c", DATABASE_WRITER, rig.folder / "study.db", journal]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert list(until(rig.after_a_pass, "the database is published")) == ["study.db"]
        assert rows() == [("committed",)]
        writer.kill()
    assert list(rig.die()) == ["study.db"]
    assert rows() == [("committed",)]


def zipped(members):
    """The bytes of a zip archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_torch_saves(keys):
    """An archive as `torch.save` writes it, which refers to the storages "0" and "1" and holds those in `keys`."""

    class Referring(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", float, value[1], "cpu", 4) if isinstance(value, list) else None

    buffer = io.BytesIO()
    Referring(buffer, 2).dump({"a": ["key", "0"], "b": ["key", "1"]})
    return zipped({"model/data.pkl": buffer.getvalue()} | {f"model/data/{key}": "data" for key in keys})


def as_safetensors():
    header = json.dumps({"w": {"data_offsets": [0, 16]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(16)


def as_numpy():
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + bytes(24)


SAMPLES = {
    "model.pt": as_torch_saves("01"),
    "arrays.npz": zipped({"a.npy": "data"}),
    "model.safetensors": as_safetensors(),
    "array.npy": as_numpy(),
    "state.json": b'{"step": [1, 2]}',
    "state.pkl": pickle.dumps({"step": 1}),
}


def examined(name, content):
    return formats.examine(io.BytesIO(content), name, len(content))


@pytest.mark.parametrize("name", SAMPLES)
def test_no_part_of_a_file_of_a_known_format_passes_for_the_whole(name):
    content = SAMPLES[name]
    assert examined(name, content).is_readable
    assert [size for size in range(len(content)) if examined(name, content[:size]).is_readable] == []


def test_an_archive_that_torch_ended_without_all_its_tensors_is_cut():
    assert examined("model.pt", as_torch_saves("0")).proof is Proof.CUT
    assert examined("model.pt", as_torch_saves("01")).proof is Proof.CERTAIN


@pytest.mark.parametrize(
    ("name", "folder", "number"),
    [
        ("checkpoint-500/model-00001-of-00002.safetensors", "checkpoint-500", (500,)),
        ("lightning_logs/version_0/checkpoints/epoch=1-step=20.ckpt", "", (1, 20)),
        ("ckpt-3.data-00000-of-00001", "", (3,)),
        ("global_step40/mp_rank_00_model_states.pt", "global_step40", (40,)),
        ("table/save-2.rank-0-of-2.npz", "", (2,)),
        ("weights.05-0.23.h5", "", (5,)),
        ("checkpoint-40/global_step40/0/model_step40.pt", "checkpoint-40", (40,)),
        ("epoch_5/step_5/model.pt", "epoch_5/step_5", (5, 5)),
        ("42/ckpt-5.pt", "", (5,)),
        ("fold_2/last.pt", "fold_2", (2,)),
        ("latest/shard-17", "latest", ()),
        ("resnet50.h5", "", ()),
        ("rank_1.pt", "", ()),
    ],
)
def test_names_tell_which_files_belong_together(name, folder, number):
    checkpoint = names.checkpoint_of(name)
    assert (checkpoint.folder, checkpoint.number) == (folder, number)


def test_hosts_files_are_first_published_from_one_save(rig_of):
    rig = rig_of(2)
    for host, number in ((0, 1), (1, 1), (0, 2)):
        write(rig.hosts[host], {f"model-rank{host}": f"save {number}"})
    assert rig.stays(0.5) == {}
    rig.save({"model-rank1": "save 2"}, host=1)
    assert held(rig.store) == {"model-rank0": "save 2", "model-rank1": "save 2"}


def test_hosts_files_stay_of_one_save_though_one_host_saves_twice_in_quick_succession(rig_of):
    rig = rig_of(2, restored={"rank0": "0", "rank1": "0"})
    write(rig.hosts[0], {"rank0": "1"})
    time.sleep(0.3)
    for host, number in ((1, 1), (1, 2), (0, 2)):
        write(rig.hosts[host], {f"rank{host}": str(number)})
    assert rig.die() == {"rank0": "2", "rank1": "2"}


def test_a_quick_second_save_that_only_one_host_has_made_is_set_aside(rig_of):
    rig = rig_of(2, restored={"rank0": "0", "rank1": "0"})
    for host, number in ((0, 1), (1, 1), (0, 2)):
        write(rig.hosts[host], {f"rank{host}": str(number)})
    assert rig.die() == {"rank0": "0", "rank1": "0"}


def test_all_hosts_saves_on_the_signal_are_kept_though_it_came_between_their_usual_saves(rig_of):
    rig = rig_of(2, restored={"rank0": "0", "rank1": "0"})
    write(rig.hosts[0], {"rank0": "1"})
    time.sleep(0.3)
    rig.note(notes.SIGNALLED)
    for host in (0, 1):
        write(rig.hosts[host], {f"rank{host}": "2"})
    assert rig.end(Moment.ENDED) == {"rank0": "2", "rank1": "2"}


SAVING_ALL_THE_TIME = """
import itertools, pathlib, shutil, sys, time
log = open(sys.argv[1] + "/train.log", "a", buffering=1)
for step in itertools.count(1):
    print(step, file=log)
    for host in map(pathlib.Path, sys.argv[1:]):
        (host / f"step-{step}").mkdir()
        for name in (f"step-{step}/{host.name}", f"model-of-{host.name}"):
            (host / name).write_text(str(step))
        shutil.rmtree(host / f"step-{step - 2}", ignore_errors=True)
    time.sleep(0.02)
"""


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_script_that_saves_faster_than_its_hosts_answer_is_published_and_never_left_waiting(rig_of, hosts):
    rig = rig_of(hosts)

    def take_late(take, delay_s, *args, **options):
        time.sleep(delay_s)
        return take(*args, **options)

    def whole_state():
        files = rig.after_a_pass()
        with open("/proc/locks") as locks:
            assert not [line for line in locks if "LEASE" in line and str(os.getpid()) in line.split()]
        time.sleep(0.1)
        files.pop("train.log", None)
        return "model-of-algo-1" in files and any(name.startswith("step-") for name in files) and files

    for source, delay_s in zip(rig.sources.values(), (0.3, 0.7), strict=False):
        source.take = partial(take_late, source.take, delay_s)
    with subprocess.Popen([sys.executable, "-c", SAVING_ALL_THE_TIME, *rig.hosts]) as script:
        try:
            files = until(whole_state, "a whole state is published", timeout=40)
        finally:
            script.kill()
    assert len({files.pop(f"model-of-{host}") for host in rig.sources}) == 1
    assert files == {f"step-{step}/{host}": step for step in files.values() for host in rig.sources}
