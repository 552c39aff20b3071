"""Leases, clears and a full pool."""

import numpy as np
import pytest

from harness.daemon import wait_until
from harness.kv import Shape
from harness.worker import prompt

# A chunk of 32 tokens is exactly one page.
SHAPE = Shape(layers=4)
ROOM = 8 * 32
TOKENS = prompt(1, 128)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(size="256KiB")


@pytest.fixture
def flood(daemon, new_worker):
    other = new_worker(daemon, shape=SHAPE, model="other")
    return lambda: [other.store(prompt(number, ROOM)) for number in range(3)]


@pytest.mark.parametrize("trouble", ["expiry", "clear"])
def test_retrieve_is_exact_whatever_happens_half_way(daemon, device, new_worker, flood, trouble):
    worker = new_worker(daemon, device, SHAPE)
    worker.store(TOKENS)
    lease = worker.cache.lease(TOKENS, ttl=0.2 if trouble == "expiry" else 60)
    retrieve, slots = worker.start_retrieve(TOKENS, released=2)
    assert retrieve.wait_for_layers(2)
    if trouble == "expiry":
        wait_until(lambda: daemon.status()["totals"]["expired_leases"] == 1)
    else:
        assert worker.client.clear() == 4
        lease.release()
        assert worker.cache.lookup(TOKENS) == 0
    assert flood() == [ROOM - 128] * 3
    retrieve.release(4)
    assert worker.check_retrieve(retrieve, TOKENS, slots) == 128
    assert flood() == [ROOM] * 3


def test_store_under_way_does_not_survive_a_clear(daemon, new_worker):
    worker = new_worker(daemon, shape=SHAPE)
    store = worker.cache.store(TOKENS, worker.compute(TOKENS))
    assert store.wait_for_layers(4)
    worker.client.clear()
    assert store.wait() == 0
    assert daemon.status()["host_pool"]["used_bytes"] == 0


def test_lease_from_a_scheduler_holds_under_pressure(daemon, device, new_worker, connect, flood):
    worker = new_worker(daemon, device, SHAPE)
    worker.store(TOKENS)
    lease, miss = connect(daemon).finder(worker.cache.key_space).lease_batch([TOKENS, [7]])
    assert (lease.tokens, miss.tokens) == (128, 0)
    flood()
    assert worker.retrieve(TOKENS, lease=lease.id) == 128
    assert daemon.status()["leases"] == 0
    flood()
    assert worker.cache.lookup(TOKENS) == 0


def test_store_short_of_room_keeps_the_leading_chunks(daemon, device, new_worker):
    worker = new_worker(daemon, device, SHAPE)
    assert worker.store(prompt(1, 300)) == worker.retrieve(prompt(1, 300)) == ROOM
    assert daemon.status()["totals"]["dropped_tokens"] == 300 - ROOM


def test_store_into_a_pool_full_of_pins_is_dropped_without_waiting(daemon, device, new_worker):
    worker = new_worker(daemon, device, SHAPE)
    worker.store(TOKENS)
    with worker.cache.lease(TOKENS):
        in_flight = worker.cache.store(prompt(2, 128), np.arange(128), released=0)
        in_flight.wait_for_accept()
        # It ends though no layer is ever released.
        dropped = worker.cache.store(prompt(3, 100), np.arange(100), released=0)
        wait_until(dropped.poll)
        assert dropped.wait() == 0
        status = daemon.status()
        assert (status["totals"]["dropped_tokens"], status["totals"]["evicted_chunks"]) == (100, 0)
    assert worker.store(prompt(3, 100)) == 100


@pytest.mark.parametrize("abandoned_by", ["dropping", "expiry", "disconnecting"])
def test_abandoned_leases_let_go_of_their_pins(daemon, new_worker, connect, flood, abandoned_by):
    worker, scheduler = new_worker(daemon, shape=SHAPE), connect(daemon)
    finder = scheduler.finder(worker.cache.key_space)
    worker.store(TOKENS)
    leases = finder.lease_batch([TOKENS] * 40, ttl=0.5 if abandoned_by == "expiry" else 600)
    for lease in leases[::2]:
        assert worker.retrieve(TOKENS, lease=lease) == 128
    if abandoned_by != "expiry":
        assert daemon.status()["leases"] == 20
    if abandoned_by == "dropping":
        leases.clear()
    elif abandoned_by == "disconnecting":
        scheduler.close()
    daemon.wait_until_idle()
    assert flood() == [ROOM] * 3


@pytest.mark.parametrize("chunk_bytes", [(1 << 20) + 32, 1_500_000, 3 << 20])
def test_pool_is_at_least_95_percent_payload(start_daemon, new_worker, chunk_bytes):
    daemon = start_daemon(size="128MiB")
    shape = Shape("block token dim", layers=1, blocks=4, dim=chunk_bytes // 32, dtype=np.uint8)
    cache = new_worker(daemon, shape=shape).cache
    for number in range(150):
        assert cache.store(prompt(number, 32), np.arange(32)).wait() == 32
    pool = daemon.status()["host_pool"]
    assert 0.95 * pool["size_bytes"] <= pool["payload_bytes"] <= pool["size_bytes"] == 128 << 20
