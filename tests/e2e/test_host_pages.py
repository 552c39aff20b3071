"""Pages of the host pool that the engine manages itself."""

import concurrent.futures

import numpy as np
import pytest

import kvdepot
from harness.kv import LAYOUTS, POISON, Shape
from harness.model import Model, Part
from harness.worker import prompt


def slots_of(blocks, size=8):
    return (np.asarray(blocks)[:, None] * size + np.arange(size)).ravel()


def write_back(worker, blocks, pages, **options):
    """Fills the memory at random, and returns what the pages then hold."""
    worker.kv.randomize(worker.rng)
    rows = worker.kv.get(slots_of(blocks, worker.cache.page_size))
    assert worker.cache.writeback(blocks, pages, **options).wait() == len(pages)
    worker.kv.poison()
    return rows


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pages_come_back_exact_into_other_blocks(daemon, device, new_worker, rng, layout):
    shape = LAYOUTS[layout]
    worker = new_worker(daemon, device, shape, host_pages=20)
    count = min(shape.blocks, 11)
    pages = rng.permutation(worker.cache.alloc_host(20))[:count]
    rows = write_back(worker, rng.permutation(shape.blocks)[:count], pages)
    blocks = rng.permutation(shape.blocks)[: count - 1]
    assert worker.cache.loadback(pages[1:], blocks).wait().all()
    worker.kv.assert_only(slots_of(blocks, shape.block_size), rows[shape.block_size :])


def test_allocation_and_what_describes_the_pages(daemon, device, new_worker):
    cache = new_worker(daemon, device, host_pages=10).cache
    assert (cache.page_size, cache.num_layers, cache.host_layout) == (8, 3, "layer_first")
    assert (cache.device in ("cpu", "cuda:0"), cache.io_backend) == (True, "auto")
    first = cache.alloc_host(6)
    assert (cache.alloc_host(5), cache.host_available(), len(cache.alloc_host(0))) == (None, 4, 0)
    with pytest.raises(ValueError, match=r"pages\[2\]"):
        cache.free_host([first[0], first[1], first[0]])
    assert cache.host_available() == 4
    cache.free_host(first)
    assert not set(cache.alloc_host(10)) & set(first)


def test_forward_pass_waits_on_one_counter_for_several_loads(daemon, device, new_worker):
    worker = new_worker(daemon, device, host_pages=12)
    cache, kv, pages = worker.cache, worker.kv, worker.cache.alloc_host(12)
    rows, width = write_back(worker, range(12), pages), kv.width // 3
    blocks, counter = np.arange(40, 28, -1), kvdepot.LayerCounter()
    expected = kv.get(slots_of(blocks))
    assert (expected.view(np.uint8) == POISON).all()
    for layer in range(3):
        assert counter.done == layer
        for part in np.split(np.arange(12), 3):
            cache.loadback(pages[part], blocks[part], layer, counter=counter)
        assert counter.wait(layer)
        expected[:, : (layer + 1) * width] = rows[:, : (layer + 1) * width]
        kv.assert_only(slots_of(blocks), expected)

    daemon.freeze()
    cache.loadback(pages[:2], [0, 1], counter=counter)
    assert counter.done == 0
    with pytest.raises(kvdepot.SlotsHeld):
        counter.wait(1, timeout=0.01)
    daemon.thaw()
    assert counter.wait(2)
    assert counter.done == 3


@pytest.mark.parametrize("draft_layers", [1, 5])
def test_draft_moves_under_the_same_indices(daemon, stack, rng, draft_layers):
    parts = [Part(Shape()), Part(LAYOUTS["mla"].but(layers=draft_layers, dtype=np.uint8))]
    model = Model(daemon.socket, "cpu", parts, host_pages=5)
    stack.callback(model.close)
    cache, pages = model.cache, model.cache.alloc_host(3)
    assert cache.num_layers == max(3, draft_layers)
    for kv in model.kvs:
        kv.randomize(rng)
    rows = [kv.get(slots_of([4, 5, 9])) for kv in model.kvs]
    assert cache.writeback([4, 5, 9], pages).wait() == 3
    for kv in model.kvs:
        kv.poison()
    for layer in reversed(range(cache.num_layers)):
        assert cache.loadback(pages, [7, 1, 2], layer).wait().all()
    for kv, wanted in zip(model.kvs, rows, strict=True):
        kv.assert_only(slots_of([7, 1, 2]), wanted)


def test_page_that_does_not_hold_what_its_handle_stands_for_fails_to_load(start_daemon, new_worker):
    daemon = start_daemon()
    worker = new_worker(daemon, host_pages=4)
    cache, pages = worker.cache, worker.cache.alloc_host(4)

    def assert_fails(pages):
        counter = kvdepot.LayerCounter()
        worker.kv.poison()
        assert not cache.loadback(pages, range(len(pages)), 0, counter=counter).wait().any()
        assert (counter.wait(0), counter.done) == (False, 0)
        worker.kv.assert_only()

    write_back(worker, [0, 1, 2], pages[:3])
    assert_fails(pages)

    cache.free_host(pages[:1])
    with pytest.raises(ValueError, match="freed"):
        cache.loadback(pages[:1], [0])
    assert_fails(cache.alloc_host(1))

    uncommitted = cache.writeback([5], pages[1:2])
    assert uncommitted.wait_for_layers(3)
    assert_fails(pages[1:2])
    assert cache.writeback([6], pages[1:2]).wait() == 0
    uncommitted.cancel()
    daemon.wait_until_idle()
    assert_fails(pages[1:2])

    assert cache.loadback(pages[2:3], [0]).wait().all()
    daemon.restart(worker)
    assert_fails(pages[2:3])
    rows = write_back(worker, [3], pages[2:3])
    assert cache.loadback(pages[2:3], [9]).wait().all()
    worker.kv.assert_only(slots_of([9]), rows)


def test_writeback_that_never_reached_the_daemon_leaves_no_older_bytes_to_load(
    start_daemon, new_worker
):
    daemon = start_daemon()
    worker = new_worker(daemon, host_pages=1)
    pages = worker.cache.alloc_host(1)
    write_back(worker, [0], pages)
    daemon.freeze()
    worker.cache.writeback([1], pages).cancel()
    daemon.thaw()
    assert not worker.cache.loadback(pages, [2]).wait().any()


def test_page_can_be_written_straight_after_a_cancelled_writeback(daemon, new_worker):
    cache = new_worker(daemon, host_pages=1).cache
    pages = cache.alloc_host(1)
    for _ in range(100):
        cancelled = cache.writeback([0], pages)
        assert cancelled.wait_for_accept()
        cancelled.cancel()
        assert cache.writeback([1], pages).wait() == 1


def test_counter_waits_for_a_layer_whose_load_has_not_begun(daemon, new_worker):
    worker, counter = new_worker(daemon, host_pages=1), kvdepot.LayerCounter()
    pages = worker.cache.alloc_host(1)
    write_back(worker, [0], pages)
    assert worker.cache.loadback(pages, [1], 2, counter=counter).wait().all()
    assert counter.done == 0
    with pytest.raises(kvdepot.SlotsHeld, match="no load of layer 0"):
        counter.wait(0, timeout=0.01)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        waiting = threads.submit(counter.wait, 0)
        worker.cache.loadback(pages, [1], 0, counter=counter)
        assert (waiting.result(), counter.done) == (True, 1)


def test_pages_are_taken_from_the_cache_at_attach_and_return_at_its_end(start_daemon, new_worker):
    daemon = start_daemon(size="1MiB")
    plain = new_worker(daemon)
    plain.store(prompt(1, 384))
    with pytest.raises(kvdepot.ResourceExhausted, match="171 host_pages take"):
        new_worker(daemon, host_pages=171)
    assert plain.cache.lookup(prompt(1, 384)) == 384

    owner = new_worker(daemon, host_pages=160)
    assert sum(w["host_page_bytes"] for w in daemon.status()["attachments"]) == 160 * 6144
    pages = owner.cache.alloc_host(160)[::4]
    rows = write_back(owner, range(40), pages)
    assert plain.store(prompt(2, 384)) == 64
    plain.client.clear()
    assert owner.cache.loadback(pages, range(40)).wait().all()
    owner.kv.assert_only(slots_of(range(40)), rows)
    owner.cache.detach()
    assert plain.store(prompt(2, 384)) == 384


@pytest.mark.parametrize(
    ("backend", "layout", "ways"),
    [
        ("auto", "kv_first", {"kernel 2"}),
        ("dma", "kv_first", {"dma"}),
        ("auto", "pieces_large_enough_for_dma", {"dma"}),
        ("kernel", "pieces_large_enough_for_dma", {"kernel 2"}),
    ],
)
def test_io_backend_and_block_quota_reach_the_driver(
    start_daemon, simulated, new_worker, tmp_path, backend, layout, ways
):
    log = tmp_path / "copies"
    daemon = start_daemon(env={"KVDEPOT_SIM_COPY_LOG": str(log)})
    worker = new_worker(daemon, simulated, LAYOUTS[layout], host_pages=32, io_backend=backend)
    pages = worker.cache.alloc_host(32)[::2]
    rows = write_back(worker, range(16), pages, block_quota=2)
    assert set(log.read_text().splitlines()) == ways
    assert worker.cache.loadback(pages, range(16)).wait().all()
    worker.kv.assert_only(slots_of(range(16)), rows)
    assert worker.cache.io_backend == backend


def test_bad_argument_is_named(daemon, new_worker):
    worker, other = (new_worker(daemon, host_pages=4) for _ in range(2))
    cache, pages, foreign = worker.cache, worker.cache.alloc_host(2), other.cache.alloc_host(2)
    two_sizes = [Part(Shape()), Part(Shape(block_size=4))]
    for call, message in [
        (lambda: cache.writeback([0], pages), "src has 1 blocks, but dst has 2"),
        (lambda: cache.writeback([0, 48], pages), r"src\[1\] is 48"),
        (lambda: cache.writeback([0, -1], pages), r"src\[1\] is -1"),
        (lambda: cache.writeback([0, 1], pages[[0, 0]]), "second time"),
        (lambda: cache.writeback([0, 1], [0, 1]), r"dst\[0\] is 0"),
        (lambda: cache.writeback([0, 1], pages.astype(float)), "dst must be"),
        (lambda: cache.writeback([0, 1], pages, 0), "block_quota"),
        (lambda: cache.loadback(foreign, [0, 1]), "another attachment"),
        (lambda: cache.loadback(pages, [0, 1], 3), "layer is 3"),
        (lambda: cache.loadback(pages, [0, 1], counter=1), "counter"),
        (lambda: cache.alloc_host(-1), "n is -1"),
        (lambda: new_worker(daemon).cache.writeback([], []), "no host_pages"),
        (lambda: new_worker(daemon, io_backend="fast"), "io_backend"),
        (lambda: new_worker(daemon, host_pages=1 << 30), "host_pages is"),
        (lambda: Model(daemon.socket, "cpu", two_sizes, host_pages=1), "one block size"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
