"""A private /opt/ml for each host, and what happens where there can be none."""

import json
import os
import shutil

import pytest

from trainshed.client.machine_checks import sandbox_remedy
from trainshed.sandbox import preload

from support.shed import reports


def test_jobs_at_once_each_have_their_own_opt_ml(full_shed):
    script = full_shed.script(
        f"""
        name = env["TRAINING_JOB_NAME"]
        Path("/opt/ml/model", name).write_text(name)
        with socket.create_server(("algo-1", 7777)):
            meeting = Path({str(full_shed.work)!r})
            (meeting / f"{{name}}.here").touch()
            while len(list(meeting.glob("*.here"))) < 4:
                time.sleep(0.01)
        """
    )
    existed = os.path.exists("/opt/ml")
    names = [f"job-{number}" for number in range(4)]
    for run in [full_shed.popen("run", script, "--name", name, "--max-run", "60") for name in names]:
        output = run.communicate()
        assert run.returncode == 0, output
    assert [full_shed.model(name) for name in names] == [{name: name} for name in names]
    assert os.path.exists("/opt/ml") == existed


def test_a_host_is_the_same_user_on_the_same_machine(full_shed):
    seen = full_shed.report(
        f"""
        Path({str(full_shed.work / "made")!r}).touch()
        os.rename("train.py", "/opt/ml/model/moved.py")
        report([os.getuid(), socket.gethostname(), sorted(os.listdir("/opt"))])
        """
    )
    owner = full_shed.work.stat().st_uid
    assert seen == [owner, "algo-1", sorted({"ml", *os.listdir("/opt")})]
    assert (full_shed.work / "made").stat().st_uid == owner
    assert (owner != 0) == (full_shed.mode == "unprivileged" or os.geteuid() != 0)


def test_hosts_resolve_and_reach_each_other(any_shed):
    result = any_shed.run(
        """
        port = int(env["MASTER_PORT"])
        if host == "algo-1":
            with socket.socket() as server:
                server.bind((host, port))
                server.listen()
                report(sorted(server.accept()[0].recv(10).decode() for _ in range(2)))
        else:
            while (peer := socket.socket()).connect_ex(("algo-1", port)):
                time.sleep(0.01)
            peer.send(host.encode())
            report([socket.gethostbyname(name)[:4] for name in json.loads(env["SM_HOSTS"])])
        """,
        *("--hosts", "3", "--max-run", "60"),
    )
    networks = ["10.8" if any_shed.cluster else "127."] * 3
    assert reports(result.stdout) == {"algo-1": ["algo-2", "algo-3"], "algo-2": networks, "algo-3": networks}


def test_with_plain_paths_the_run_says_so_once_and_a_literal_path_gets_a_hint(paths_shed):
    result = paths_shed.run("os.listdir('/opt/ml/input/data/absent')", "--hosts", "2", expect=1)
    assert result.stderr.count("No private /opt/ml") == 1
    assert "The script names /opt/ml itself" in result.stdout
    assert paths_shed.show()["Trainshed"]["Sandbox"] == "paths"


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs util-linux")
@pytest.mark.parametrize(
    ("forbid", "remedy"),
    [
        ("echo 0 > /proc/sys/user/max_user_namespaces", "sysctl user.max_user_namespaces"),
        # A container masks parts of /proc. As on Ubuntu 24.04, the namespace is then granted and a mount refused.
        ("mount --bind /dev/null /proc/uptime", "--security-opt"),
    ],
    ids=["no namespace", "no mount"],
)
def test_where_the_kernel_refuses_jobs_run_all_the_same_and_doctor_says_why(shed, forbid, remedy):
    if not shed.private:
        pytest.skip("needs namespaces, in order to forbid them in one")
    assert shed.report("report(model)", name="before") == "/opt/ml/model"
    restricted = f'{forbid} && exec setpriv --bounding-set=-all,+setfcap "$@"'
    shed.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", restricted, "sh"]
    shed.run("(model / 'a').write_text('saved')")
    assert shed.model() == {"a": "saved"}
    assert shed.show()["Trainshed"]["Sandbox"] == ("paths" if preload.obstacle() else "preload")
    sandbox = json.loads(shed.cli("doctor", "--json").stdout)[0]
    assert sandbox["state"] == "limited"
    assert remedy in sandbox["remedy"]


@pytest.mark.namespaces
def test_doctor_finds_the_full_mode_in_order(full_shed):
    states = {found["subject"]: found["state"] for found in json.loads(full_shed.cli("doctor", "--json").stdout)}
    assert [states[subject] for subject in ("Sandbox", "Channels", "Python", "Installer")] == ["ok"] * 4


def test_doctor_fails_on_a_home_that_cannot_be_made(shed):
    result = shed.cli("doctor", env={"TRAINSHED_HOME": str(shed.write("file") / "home")}, expect=1)
    assert "Set TRAINSHED_HOME" in result.stdout


@pytest.mark.skipif(not os.path.isdir("/proc/sys"), reason="the remedy is for Linux")
def test_on_ubuntu_the_remedy_is_an_apparmor_profile():
    settings = {"kernel.apparmor_restrict_unprivileged_userns": "1"}
    assert "apparmor_parser" in sandbox_remedy("mount on /: Permission denied", settings.get)


def test_hosts_which_share_dev_shm_do_not_share_process_ids(full_shed):
    seen = reports(full_shed.run("report(os.getpid())", "--hosts", "4").stdout)
    assert len(set(seen.values())) >= 3  # two may meet by chance
