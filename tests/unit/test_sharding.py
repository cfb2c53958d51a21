"""Dealing a channel out among hosts, and turning keys into paths."""

import os

from hypothesis import given
from hypothesis import strategies as st

from trainshed import Channel
from trainshed.channels.file_names import safe_path
from trainshed.core.sharding import share

seeds = st.none() | st.integers(-(2**63), 2**63)


@given(st.integers(0, 200), st.integers(1, 20), seeds, st.integers(0, 1000))
def test_shards_are_disjoint_complete_even_and_repeatable(count, hosts, seed, epoch):
    def deal():
        channel = Channel("data", sharded=True, shuffle_seed=seed)
        return [list(share(range(count), channel, host=host, hosts=hosts, epoch=epoch)) for host in range(hosts)]

    shards = deal()
    assert sorted(item for shard in shards for item in shard) == list(range(count))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert shards == deal()
    assert seed is not None or all(shard == sorted(shard) for shard in shards)


@given(st.integers(0, 200), st.integers(1, 20), seeds)
def test_without_sharding_every_host_has_everything(count, hosts, seed):
    mine = share(range(count), Channel("data", shuffle_seed=seed), host=hosts - 1, hosts=hosts)
    assert sorted(mine) == list(range(count))


def test_each_seed_and_epoch_has_its_own_order_which_never_changes():
    def order(seed, epoch):
        return "".join(share("abcdefghijklmnop", Channel("data", shuffle_seed=seed), host=0, hosts=1, epoch=epoch))

    assert len({order(seed, epoch) for seed in (-1, 0, 1, 11) for epoch in (0, 1, 11)}) == 12
    assert order(7, 1) == "aboncjedpfmlihgk"


@given(st.lists(st.sampled_from(["/", "..", ".", "a", "é", " ", "\0", "\\", "~"])).map("".join))
def test_no_key_leads_out_of_its_channel(key):
    path = os.path.join("/channel", safe_path(key))
    assert os.path.normpath(path) == path
    assert path.startswith("/channel/")
    assert "\0" not in path
