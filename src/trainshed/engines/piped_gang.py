"""Agents that are each at the far end of two descriptors."""

import os
import selectors
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from trainshed.core import wire
from trainshed.core.events import Command, Event
from trainshed.core.plan import HostPlan

_RESEND_S = 0.001


class Pipes(Struct, frozen=True):
    """An engine's handle on one agent. The gang closes both descriptors."""

    lifeline: int  # for the plan and the commands
    events: int
    wait: Callable[[], object]  # until the agent has gone
    explain_loss: Callable[[], str]


class _Agent:
    """One agent, with the bytes that are on their way to it and from it."""

    def __init__(self, host: str, pipes: Pipes) -> None:
        self.host = host
        self.decoder: wire.Decoder[Event] = wire.Decoder(Event, skip_damaged=True)
        self.lifeline = pipes.lifeline
        self.events = pipes.events
        self.wait = pipes.wait
        self.explain_loss = pipes.explain_loss
        self.unsent = b""
        os.set_blocking(self.lifeline, False)

    def read(self) -> bytes:
        """The next bytes of its events. Empty at the end."""
        with suppress(ConnectionResetError):
            return os.read(self.events, 1 << 18)
        return b""

    def send(self, message: HostPlan | Command) -> None:
        self.unsent += wire.encode(message)
        self.flush()

    def flush(self) -> None:
        """Write as much as the lifeline takes now. Never waits: the agent may itself be waiting for us to read."""
        try:
            written = os.write(self.lifeline, self.unsent)
        except BlockingIOError:
            return
        except ConnectionError:
            written = len(self.unsent)
        self.unsent = self.unsent[written:]


class PipedGang:
    """The `Gang` of every engine. It sends each agent its plan at once."""

    def __init__(self, plans: Sequence[HostPlan], pipes: Sequence[Pipes]) -> None:
        self._agents = [_Agent(plan.host.name, ends) for plan, ends in zip(plans, pipes, strict=True)]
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
        for waiting in self._agents:
            if waiting.unsent:
                waiting.flush()
                timeout_s = min(timeout_s, _RESEND_S)
        for key, _ in self._selector.select(timeout_s):
            agent: _Agent = key.data
            data = agent.read()
            if data:
                received += [(agent.host, event) for event in agent.decoder.feed(data)]
            else:
                self._selector.unregister(agent.events)
                received.append((agent.host, None))
        return received

    def explain_loss(self, host: str) -> str:
        return next(agent for agent in self._agents if agent.host == host).explain_loss()

    def close(self) -> None:
        self._selector.close()
        for agent in self._agents:
            os.close(agent.lifeline)
            os.close(agent.events)
        for agent in self._agents:
            agent.wait()
