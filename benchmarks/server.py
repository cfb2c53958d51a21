"""The SageMaker API: a warm fit(), fifty jobs at once, and the embedded S3 against moto's server."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import boto3
import psutil
from boto3.s3.transfer import TransferConfig

from harness import RANKS, TRAINSHED, alternate, cut_off_network, hardware, peer_environment

GIGABYTE = 10**9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-s3", action="store_true", help="leave out the stores; moto's downloads take minutes")
    args = parser.parse_args()
    sdk, moto = peer_environment("sdk2", ["sagemaker>=2.257,<3"]), peer_environment("moto", ["moto[s3,server]"])
    cut_off_network()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["SAGEMAKER_SUPPRESS_V2_WARNING"] = "1"
        os.environ["TRAINSHED_HOME"] = f"{scratch}/home"
        Path("home").mkdir()
        Path("home/settings.toml").write_text("[images]\nsagemaker-scikit-learn = {}")
        try:
            subprocess.run([TRAINSHED, "exec", sdk / "bin/python", RANKS / "launching.py"], check=True)
            if not args.no_s3:
                _compare_stores(json.loads(Path("home/server/access.json").read_text()), moto)
        finally:
            subprocess.run([TRAINSHED, "server", "--stop"], check=True, stdout=subprocess.DEVNULL)


def _compare_stores(access: dict, moto: Path) -> None:
    with open("large", "wb") as file:
        for _ in range(100):
            file.write(os.urandom(GIGABYTE // 100))
    command = [moto / "bin/moto_server", "-H", "127.0.0.1", "-p", "5000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as peer:
        try:
            _wait_for(5000)
            keys = {"aws_access_key_id": access["key"], "aws_secret_access_key": access["secret"]}
            ports = {"moto": 5000, "trainshed": access["port"]}
            clients = {
                name: boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **keys)
                for name, port in ports.items()
            }
            for client in clients.values():
                client.create_bucket(Bucket="bucket")
            before = psutil.Process(access["pid"]).memory_info().rss
            for how, config in {"in parts": TransferConfig(), "in one request": TransferConfig(2 * GIGABYTE)}.items():
                for verb in ("upload", "download"):
                    seconds = alternate({name: _move(client, verb, config) for name, client in clients.items()}, 2)
                    ours, theirs = seconds["trainshed"], seconds["moto"]
                    print(f"1 GB, {verb} {how}: moto {theirs:.2f} s, Trainshed {ours:.2f} s, {theirs / ours:.2f}x")
            print(
                f"Peak MB: moto {_peak(peer.pid):.0f}; ours {_peak(access['pid']):.0f}, from {before / 1e6:.0f} before"
            )
        finally:
            peer.kill()


def _move(client: object, verb: str, config: TransferConfig) -> Callable[[], None]:
    places = ("large", "bucket", "large") if verb == "upload" else ("bucket", "large", os.devnull)
    return lambda: getattr(client, f"{verb}_file")(*places, Config=config)


def _wait_for(port: int) -> None:
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    sys.exit("moto did not start")


def _peak(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


if __name__ == "__main__":
    main()
