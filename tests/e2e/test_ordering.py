"""Copies keep out of the way of the engine's own work on the same slots."""

import numpy as np
import pytest

from harness.kv import Shape
from harness.worker import prompt

TOKENS = prompt(1, 100)
LAYERS = Shape().layers


@pytest.fixture
def let_daemon_run(daemon, new_worker):
    """Gives a function that returns once the daemon has had the turns to copy all that it may."""

    def prepare(device):
        bystander = new_worker(daemon, device, model="bystander")

        def run():
            for number in range(5):
                tokens = prompt(number, 100)
                assert bystander.cache.store(tokens, np.arange(100)).wait() == 100
                assert bystander.cache.retrieve(tokens, np.arange(100)).wait().all()

        return run

    return prepare


def test_layer_is_not_read_before_it_is_released(daemon, device, new_worker, let_daemon_run):
    worker, run = new_worker(daemon, device), let_daemon_run(device)
    kv, slots = worker.kv, np.arange(100)
    kv.poison()
    storer = worker.cache.store_layer(TOKENS, slots)
    for layer in range(1, LAYERS + 1):
        run()
        rows = kv.rows_of(TOKENS)
        rows[:, kv.width // LAYERS * layer :] = 0
        kv.write(slots, rows)
        next(storer)
    assert next(storer) == 100
    assert worker.retrieve(TOKENS) == 100


@pytest.mark.parametrize("layerwise", [False, True])
def test_store_waits_for_compute_that_is_still_writing(
    daemon, cuda_device, new_worker, let_daemon_run, layerwise
):
    worker = new_worker(daemon, cuda_device)
    run = let_daemon_run(type(cuda_device)())
    kv, slots = worker.kv, np.arange(100)
    kv.poison()
    with cuda_device.busy():
        kv.put(slots, kv.rows_of(TOKENS))
        kv.push(wait=False)
        if layerwise:
            storer = worker.cache.store_layer(TOKENS, slots)
            assert [next(storer) for _ in range(LAYERS)] == [None] * LAYERS
            store = storer.transfer
        else:
            store = worker.cache.store(TOKENS, slots)
        store.wait_for_accept()
        run()
        assert not store.poll()
    assert store.wait() == 100
    assert worker.retrieve(TOKENS) == 100


def test_retrieved_bytes_win_over_earlier_work_on_the_destination(
    daemon, cuda_device, new_worker, let_daemon_run
):
    worker = new_worker(daemon, cuda_device)
    run = let_daemon_run(type(cuda_device)())
    worker.store(TOKENS)
    slots = np.arange(100)
    with cuda_device.busy():
        worker.kv.poison(wait=False)
        retrieve = worker.cache.retrieve(TOKENS, slots)
        retrieve.wait_for_accept()
        run()
    assert worker.check_retrieve(retrieve, TOKENS, slots) == 100


def test_busy_stream_holds_up_its_own_transfers_only(daemon, cuda_device, new_worker):
    gpu = type(cuda_device)()
    worker, free_stream = new_worker(daemon, gpu), gpu.new_stream()
    slots = worker.compute(TOKENS)
    with gpu.busy():
        stuck = worker.cache.store(TOKENS, slots, released=1)
        gpu.stream = free_stream
        stuck.release(LAYERS)
        assert worker.cache.store(TOKENS, slots, salt="other").wait() == 100
        assert not stuck.poll()
    assert stuck.wait() == 100


@pytest.mark.parametrize("ending", ["wait", "cancel", "drop", "timeout"])
def test_slots_can_be_overwritten_the_instant_a_store_ends(daemon, device, new_worker, ending):
    worker = new_worker(daemon, device, Shape(layers=8, blocks=16, heads=8, dim=128))
    hits = 0
    for number in range(16):
        tokens = prompt(number, 128)
        store = worker.cache.store(tokens, worker.compute(tokens))
        store.wait_for_layers(number % 9)
        if ending == "wait":
            store.wait()
        elif ending == "cancel":
            store.cancel()
        elif ending == "timeout":
            store.wait(timeout=0)
        else:
            store = None
        worker.kv.poison()
        if store is not None:
            store.wait()
        hits += worker.retrieve(tokens)
    assert ending == "timeout" or hits == (16 * 128 if ending == "wait" else 0)
    daemon.wait_until_idle()
