"""Workers carry on while the daemon is absent, killed or stopped."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kvdepot
from harness.daemon import Daemon, wait_until
from harness.kv import Shape
from harness.worker import prompt

TOKENS = prompt(1, 100)
SLOTS = np.arange(100)
LAYERS = Shape().layers


def test_with_no_daemon_calls_miss_until_one_appears(stack, device, new_worker):
    daemon = stack.enter_context(Daemon())
    worker = new_worker(daemon, device)
    assert worker.cache.lookup(TOKENS) == worker.cache.lease(TOKENS).tokens == 0
    assert worker.store(TOKENS) == worker.retrieve(TOKENS) == 0
    assert list(worker.cache.store_layer(TOKENS, SLOTS)) == [None] * LAYERS + [0]
    with pytest.raises(kvdepot.Error, match=daemon.socket):
        worker.client.status()

    daemon.start()
    wait_until(lambda: daemon.status()["attachments"])
    assert worker.store(TOKENS) == worker.retrieve(TOKENS) == 100


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_transfers_end_when_the_daemon_does(start_daemon, device, new_worker, stop):
    daemon = start_daemon()
    worker = new_worker(daemon, device)
    worker.store(TOKENS)
    store = worker.cache.store(prompt(2, 100), SLOTS, released=1)
    retriever = worker.cache.retrieve_layer(TOKENS, SLOTS + 100, released=1)
    next(retriever)
    getattr(daemon.process, stop)()
    assert store.wait() == 0
    assert not list(retriever)[-1].any()
    assert daemon.process.wait() == (0 if stop == "terminate" else -9)


def test_workers_under_load_ride_out_restarts(start_daemon, device, new_worker):
    daemon = start_daemon(size="4MiB")
    workers = [new_worker(daemon, type(device)()) for _ in range(3)]
    hits = [0] * len(workers)
    running = True

    def load(index):
        worker = workers[index]
        for number in itertools.takewhile(lambda _: running, itertools.count()):
            tokens = prompt(number % 50, 200)
            worker.store(tokens)
            retrieve, slots = worker.start_retrieve(tokens)
            # A retrieve that fails may have written part of its slots.
            if retrieve.wait().any():
                hits[index] += worker.check_retrieve(retrieve, tokens, slots) > 0

    def hit_again():
        before = list(hits)
        wait_until(
            lambda: (
                any(future.done() for future in futures)
                or all(now > then + 3 for now, then in zip(hits, before, strict=True))
            ),
            timeout=60,
        )

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(load, index) for index in range(len(workers))]
        try:
            for _ in range(5):
                hit_again()
                killed = daemon.process
                killed.kill()
                daemon.spawn()
                killed.wait()
            hit_again()
        finally:
            running = False
        for future in futures:
            future.result()
    assert len(daemon.status()["attachments"]) == len(workers)


@pytest.fixture
def stoppable(start_daemon, device, new_worker, connect):
    daemon = start_daemon()
    worker = new_worker(daemon, device, client=connect(daemon, call_timeout=0.5))
    wait_until(lambda: worker.store(TOKENS) == 100)
    return daemon, worker


def catch_up(daemon, worker):
    """Thaws the daemon, and returns once it has read all that was sent to it."""
    daemon.thaw()
    wait_until(lambda: worker.cache.lookup(TOKENS) == 100)
    assert worker.cache.store(TOKENS, SLOTS).wait() == 100
    assert not worker.cache.retrieve([7], [0]).wait().any()
    daemon.wait_until_idle()


def test_slots_are_held_until_a_stopped_daemon_answers(stoppable):
    daemon, worker = stoppable
    retrieve, _ = worker.start_retrieve(TOKENS, released=1)
    assert retrieve.wait_for_layers(1)
    daemon.freeze()
    retrieve.release(LAYERS)
    for call in retrieve.wait, retrieve.cancel:
        with pytest.raises(kvdepot.SlotsHeld):
            call(timeout=0.05)
    assert not retrieve.poll()

    daemon.thaw()
    assert not retrieve.wait().any()
    worker.kv.poison()
    catch_up(daemon, worker)
    worker.kv.assert_only()


def test_held_slots_are_free_once_the_stopped_daemon_has_exited(stoppable):
    daemon, worker = stoppable
    retrieve, _ = worker.start_retrieve(TOKENS, released=1)
    assert retrieve.wait_for_layers(1)
    daemon.freeze()
    with pytest.raises(kvdepot.SlotsHeld):
        retrieve.wait(timeout=0.05)
    daemon.kill()
    assert not retrieve.wait().any()


@pytest.mark.parametrize("ending", ["cancel", "wait"])
def test_retrieve_that_a_stopped_daemon_never_saw_ends_without_it(stoppable, ending):
    daemon, worker = stoppable
    daemon.freeze()
    retrieve, _ = worker.start_retrieve(TOKENS)
    getattr(retrieve, ending)()
    assert not retrieve.wait().any()
    catch_up(daemon, worker)
    worker.kv.assert_only()


@pytest.mark.parametrize("landed", [None, 1])
def test_store_that_outlives_its_deadline_is_never_committed(stoppable, landed):
    daemon, worker = stoppable
    tokens = prompt(2, 100)
    slots = worker.compute(tokens)
    if not landed:
        daemon.freeze()
    store = worker.cache.store(tokens, slots, released=landed)
    if landed:
        assert store.wait_for_layers(landed)
        daemon.freeze()
        store.release(LAYERS)
    assert store.wait(timeout=0.05) == 0
    worker.kv.poison()
    catch_up(daemon, worker)
    assert store.wait() == worker.cache.lookup(tokens) == 0


def test_stopped_daemon_makes_every_call_a_miss(stoppable):
    daemon, worker = stoppable
    daemon.freeze()
    assert worker.cache.lease(TOKENS, ttl=600).tokens == 0
    for _ in range(100):
        assert worker.cache.lookup(TOKENS) == 0
        assert worker.cache.retrieve(TOKENS, SLOTS).poll()
    catch_up(daemon, worker)
    assert worker.retrieve(TOKENS) == 100


def test_request_too_large_for_a_stopped_daemons_socket_times_out(stoppable):
    daemon, worker = stoppable
    daemon.freeze()
    huge = np.zeros(2_000_000, np.int32)
    assert worker.cache.store(huge, huge).wait() == worker.cache.lookup(huge) == 0
    daemon.thaw()
    wait_until(lambda: worker.retrieve(TOKENS) == 100)


def test_detach_says_so_while_a_stopped_daemon_has_the_memory(start_daemon, new_worker, connect):
    daemon = start_daemon()
    worker = new_worker(daemon, client=connect(daemon, transfer_timeout=1))
    daemon.freeze()
    with pytest.raises(kvdepot.SlotsHeld):
        worker.cache.detach()
    daemon.thaw()
    wait_until(lambda: not daemon.status()["attachments"])
    worker.cache.detach()


def test_transfers_caught_by_a_stopped_daemon_end_without_their_own_deadlines(
    start_daemon, new_worker, connect
):
    daemon = start_daemon()
    worker = new_worker(daemon, client=connect(daemon, call_timeout=0.5, transfer_timeout=1000))
    stores = [worker.cache.store(prompt(n, 100), SLOTS, released=1) for n in range(3)]
    assert all(store.wait_for_layers(1) for store in stores)
    daemon.freeze()
    unseen = worker.cache.retrieve(TOKENS, SLOTS)
    assert stores[0].wait() == stores[1].wait() == 0
    wait_until(stores[2].poll)
    wait_until(unseen.poll)


def test_lease_of_a_retrieve_that_was_never_sent_can_still_be_released(stoppable):
    daemon, worker = stoppable
    lease = worker.cache.lease(TOKENS, ttl=600)
    daemon.freeze()
    assert worker.cache.lookup(TOKENS) == worker.retrieve(TOKENS, lease=lease) == 0
    daemon.thaw()
    wait_until(lambda: worker.cache.lookup(TOKENS) == 100)
    lease.release()
    assert daemon.status()["leases"] == 0


def test_drop_waits_for_the_end_though_an_earlier_wait_timed_out(stoppable):
    daemon, worker = stoppable
    retrieves = [worker.start_retrieve(TOKENS, released=0)[0]]
    with pytest.raises(kvdepot.SlotsHeld):
        retrieves[0].wait_for_layers(1, timeout=0.01)
    retrieves[0].release(1)
    assert retrieves[0].wait_for_layers(1)
    daemon.freeze()
    with ThreadPoolExecutor() as pool:
        drop = pool.submit(retrieves.clear)
        assert worker.cache.lookup(TOKENS) == 0  # by which time the drop is under way
        still_waiting = not drop.done()
        daemon.thaw()
    assert still_waiting


def test_attach_that_a_new_daemon_refuses_is_tried_again(start_daemon, simulated, new_worker):
    daemon = start_daemon()
    worker = new_worker(daemon, simulated)
    daemon.kill()
    busy = daemon.folder / "busy"
    busy.touch()
    daemon.env = {"KVDEPOT_SIM_FULL_WHILE": str(busy)}
    daemon.start()
    wait_until(lambda: "refused an attach" in daemon.log())
    assert worker.store(TOKENS) == 0
    busy.unlink()
    wait_until(lambda: worker.store(TOKENS) == 100)
