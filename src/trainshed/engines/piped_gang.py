"""Agents that are children of this process, each at the far end of two pipes."""

import os
import selectors
from collections.abc import Sequence
from contextlib import suppress

from trainshed.parts import processes
from trainshed.vocabulary import wire
from trainshed.vocabulary.events import Command, Event
from trainshed.vocabulary.plan import HostPlan


class _Agent:
    def __init__(self, host: str, keep: Sequence[int]) -> None:
        self.host = host
        self.decoder: wire.Decoder[Event] = wire.Decoder(Event, skip_damaged=True)
        its_lifeline, self.lifeline = os.pipe()
        self.events, its_events = os.pipe()
        self.unsent = b""
        os.set_blocking(self.lifeline, False)
        try:
            self.wait = processes.launch("trainshed.agent.main", [], (its_lifeline, its_events, 2), keep)
        finally:
            os.close(its_lifeline)
            os.close(its_events)

    def send(self, message: HostPlan | Command) -> None:
        self.unsent += wire.encode(message)
        self.flush()

    def flush(self) -> None:
        """Never waits: the agent may itself be waiting for us to read."""
        try:
            with suppress(BlockingIOError):
                self.unsent = self.unsent[os.write(self.lifeline, self.unsent) :]
        except BrokenPipeError:
            self.unsent = b""


class PipedGang:
    def __init__(self, plans: Sequence[HostPlan], keep: Sequence[int]) -> None:
        self._agents = [_Agent(plan.host.name, keep) for plan in plans]
        self._selector = selectors.DefaultSelector()
        for agent, plan in zip(self._agents, plans, strict=True):
            self._selector.register(agent.events, selectors.EVENT_READ, agent)
            agent.send(plan)

    @property
    def is_running(self) -> bool:
        return bool(self._selector.get_map())

    def send(self, command: Command) -> None:
        for agent in self._agents:
            agent.send(command)

    def receive(self, timeout_s: float) -> list[tuple[str, Event | None]]:
        received: list[tuple[str, Event | None]] = []
        for waiting in (agent for agent in self._agents if agent.unsent):
            waiting.flush()
            timeout_s = min(timeout_s, 0.001)
        for key, _ in self._selector.select(timeout_s):
            agent: _Agent = key.data
            if data := os.read(agent.events, 1 << 18):
                received += [(agent.host, event) for event in agent.decoder.feed(data)]
            else:
                self._selector.unregister(agent.events)
                received.append((agent.host, None))
        return received

    def close(self) -> None:
        self._selector.close()
        for agent in self._agents:
            os.close(agent.lifeline)
            os.close(agent.events)
        for agent in self._agents:
            agent.wait()
