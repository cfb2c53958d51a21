"""How many hosts of what size to ask a cluster for. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from trainshed.core.text import counted
from trainshed.engines.api import Needs


class Size(NamedTuple):
    cpus: int
    gpus: int


class Wish(NamedTuple):
    hosts: int
    each: Size
    fitting_nodes: int

    @property
    def reason(self) -> str:
        size = counted(self.each.cpus, "CPU") + f" and {counted(self.each.gpus, 'GPU')}" * bool(self.each.gpus)
        wanted = f"Waiting for {counted(self.hosts, 'node')} with {size}{' each' * (self.hosts > 1)}"
        busy = ", but other work leaves too few free" * (self.fitting_nodes >= self.hosts)
        return f"{wanted}; the cluster has {self.fitting_nodes or 'none'} of that size{busy}"


def fit(needs: Needs, nodes: Sequence[Size], at_most: int) -> Wish:
    """A host whose size is left open is as large as it can be on all the nodes that the job needs."""
    usable = [node for node in nodes if node.cpus >= (needs.cpus_each or 1) and node.gpus >= (needs.gpus_each or 0)]
    hosts = max(needs.fewest_hosts, min(at_most, len(usable)))
    gpus = _of_the_largest([node.gpus for node in usable], hosts) if needs.gpus_each is None else needs.gpus_each
    usable = [node for node in usable if node.gpus >= gpus]
    shares = [node.cpus * gpus // node.gpus if gpus else node.cpus for node in usable]
    cpus = needs.cpus_each or _of_the_largest(shares, hosts) or 1
    return Wish(hosts, Size(cpus, gpus), sum(node.cpus >= cpus for node in usable))


def _of_the_largest(amounts: list[int], count: int) -> int:
    return min(sorted(amounts, reverse=True)[:count], default=0)
