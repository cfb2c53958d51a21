"""A job's edit to an installed package reaches no other job."""

from support.wheels import make_wheel, tree, users_python, with_wheels

EDITS = """
import alpha, beta
site = Path(alpha.__file__).parent
before = os.stat(alpha.__file__)
subprocess.run(["sh", "-c", 'sed s/2.0/6.6/ "$0" > new; cat new > "$0"', alpha.__file__], check=True)
os.utime(alpha.__file__, ns=(before.st_atime_ns, before.st_mtime_ns))
subprocess.run(["rm", "-r", beta.__file__, site / "__pycache__"], check=True)
(site / "planted.py").touch()
assert subprocess.check_output([sys.executable, "-c", "import alpha; print(alpha.version)"]) == b"6.6\\n"
print("up")
time.sleep(600)
"""
LOOKS = """
import alpha, beta, importlib.util
report([alpha.version, "6.6" in Path(alpha.__file__).read_text(), bool(importlib.util.find_spec("planted"))])
"""


def test_an_edit_reaches_neither_a_job_beside_it_nor_the_next(local_shed):
    with_wheels(local_shed)
    local_shed.start(EDITS, "--with", "beta")
    assert local_shed.report(LOOKS, "--with", "beta", name="beside") == ["2.0", False, False]
    local_shed.cli("stop", "job")
    assert local_shed.report(LOOKS, "--with", "beta", "--hosts", "3", name="next") == ["2.0", False, False]
    copies = list(local_shed.cache.glob("working-copies/*/*/environment"))
    assert len(copies) == (0 if local_shed.private else 2)  # a job's hosts share one


def test_an_edit_never_reaches_the_users_own_python(local_shed):
    mine = users_python(local_shed, make_wheel(with_wheels(local_shed), "own", "1.0"))
    before = tree(mine)
    script = """
    import own
    try:
        open(own.__file__, "a").write("version = 'edited'")
        report("edited")
    except PermissionError as error:
        report(error.strerror)
    """
    expected = "edited" if local_shed.private else "Other jobs share this package"
    assert local_shed.report(script, "--python", mine).startswith(expected)
    assert tree(mine) == before
