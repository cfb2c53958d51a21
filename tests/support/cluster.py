"""A real Ray cluster on this machine, with token authentication.

Each node has its own network namespace on a bridge with no way out, its own processes, and its own folders. It sees
neither the other nodes' nor those of the submitters, who work on the head. The head runs no hosts.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from trainshed.system.files import remove_tree

from support.shed import BIN, Shed, until

MACHINES = [sys.executable, str(Path(__file__).with_name("machines.py"))]
HEAD, OUTSIDER, ADDRESSES = 0, 5, [f"10.88.0.{number}" for number in range(1, 7)]
ADDRESS = f"{ADDRESSES[HEAD]}:6379"
CLIENT_ADDRESS = f"ray://{ADDRESSES[HEAD]}:10001"
NODES = (1, 2, 3)


def obstacle():
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        return "needs unshare and nsenter"
    trial = ["unshare", "--map-root-user", *MACHINES, "network", ADDRESSES[0]]
    result = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return f"needs network namespaces: {result.stderr[-200:]}" if result.returncode else None


class Cluster:
    def __init__(self, root):
        self.root = root
        self.submitters, self.wheels, self._own = root / "submitters", root / "wheels", root / "own"
        for folder in (self.submitters, self.wheels, self._own, root / "nodes", root / "ray"):
            folder.mkdir()
        self.settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(root)}
        self._machines, self._cut = {}, set()
        command = ["unshare", "--map-root-user", *MACHINES, "network", *ADDRESSES]
        self._network = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._namespaces = self._network.stdout.readline().split()

    def __enter__(self):
        try:
            self.start(HEAD)
            self.repair()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for number in list(self._machines):
            self.kill(number)
        self._network.communicate()

    def enter(self, number):
        """What to put before a command so that it runs in a machine's network."""
        holder = f"/proc/{self._network.pid}"
        network = f"--net={holder}/fd/{self._namespaces[number]}"
        return ["nsenter", f"--user={holder}/ns/user", "--preserve-credentials", network]

    def shed(self, name, cache):
        (root := self.submitters / name).mkdir(exist_ok=True)
        shed = Shed(root, cache, "ray")
        shed.cluster, shed.prefix = self, self.enter(HEAD)
        shed.flags = ("--engine", "ray", "--address", ADDRESS)
        shed.env |= self.settings | {"no_proxy": ",".join(ADDRESSES)}
        shed.meeting = self.root / "meeting" / name
        shed.meeting.mkdir(parents=True)
        return shed

    def folder(self, number):
        return self.root / "nodes" / str(number)

    def start(self, number, *flags, wait=True):
        folder = self.folder(number)
        remove_tree(folder / "ray")
        (folder / "ray").mkdir(parents=True)
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray looks for a cloud's metadata
        ray = [BIN / "ray", "start", "--block", "--disable-usage-stats", f"--node-ip-address={ADDRESSES[number]}"]
        ray += ["--object-store-memory=200000000", "--include-log-monitor=false"]
        if number == HEAD:
            own, jail, covers = folder, [], []
            ray += ["--head", "--num-cpus=0", "--include-dashboard=false", "--ray-client-server-port=10001"]
        else:
            own, jail = self._own, ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
            covers = [f"{folder}={own}", f"{folder}/ray={self.root}/ray", f"={self.submitters}", f"={folder.parent}"]
            covers.append("=/dev/shm")
            ray += [f"--address={ADDRESS}", "--num-cpus=1", "--num-gpus=0", *flags]
        command = [*self.enter(number), *jail, *MACHINES, "node", *covers, "--", *ray]
        with (folder / "ray.log").open("w") as log:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "cwd": "/"}
            self._machines[number] = subprocess.Popen(command, env=self._variables(own), **options)
        if wait:
            self._wait_for(number)

    def kill(self, number):
        """As a power cut would."""
        self._machines.pop(number).communicate(b"")

    def cut(self, number, state="down"):
        subprocess.run([*self.enter(-1), *MACHINES, "link", f"port{number}", state], check=True)
        self._cut.add(number)

    def repair(self):
        """Bring back the usual nodes, and only those. One that was cut off is started afresh."""
        for number in [n for n in self._machines if n in self._cut or n not in (HEAD, *NODES)]:
            self.kill(number)
        for number in list(self._cut):
            self.cut(number, "up")
        self._cut.clear()
        absent = [number for number in NODES if number not in self._machines]
        for number in absent:
            self.start(number, wait=False)
        for number in absent:
            self._wait_for(number)

    def node_of(self, shed, host, name="job"):
        return ADDRESSES.index(shed.show(name)["Trainshed"]["Nodes"][host].partition(":")[0])

    def lend(self, shed, *flags):
        """Build the environment of these flags here, and put it into every node's cache: none can reach an index."""
        environment = shed.build_environment(*flags)
        shed.use_index()
        for number in NODES:
            link = self.folder(number) / "cache/environments" / environment.name
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(environment.resolve())

    def listener(self):
        """A socket of this process that listens on the head's address."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.enter(HEAD), *MACHINES, "listen", ADDRESSES[HEAD], str(theirs.fileno())]
            subprocess.run(command, pass_fds=[theirs.fileno()], check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def traffic(self, number):
        """The bytes that a machine's link has carried to it and from it."""
        lines = Path(f"/proc/{self._machines[number].pid}/net/dev").read_text().splitlines()
        counters = next(line.partition(":")[2] for line in lines if line.strip().startswith("eth0:")).split()
        return int(counters[0]), int(counters[8])

    def processes(self, *numbers):
        """Trainshed's and its jobs', on these nodes or on all. Ray's own hold its token."""
        found = []
        for number in numbers or [number for number in self._machines if number != HEAD]:
            for process in psutil.Process(self._machines[number].pid).children(recursive=True):
                with suppress(psutil.Error):
                    variables = process.environ()
                    if "TRAINSHED_HOME" in variables and "RAY_AUTH_TOKEN" not in variables:
                        found.append(process)
        return found

    def _variables(self, own):
        """pip's settings stay, but for the index, since its constraints are part of an environment's key."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("TRAINSHED_", "RAY_"))}
        return {
            **kept,
            **self.settings,
            "HOME": str(own),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "TRAINSHED_HOME": f"{own}/home",
            "TRAINSHED_CACHE": f"{own}/cache",
            "no_proxy": ",".join(ADDRESSES),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheels),
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # or Ray Client's server may die in its fork
        }

    def _wait_for(self, number):
        log = self.folder(number) / "ray.log"
        try:
            until(lambda: "Ray runtime started" in log.read_text(), f"Ray has started on machine {number}", 120)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{log.read_text()}") from None
