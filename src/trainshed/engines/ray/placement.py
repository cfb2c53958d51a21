"""Getting a placement group: one bundle on each of as many nodes, all together or none."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainshed.engines.ray.host_size import Size, Wish, fit
from trainshed.engines.ray.messages import Order

_LOOK_S = 1
_PATIENCE_S = 10  # before an elastic job, whose nodes are there but busy, asks for one fewer


def place(order: Order, on_wait: Callable[[str], None]) -> tuple[Any, Wish]:
    """Waits for as long as it takes. The group that is pending meanwhile is what an autoscaler acts on."""
    suspects = _Suspects(order.suspects)
    at_most, group, asked, since = order.needs.hosts, None, None, time.monotonic()
    is_granted = False
    while True:
        shunned = suspects.silent()
        sizes = [_size(node) for node in _alive() if node["NodeID"] not in shunned]
        wish = fit(order.needs, sizes, at_most)
        if group is None or asked != (wish.hosts, wish.each, shunned):
            if group is not None:
                ray.util.remove_placement_group(group)
            group, asked, since = _ask(wish, shunned), (wish.hosts, wish.each, shunned), time.monotonic()
        elif is_granted:
            return group, wish
        if is_granted := group.wait(_LOOK_S):
            continue  # the nodes that it has waited for may be larger than was guessed
        on_wait(wish.reason)
        if time.monotonic() - since > _PATIENCE_S:
            at_most = wish.hosts - 1 if wish.hosts > order.needs.fewest_hosts else order.needs.hosts
            since = time.monotonic()


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _size(node: dict[str, Any]) -> Size:
    return Size(int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))


def _ask(wish: Wish, shunned: Sequence[str]) -> Any:
    bundle = {"CPU": wish.each.cpus} | ({"GPU": wish.each.gpus} if wish.each.gpus else {})
    selectors = [{"ray.io/node-id": f"!in({','.join(shunned)})"}] * wish.hosts if shunned else None
    return ray.util.placement_group([bundle] * wish.hosts, "STRICT_SPREAD", bundle_label_selector=selectors)


class _Suspects:
    """For a minute, Ray would still place a host on a node that is cut off. So each must answer first."""

    def __init__(self, nodes: Sequence[str]) -> None:
        alive = {node["NodeID"] for node in _alive()} if nodes else set()
        self._probes = {node: self._probe(node) for node in nodes if node in alive}
        if self._probes:
            ray.wait(list(self._probes.values()), num_returns=len(self._probes), timeout=2 * _LOOK_S)

    def silent(self) -> list[str]:
        for node, probe in list(self._probes.items()):
            try:
                ray.get(probe, timeout=0)
            except ray.exceptions.GetTimeoutError:
                continue
            except ray.exceptions.RayError:
                self._probes[node] = self._probe(node)
            else:
                del self._probes[node]
        return sorted(self._probes)

    @staticmethod
    def _probe(node: str) -> Any:
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        return ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(lambda: None).remote()
