"""What the engine and its driver say to each other."""

from msgspec import Struct

from trainshed.engines.api import Needs


class Order(Struct, frozen=True):
    job: str
    address: str
    needs: Needs
    suspects: list[str]  # nodes that were lost, and that Ray may still take for alive
    streams: list[tuple[int, int]]  # inherited descriptors for each host: the agent's stream, and that of requests


class Node(Struct, frozen=True):
    id: str
    address: str
    cpus: int
    gpus: list[str]


class Waiting(Struct, frozen=True, tag=True):
    reason: str


class Refused(Struct, frozen=True, tag=True):
    reason: str
    may_pass: bool = False  # so that another driver is worth trying


class Placed(Struct, frozen=True, tag=True):
    nodes: list[Node]


class Lost(Struct, frozen=True, tag=True):
    """Comes before the host's streams end."""

    host: int
    reason: str


News = Waiting | Refused | Placed | Lost
