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

# A machine's number is its index in ADDRESSES. Number 4 is a spare, which a test may start as a further node.
HEAD = 0
NODES = (1, 2, 3)
OUTSIDER = 5  # on the network, but not in the cluster
BRIDGE = -1  # no machine: the namespace of the bridge that joins them
ADDRESSES = [f"10.88.0.{number}" for number in range(1, 7)]
ADDRESS = f"{ADDRESSES[HEAD]}:6379"
CLIENT_ADDRESS = f"ray://{ADDRESSES[HEAD]}:10001"


def obstacle():
    """Why no cluster can be made on this machine, or None if one can."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        return "needs unshare and nsenter"
    trial = ["unshare", "--map-root-user", *MACHINES, "network", ADDRESSES[0]]
    result = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return f"needs network namespaces: {result.stderr[-200:]}" if result.returncode else None


class Cluster:
    """The head and three nodes of one CPU each, which run while this is entered as a context."""

    def __init__(self, root):
        self.root = root
        self.submitters = root / "submitters"
        self.wheels = root / "wheels"  # the nodes' only source of packages
        self._own = root / "own"  # where each node sees its own folder
        for folder in (self.submitters, self.wheels, self._own, root / "nodes", root / "ray"):
            folder.mkdir()
        self.settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(root)}
        self._machines = {}
        self._flags = {}  # with which each machine was last started
        self._cut = set()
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
        """A shed whose commands run on the head, and whose jobs go to the cluster."""
        root = self.submitters / name
        root.mkdir(exist_ok=True)
        shed = Shed(root, cache, "ray")
        shed.cluster = self
        shed.prefix = self.enter(HEAD)
        shed.usual_prefix = self.enter(HEAD)
        shed.flags = ("--engine", "ray", "--address", ADDRESS)
        shed.env |= self.settings | {"no_proxy": ",".join(ADDRESSES)}
        shed.meeting = self.root / "meeting" / name
        shed.meeting.mkdir(parents=True)
        return shed

    def folder(self, number):
        """A machine's own folder, which holds its home and its cache."""
        return self.root / "nodes" / str(number)

    def start(self, number, *flags, wait=True):
        """Start a machine and Ray on it. `flags` are for a node's `ray start`."""
        folder = self.folder(number)
        self._flags[number] = flags
        remove_tree(folder / "ray")
        (folder / "ray").mkdir(parents=True)
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray looks for a cloud's metadata
        ray = [BIN / "ray", "start", "--block", "--disable-usage-stats", f"--node-ip-address={ADDRESSES[number]}"]
        ray += ["--object-store-memory=200000000", "--include-log-monitor=false"]
        if number == HEAD:
            own = folder
            jail = []
            covers = []
            ray += ["--head", "--num-cpus=0", "--include-dashboard=false", "--ray-client-server-port=10001"]
        else:
            own = self._own
            jail = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
            hidden = (self.submitters, folder.parent, "/dev/shm")
            covers = [f"{folder}={own}", f"{folder}/ray={self.root}/ray", *(f"={target}" for target in hidden)]
            ray += [f"--address={ADDRESS}", "--num-cpus=1", "--num-gpus=0", *flags]
        command = [*self.enter(number), *jail, *MACHINES, "node", *covers, "--", *ray]
        with (folder / "ray.log").open("w") as log:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "cwd": "/"}
            self._machines[number] = subprocess.Popen(command, env=self._variables(own), **options)
        if wait:
            self._wait_for(number)

    def kill(self, number):
        """End a machine and all of its processes, as a power cut would."""
        self._machines.pop(number).communicate(b"")

    def cut(self, number, state="down"):
        """Take a machine's link down, or with "up" bring it back."""
        subprocess.run([*self.enter(BRIDGE), *MACHINES, "link", f"port{number}", state], check=True)
        self._cut.add(number)

    def repair(self):
        """Bring back the usual nodes, and only those. One that was cut off is started afresh."""
        for number in list(self._machines):
            if number in self._cut or number not in (HEAD, *NODES):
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
        """The number of the machine that runs this host of a job."""
        place = shed.show(name)["Trainshed"]["Nodes"][host]
        return ADDRESSES.index(place.partition(":")[0])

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
            _, (descriptor,), _, _ = socket.recv_fds(ours, bufsize=1, maxfds=1)
            return socket.socket(fileno=descriptor)

    def traffic(self, number):
        """The bytes that a machine's link has carried to it and from it."""
        lines = Path(f"/proc/{self._machines[number].pid}/net/dev").read_text().splitlines()
        counters = next(line.partition(":")[2] for line in lines if line.strip().startswith("eth0:")).split()
        received = counters[0]
        sent = counters[8]
        return int(received), int(sent)

    def processes(self, *numbers):
        """The processes of Trainshed and its jobs, on these nodes or on all. Ray's own are told by its token."""
        if not numbers:
            numbers = [number for number in self._machines if number != HEAD]
        found = []
        for number in numbers:
            for process in psutil.Process(self._machines[number].pid).children(recursive=True):
                with suppress(psutil.Error):
                    variables = process.environ()
                    if "TRAINSHED_HOME" in variables and "RAY_AUTH_TOKEN" not in variables:
                        found.append(process)
        return found

    def _variables(self, own):
        """A machine's variables. pip's stay, but for the index: its constraints are part of an environment's key."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("TRAINSHED_", "RAY_"))}
        return {
            **kept,
            **self.settings,
            "HOME": str(own),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "TRAINSHED_REGISTRIES": "localhost",
            "TRAINSHED_HOME": f"{own}/home",
            "TRAINSHED_CACHE": f"{own}/cache",
            "no_proxy": ",".join(ADDRESSES),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheels),
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # or Ray Client's server may die in its fork
        }

    def _wait_for(self, number):
        """Wait until Ray runs on a machine. On a busy one Ray may run out of patience, and is then started again."""
        log = self.folder(number) / "ray.log"

        def has_started():
            said = log.read_text()
            if "timed out during startup" in said and number != HEAD:
                self.kill(number)
                self.start(number, *self._flags[number], wait=False)
            return "Ray runtime started" in said

        try:
            until(has_started, f"Ray has started on machine {number}", 150)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{log.read_text()}") from None
