"""The layerwise calls, unfull chunks, polling, cancelling and detaching."""

import os
import signal
import threading

import numpy as np
import pytest

import kvdepot
from harness.daemon import wait_until
from harness.kv import Shape
from harness.worker import prompt

LAYERS = Shape().layers
TOKENS = prompt(1, 100)


def test_storer_takes_one_tick_more_than_there_are_layers(daemon, device, new_worker):
    worker = new_worker(daemon, device)
    storer = worker.cache.store_layer(TOKENS, worker.compute(TOKENS))
    assert [next(storer) for _ in range(LAYERS)] == [None] * LAYERS
    assert storer.transfer.wait_for_layers(LAYERS)
    assert worker.cache.lookup(TOKENS) == 0
    assert list(storer) == [100]
    assert worker.retrieve(TOKENS) == 100


def test_retriever_has_each_layer_in_place_at_its_tick(daemon, device, new_worker):
    worker = new_worker(daemon, device)
    kv, slots = worker.kv, np.arange(100)
    worker.store(TOKENS)
    kv.poison()
    retriever = worker.cache.retrieve_layer(TOKENS, slots, released=0)
    for layer in range(1, LAYERS + 1):
        retriever.transfer.release(layer)
        assert next(retriever) is None
        expected = kv.rows_of(TOKENS)
        expected[:, kv.width // LAYERS * layer :] = 0xEEEE
        kv.assert_only(slots, expected)
    ended, mask = retriever
    assert ended is None
    assert mask.dtype == bool
    assert mask.tolist() == [True] * 100


def test_ticks_are_the_same_when_there_is_nothing_to_copy(daemon, new_worker):
    worker = new_worker(daemon)
    *ticks, mask = worker.cache.retrieve_layer(TOKENS, np.arange(100))
    assert (len(ticks), mask.tolist()) == (LAYERS + 1, [False] * 100)
    worker.store(TOKENS)
    assert list(worker.cache.store_layer(TOKENS, np.arange(100))) == [None] * LAYERS + [100]
    assert worker.cache.store([], []).wait() == worker.cache.lookup([]) == 0
    assert worker.cache.retrieve([], []).wait().shape == (0,)


@pytest.mark.parametrize(("save_unfull_chunk", "kept"), [(True, 2000), (False, 1792)])
def test_unfull_chunk_is_kept_on_request(daemon, new_worker, save_unfull_chunk, kept):
    worker = new_worker(
        daemon, shape=Shape(blocks=400), chunk_size=256, save_unfull_chunk=save_unfull_chunk
    )
    longer = prompt(1, 3000)
    assert worker.store(longer[:2000]) == kept
    assert worker.cache.lookup_batch([longer[:2000], longer, longer[:1900]]) == [kept, kept, 1792]
    assert worker.retrieve(longer) == kept


def test_committed_chunks_are_not_copied_again(daemon, new_worker):
    worker = new_worker(daemon)
    worker.store(TOKENS[:64])
    store = worker.cache.store(TOKENS, worker.compute(TOKENS))
    assert store.wait_for_accept() == range(64, 100)


def test_polling_alone_finishes_a_store_and_a_retrieve(daemon, device, new_worker):
    worker = new_worker(daemon, device)
    wait_until(worker.cache.store(TOKENS, worker.compute(TOKENS)).poll)
    assert worker.cache.lookup(TOKENS) == 100
    retrieve, slots = worker.start_retrieve(TOKENS, released=1)
    assert not retrieve.poll()
    retrieve.release(LAYERS)
    wait_until(retrieve.poll)
    assert worker.check_retrieve(retrieve, TOKENS, slots) == 100


def test_dropping_an_iterator_half_way_cancels_it(daemon, device, new_worker):
    worker = new_worker(daemon, device)
    worker.store(TOKENS)
    storer = worker.cache.store_layer(prompt(2, 100), np.arange(100))
    retriever = worker.cache.retrieve_layer(TOKENS, np.arange(100, 200), released=1)
    next(storer), next(retriever)
    del storer, retriever
    worker.kv.poison()
    daemon.wait_until_idle()
    worker.kv.assert_only()
    assert worker.cache.lookup(prompt(2, 100)) == 0


def test_cancel_from_another_thread_ends_a_wait(daemon, device, new_worker):
    worker = new_worker(daemon, device)
    worker.store(TOKENS)
    retrieve, _ = worker.start_retrieve(TOKENS, released=1)
    retrieve.wait_for_layers(1)
    canceller = threading.Thread(target=retrieve.cancel)
    canceller.start()
    assert not retrieve.wait().any()
    assert not retrieve.wait_for_layers(2)
    canceller.join()


def test_signal_interrupts_a_wait_and_the_transfer_carries_on(daemon, new_worker):
    worker = new_worker(daemon)
    worker.store(TOKENS)
    retrieve, slots = worker.start_retrieve(TOKENS, released=0)

    def wait_for_the_signal():
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        retrieve.wait()

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        wait_for_the_signal()
    signal.signal(signal.SIGUSR1, previous)
    retrieve.release(LAYERS)
    assert worker.check_retrieve(retrieve, TOKENS, slots) == 100


def test_detach_ends_transfers_and_unmaps_before_it_returns(start_daemon, device, new_worker):
    daemon = start_daemon()
    worker = new_worker(daemon, device)
    worker.store(TOKENS)
    retrieve, _ = worker.start_retrieve(TOKENS, released=1)
    assert retrieve.wait_for_layers(1)
    worker.cache.detach()
    assert retrieve.poll()
    assert not retrieve.wait().any()
    assert daemon.holdings()["mappings"] == 0
    with pytest.raises(kvdepot.Error, match="detached"):
        worker.cache.store(TOKENS, np.arange(100))

    worker.cache = worker.kv.attach(worker.client)
    assert worker.retrieve(TOKENS) == 100


def test_transfers_past_the_limit_miss_and_their_places_are_used_again(daemon, new_worker):
    worker = new_worker(daemon)
    worker.store(TOKENS)
    slots = np.arange(100)
    held = [worker.cache.retrieve(TOKENS, slots, released=0) for _ in range(1024)]
    assert not worker.cache.retrieve(TOKENS, slots).wait().any()
    for retrieve in held:
        retrieve.release(LAYERS)
    assert all(retrieve.wait().all() for retrieve in held)
    assert worker.retrieve(TOKENS) == 100


def test_threads_share_one_cache(daemon, new_worker):
    worker = new_worker(daemon)
    memory = [tensor for (tensor,) in worker.kv.tensors]
    exact = []

    def work(number):
        blocks = np.arange(8) + 8 * number
        for turn in range(100):
            tokens = prompt(number * 100 + turn, 32)
            for layer in memory:
                layer[:, blocks[:4]] = number * 100 + turn
            assert worker.cache.store(tokens, block_ids=blocks[:4]).wait() == 32
            assert worker.cache.retrieve(tokens, block_ids=blocks[4:]).wait().all()
            exact.append(all((a[:, blocks[4:]] == number * 100 + turn).all() for a in memory))

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert exact == [True] * 400
