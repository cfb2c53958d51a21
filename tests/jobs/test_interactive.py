"""`run --interactive` and `shell`, on a real pseudo-terminal."""

import subprocess
import sys
import termios

import pytest

from support.keyboard import Keyboard
from support.shed import archived, until

CTRL_C, NEXT_RANK = "\x03", "\x1d"


def interactive(shed, body, *flags):
    return Keyboard(shed, "run", shed.script(body), "--name", "job", "--interactive", *flags)


def test_a_breakpoint_has_the_terminal_and_the_job_is_an_ordinary_one(local_shed):
    body = """
        import getpass
        rate = 1
        breakpoint()
        password = getpass.getpass()
        while os.get_terminal_size().columns == 100:  # the keys may overtake the window's change
            time.sleep(0.01)
        report([rate, len(password), *os.get_terminal_size(), "TRAINSHED_CONSOLE" in env])
        print("loss=0.5")
        (model / "weights").write_text("trained")
    """
    with interactive(local_shed, body, "--metric", r"loss=loss=(\S+)") as user:
        user.answer("(Pdb) ", "p rate + 41")
        user.expect("\n42\n")
        user.answer("(Pdb) ", "rate = 7")
        user.answer("(Pdb) ", "continue")
        user.expect("Password: ")
        termios.tcsetwinsize(user.master, (40, 90))
        user.type("hunter2\r")
        assert user.finish() == 0
    assert user.text.count("REPORT [7, 7, 90, 40, false]\nloss=0.5\n") == 1
    log = local_shed.cli("logs", "job").stdout
    assert "[algo-1:0] 42\n" in log
    assert "hunter2" not in log + user.text
    assert local_shed.model() == {"weights": "trained"}
    assert local_shed.show()["FinalMetricDataList"][0]["Value"] == 0.5


@pytest.mark.parametrize(("body", "keys"), [("time.sleep(600)", CTRL_C), ("breakpoint(); pass", "quit\r")])
def test_ctrl_c_and_quitting_the_debugger_stop_the_job_and_restart_nothing(shed, body, keys):
    with interactive(shed, f"(model / 'kept').write_text('1'); print('up'); {body}", "--max-restarts", "1") as user:
        user.expect("up\n")
        user.type(keys)
        assert user.finish() == 130
    assert shed.show()["Trainshed"]["Attempt"] == 1
    assert shed.model() == {"kept": "1"}


def test_the_terminal_passes_from_rank_to_rank(shed):
    with interactive(shed, "print('I am', host); print(host, 'got', input(f'{host}? '))", "--hosts", "2") as user:
        until(lambda: user.expect("\n") or "[algo-2:1] I am algo-2" in user.text, "the other rank's line is tagged")
        user.type(NEXT_RANK)
        user.expect("Rank 1 has the terminal")
        user.answer("algo-2? ", "second")
        user.expect("Rank 0 has the terminal")
        user.answer("algo-1? ", "first")
        assert user.finish() == 0
    assert "\nalgo-2 got second\n" in user.text
    assert "\nalgo-1 got first\n" in user.text


def test_closing_the_terminal_leaves_the_job_running_with_no_input(shed):
    with interactive(
        shed, "print('up'); (model / 'read').write_text(repr([sys.stdin.read(), sys.stdin.read()]))"
    ) as user:
        user.expect("up\n")
        user.hang_up()
        shed.cli("wait", "job")
    assert shed.model() == {"read": "['', '']"}


def test_piped_input_reaches_the_script_whole(shed):
    lines = "".join(f"line {number}\n" for number in range(3000))
    script = shed.script("print('read', len(sys.stdin.readlines()))")
    process = shed.popen("run", script, "--interactive", stdin=subprocess.PIPE)
    assert "read 3000\n" in process.communicate(lines)[0]
    assert process.returncode == 0


def test_python_lends_its_terminal_too(shed):
    shed.script("print(input(str(6 * 7)).upper())")
    call = "import trainshed; trainshed.run('code/train.py', interactive=True).check()"
    with Keyboard(shed, "-c", call, program=sys.executable) as user:
        user.answer("42", "typed")
        user.expect("TYPED")
        assert user.finish() == 0


def test_what_cannot_have_the_terminal_is_refused(shed):
    assert "exclude each other" in shed.refused("run", shed.script(""), "--interactive", "--detach")
    assert "--engine local" in shed.refused("run", shed.script(""), "--interactive", "--engine", "ray")


def test_a_shell_has_the_jobs_tree_and_changes_nothing_of_the_job(local_shed):
    shed = local_shed
    shed.write("data/rows.csv", "from-the-channel\n")
    body = """
        (model / "weights").write_text("from-the-model\\n")
        (model.with_name("checkpoints") / "last.pt").write_text("from-the-checkpoint\\n")
        print("prefix", sys.base_prefix, sys.argv[1:], env["SM_HOSTS"])
    """
    shed.run(body, "--channel", "train=data", "--hp", "rate=0.10", "--env", "COLOUR=green", "--hosts", "2")
    shed.write("code/train.py", "raise SystemExit('edited since')")
    with Keyboard(shed, "shell", "last") as user:
        user.expect("The job's command is: python train.py --rate 0.10")
        user.answer("$ ", "cat $SM_CHANNEL_TRAIN/* $SM_MODEL_DIR/* ../checkpoints/*; echo $COLOUR-$SM_HP_RATE")
        user.expect("from-the-channel\nfrom-the-model\nfrom-the-checkpoint\ngreen-0.10\n")
        user.answer("$ ", "python -c 'import time; print(6 * 7); time.sleep(600)'")
        user.expect("42\n")
        user.type(CTRL_C)
        user.expect("KeyboardInterrupt")
        user.answer("$ ", "echo '# mended' >> train.py; rm ../checkpoints/* ../model/*; exit 3")
        assert user.finish() == 3
    job = shed.home / "jobs/job"
    (kept,) = (path for path in job.glob("shells/*/**/*") if path.is_file())
    assert kept.read_text().endswith("# mended\n")
    assert f"{kept.parents[1]}: code/train.py" in user.text
    assert "mended" not in (job / "code/train.py").read_text()
    assert (job / "checkpoints/last.pt").exists()
    assert archived(job / "output/model.tar.gz") == {"weights": "from-the-model\n"}

    result = shed.cli("shell", "job", "--", "sh", "-c", "cat ../model/weights", stdin=subprocess.DEVNULL)
    assert result.stdout == "from-the-model\n"
    assert len(list(job.glob("shells/*"))) == 1
    assert "Cannot start nonesuch" in shed.cli("shell", "job", "--", "nonesuch", expect=1).stderr
