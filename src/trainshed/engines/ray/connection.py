"""The supervisor's handle on one driver."""

import os
import select
import socket
import threading
import time
from pathlib import Path

from trainshed.core import wire
from trainshed.engines.api import Needs
from trainshed.engines.ray.messages import Lost, News, Order
from trainshed.system import processes

_LAST_WORD_S = 0.5


class Connection:
    def __init__(self, job: str, address: str, needs: Needs, suspects: list[str], log: Path) -> None:
        self.has_ended = False
        self._decoder: wire.Decoder[News] = wire.Decoder(News)
        self._losses: dict[int, str] = {}
        self._reading = threading.Lock()
        pairs = [(socket.socketpair(), socket.socketpair()) for _ in range(needs.hosts)]
        self.streams = [(agents[0], files[0]) for agents, files in pairs]
        theirs = [(agents[1].detach(), files[1].detach()) for agents, files in pairs]
        keep = [descriptor for pair in theirs for descriptor in pair]
        its_lifeline, self._lifeline = os.pipe()
        self._news, its_news = os.pipe()
        order = wire.encode(Order(job, address, needs, suspects, theirs)).decode()
        try:
            with log.open("ab") as errors:
                stdio = its_lifeline, its_news, errors.fileno()
                self._wait = processes.launch("trainshed.engines.ray.driver", [order], stdio, keep)
        finally:
            for descriptor in (its_lifeline, its_news, *keep):
                os.close(descriptor)

    def news(self, timeout_s: float) -> list[News]:
        poll = select.poll()
        poll.register(self._news, select.POLLIN)
        with self._reading:
            if not poll.poll(timeout_s * 1000):
                return []
            data = os.read(self._news, 1 << 16)
            self.has_ended = not data
            news = self._decoder.feed(data)
            self._losses |= {item.host: item.reason for item in news if isinstance(item, Lost)}
            return news

    def losses(self) -> dict[int, str]:
        """What has become of each host that the driver has given up."""
        self.news(0)
        return self._losses

    def loss_of(self, host: int) -> str | None:
        """For a host whose stream has ended. A driver that dies may close that stream a moment before its own."""
        deadline = time.monotonic() + _LAST_WORD_S
        while host not in self.losses() and not self.has_ended and (left := deadline - time.monotonic()) > 0:
            self.news(left)
        return self._losses.get(host)

    def close(self) -> None:
        """Returns once the nodes are free, or the driver has stopped waiting for them."""
        for pair in self.streams:
            for stream in pair:
                stream.close()
        os.close(self._lifeline)
        self._wait()
        os.close(self._news)
