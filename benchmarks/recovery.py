"""How soon a job goes on after a death, what Ray adds to a usual job, and how start-up grows with the hosts."""

import os
import re
import statistics
import time
from pathlib import Path

from harness import alternate, cut_off_network, hardware, scratch_home
from support.cluster import Cluster
from support.shed import Shed, until

DYING = """
print("at", time.time())
if env["TRAINSHED_ATTEMPT"] == "1" and host == "algo-2":
    time.sleep(0.2)
    print("death", time.time())
    os.kill(os.getpid(), 9)
time.sleep(600 if env["TRAINSHED_ATTEMPT"] == "1" else 0)
"""
WAITING = "print('up'); time.sleep(600 if env['TRAINSHED_ATTEMPT'] == '1' else 0)"


def restart_s(shed: Shed, name: str) -> float:
    log = shed.run(DYING, "--hosts", "2", "--max-restarts", "1", name=name).stdout
    return max(map(float, re.findall(r"\] at (\S+)", log))) - float(re.findall(r"death (\S+)", log)[0])


def noticed_s(shed: Shed, mishap: str, name: str) -> float:
    """Until the supervisor has recorded the loss."""
    shed.cluster.repair()
    shed.start(WAITING, "--hosts", "2", name=name)
    node = shed.cluster.node_of(shed, "algo-1", name)
    began = time.time()
    getattr(shed.cluster, mishap)(node)
    until(lambda: "Attempt 1 failed" in (shed.home / "jobs" / name / "log.jsonl").read_text(), "the loss is noticed")
    seconds = time.time() - began
    shed.cli("wait", name)
    return seconds


def empty_job(shed: Shed, hosts: int) -> object:
    script = shed.write("empty/empty.py")
    return lambda: shed.cli("run", script, "--hosts", str(hosts))


def main() -> None:
    cut_off_network()
    print(hardware())
    with scratch_home() as root:
        os.mkdir(root / "local")
        local = Shed(root / "local", root / "cache", "full")
        seconds = alternate({hosts: empty_job(local, hosts) for hosts in (2, 4, 8, 16, 32)}, 5)
        for hosts, value in seconds.items():
            print(f"an empty job on {hosts:2} hosts: {value:.2f} s, {value / seconds[2]:.1f} times that on 2")
        with Cluster(Path(root)) as cluster:
            ray = cluster.shed("ray", root / "cache")
            both = alternate({"local": empty_job(local, 2), "ray": empty_job(ray, 2)}, 9)
            print(f"an empty job on 2 hosts: {both['local']:.2f} s here, {both['ray']:.2f} s on Ray")
            for name, shed in (("here", local), ("on Ray", ray)):
                times = [restart_s(shed, f"restart-{number}") for number in range(9)]
                print(f"from a rank's death to the next script, {name}: {statistics.median(times):.2f} s")
            for mishap in ("kill", "cut"):
                times = [noticed_s(ray, mishap, f"{mishap}-{number}") for number in range(3)]
                print(f"until a node's loss is recorded ({mishap}): at most {max(times):.1f} s")


if __name__ == "__main__":
    main()
