"""Chunks go to disk behind the stores, and come back layer by layer."""

import numpy as np
import pytest

import kvdepot
from harness.daemon import cli, wait_until
from harness.disk import DATA
from harness.kv import LAYOUTS, Shape
from harness.worker import prompt

TOKENS = prompt(1, 100)
# Chunks of 32 tokens have 256 KiB, in slices of 32 KiB.
WIDE = Shape(layers=8, heads=2, dim=128)
CHUNK_BYTES = 256 * 1024


def where(hit):
    assert hit.tokens == hit.host_tokens + hit.disk_tokens
    return hit.host_tokens, hit.disk_tokens


def disk_status(worker):
    return worker.client.status()["disks"][0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_comes_back_whole_or_through_staging(
    start_daemon, disk, device, new_worker, rng, layout
):
    shape = LAYOUTS[layout]
    daemon = start_daemon(*disk.arguments, "--disk-only", size="8MiB")
    worker = new_worker(daemon, device, shape)
    tokens = prompt(1, 104)
    worker.save(tokens)
    assert where(worker.cache.locate(tokens)) == (0, 104)
    assert worker.retrieve(tokens) == 104

    # With the pool full of stores in flight, only the staging pages are left.
    blocker = new_worker(daemon, shape=Shape(layers=1, blocks=256, block_size=32, dim=128))
    store = blocker.cache.store(prompt(2, 8192), range(8192), released=0)
    assert len(store.wait_for_accept()) == 7 * 1024
    for skip in 0, 40:
        slots = (worker.kv.paged if shape.opaque else worker.kv.scattered)(rng, 104)
        worker.kv.poison()
        transfer = worker.cache.retrieve(tokens, slots, np.arange(104) >= skip)
        assert worker.check_retrieve(transfer, tokens, slots) == 104 - skip
    assert disk_status(worker)["direct_io"]


def test_lookups_say_which_tier_holds_how_much(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments)
    worker = new_worker(daemon)
    worker.save(TOKENS)
    assert where(worker.cache.locate(TOKENS)) == (100, 0)
    daemon.restart(worker)
    assert where(worker.cache.locate(TOKENS)) == (0, 100)
    assert worker.retrieve(TOKENS[:64]) == 64
    assert list(map(where, worker.cache.locate_batch([TOKENS, prompt(2, 9)]))) == [(64, 36), (0, 0)]
    assert disk_status(worker)["read_bytes"] == 64 * worker.kv.token_bytes

    assert worker.retrieve(TOKENS) == 100
    assert disk_status(worker)["read_bytes"] == 100 * worker.kv.token_bytes
    assert "4 chunks" in cli("status", "--socket", daemon.socket).stdout


@pytest.mark.parametrize("mode", [[], ["--disk-only"]])
@pytest.mark.parametrize("call", ["lease", "prefetch"])
def test_lease_or_prefetch_starts_the_reads(start_daemon, disk, new_worker, call, mode):
    daemon = start_daemon(*disk.arguments, *mode)
    worker = new_worker(daemon)
    worker.save(TOKENS)
    daemon.restart(worker)
    hit = getattr(worker.cache, call)(TOKENS)
    assert where(hit) == (0, 100)
    wait_until(lambda: where(worker.cache.locate(TOKENS)) == (100, 0))
    assert worker.retrieve(TOKENS, lease=hit if call == "lease" else None) == 100
    assert disk_status(worker)["read_bytes"] == 100 * worker.kv.token_bytes
    daemon.wait_until_idle()
    assert where(worker.cache.locate(TOKENS)) == ((0, 100) if mode else (100, 0))


@pytest.mark.parametrize("pool", ["64MiB", "1MiB"])
def test_first_layers_arrive_while_a_later_one_is_still_on_disk(
    start_daemon, disk, device, new_worker, pool
):
    daemon = start_daemon(*disk.arguments, "--disk-only", size=pool, faulty=True)
    worker = new_worker(daemon, device, WIDE)
    tokens = prompt(1, 320)
    worker.save(tokens, step=32)
    rows = worker.kv.rows_of(tokens)
    disk.misbehave(("read", DATA, "hang", disk.put_of(rows[288:]).offset(layer=4)))

    transfer, slots = worker.start_retrieve(tokens)
    assert transfer.wait_for_layers(4)
    worker.kv.pull()
    half = worker.kv.width // 2
    assert np.array_equal(worker.kv.get(slots)[:, :half], rows[:, :half])
    with pytest.raises(kvdepot.SlotsHeld):
        transfer.wait_for_layers(5, timeout=0.01)
    disk.misbehave()
    assert worker.check_retrieve(transfer, tokens, slots) == 320


def test_readers_of_one_chunk_share_one_read_though_the_first_leaves(
    start_daemon, disk, new_worker
):
    daemon = start_daemon(*disk.arguments, "--disk-only", faulty=True)
    workers = [new_worker(daemon, shape=WIDE) for _ in range(3)]
    tokens = prompt(1, 384)
    workers[0].save(tokens)
    disk.misbehave(("read", DATA, "hang"))
    first, *others = [worker.start_retrieve(tokens) for worker in workers]
    assert all(transfer.wait_for_accept() for transfer, _ in (first, *others))
    first[0].cancel()
    disk.misbehave()
    for worker, (transfer, slots) in zip(workers[1:], others, strict=True):
        assert worker.check_retrieve(transfer, tokens, slots) == 384
    workers[0].kv.assert_only()
    assert disk_status(workers[0])["read_bytes"] == 12 * CHUNK_BYTES


@pytest.mark.parametrize("mode", [[], ["--disk-only"]])
def test_prefix_may_be_many_times_the_pool_and_on_several_disks(
    start_daemon, new_disk, device, new_worker, mode
):
    disks = new_disk(), new_disk()
    daemon = start_daemon(*disks[0].arguments, *disks[1].arguments, *mode, size="1MiB")
    workers = [new_worker(daemon, device, WIDE.but(blocks=160)) for _ in range(3)]
    tokens = prompt(1, 1270)
    workers[0].save(tokens, step=64)
    assert [disk["chunks"] for disk in daemon.status()["disks"]] == [20, 20]

    # One that is not released keeps no staging pages from the others.
    held_up = workers[0].start_retrieve(tokens, released=1)
    assert held_up[0].wait_for_layers(1)
    started = [worker.start_retrieve(tokens) for worker in workers[1:]]
    for worker, (transfer, slots) in zip(workers[1:], started, strict=True):
        assert worker.check_retrieve(transfer, tokens, slots) == 1270
    for layers in range(2, 9):
        held_up[0].release(layers)
        assert held_up[0].wait_for_layers(layers)
    assert workers[0].check_retrieve(held_up[0], tokens, held_up[1]) == 1270


def test_cancelled_retrieves_give_back_all_that_they_staged(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, "--disk-only", size="1MiB")
    worker = new_worker(daemon, shape=WIDE)
    tokens = prompt(1, 384)
    worker.save(tokens, step=64)
    for layers in list(range(8)) * 5:
        transfer, _ = worker.start_retrieve(tokens)
        transfer.wait_for_layers(layers)
        transfer.cancel()
    assert worker.retrieve(tokens) == 384
    wait_until(lambda: daemon.status()["host_pool"]["used_bytes"] == 0)


def test_lease_on_disk_is_honoured_under_pressure_on_both_tiers(start_daemon, new_disk, new_worker):
    daemon = start_daemon(*new_disk("4MiB").arguments, size="1MiB")
    worker = new_worker(daemon, shape=WIDE)
    tokens = prompt(1, 256)
    worker.save(tokens, step=32)
    daemon.restart(worker)
    lease = worker.cache.lease(tokens)
    for number in range(2, 40):
        worker.save(prompt(number, 32))
    assert worker.retrieve(tokens, lease=lease) == lease.tokens == 256


@pytest.mark.parametrize("layout", ["kv_first", "head_before_token", "opaque"])
def test_store_that_skips_into_a_chunk_takes_its_start_from_disk(
    start_daemon, disk, new_worker, layout
):
    daemon = start_daemon(*disk.arguments, "--disk-only")
    worker = new_worker(daemon, shape=LAYOUTS[layout])
    tokens = prompt(1, 104)
    worker.save(tokens[:48])
    assert worker.store_after(48, tokens).wait() == 104
    worker.client.flush()
    assert daemon.status()["chunks"] == 0
    assert worker.retrieve(tokens) == 104


def test_store_does_without_a_chunk_whose_start_cannot_be_read(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, "--disk-only", faulty=True)
    worker = new_worker(daemon)
    worker.save(TOKENS[:48])
    disk.misbehave(("read", DATA, "flip"))
    assert worker.store_after(48, TOKENS).wait() == 32
    disk.misbehave()
    assert daemon.status()["totals"]["dropped_tokens"] == 16
    assert worker.store(TOKENS) == worker.retrieve(TOKENS) == 100


def test_stores_never_wait_for_the_disk_and_the_queue_is_bounded(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, size="4MiB", faulty=True)
    worker = new_worker(daemon, shape=WIDE)
    disk.misbehave(("write", DATA, "hang"))
    for number in range(100):
        assert worker.store(prompt(number, 64)) == 64
    assert daemon.status()["unwritten_chunks"] * CHUNK_BYTES <= 8 << 20
    with pytest.raises(kvdepot.Error, match="unwritten"):
        worker.client.flush(0.01)

    disk.misbehave()
    worker.client.flush()
    status = daemon.status()
    assert status["disks"][0]["chunks"] + status["totals"]["dropped_writes"] == 200
    daemon.restart(worker)
    assert worker.retrieve(prompt(99, 64)) == 64


def test_disk_only_cuts_a_store_short_rather_than_lose_one_that_it_took(
    start_daemon, disk, new_worker
):
    daemon = start_daemon(*disk.arguments, "--disk-only", size="4MiB", faulty=True)
    worker = new_worker(daemon, shape=WIDE)
    worker.save(prompt(9, 128))
    disk.misbehave(("write", DATA, "hang"))
    held = [worker.store(prompt(0, 128))]
    worker.cache.prefetch(prompt(9, 128))  # these are newer, but the ones to go
    wait_until(lambda: daemon.status()["pinned_chunks"] == 4)
    held += [worker.store(prompt(number, 128)) for number in range(1, 5)]
    assert held == [128, 128, 128, 64, 0]
    disk.misbehave()
    worker.client.flush()
    assert [worker.retrieve(prompt(number, 128)) for number in range(5)] == held


@pytest.mark.parametrize("crash", [False, True])
def test_disk_evicts_what_was_used_longest_ago_tails_first(
    start_daemon, new_disk, new_worker, crash
):
    daemon = start_daemon(*new_disk("4MiB").arguments)
    worker = new_worker(daemon, shape=WIDE)
    hot, cold = prompt(1, 128), prompt(2, 256)
    worker.save(hot)
    worker.save(cold, step=64)
    assert where(worker.cache.locate(hot)) == (128, 0)  # a hit in the pool counts on disk too
    if crash:
        worker.client.flush()
        daemon.kill()
        daemon.restart(worker)
    worker.save(prompt(3, 160))
    daemon.restart(worker)
    assert [worker.retrieve(p) for p in (hot, cold, prompt(3, 160))] == [128, 160, 160]


def test_prefix_larger_than_the_disk_keeps_its_head(start_daemon, new_disk, new_worker):
    daemon = start_daemon(*new_disk("2MiB").arguments)
    worker = new_worker(daemon, shape=WIDE)
    worker.save(prompt(1, 384), step=32)
    daemon.restart(worker)
    assert worker.retrieve(prompt(1, 384)) == 7 * 32


def test_disks_are_filled_in_proportion_to_their_sizes(start_daemon, new_disk, new_worker):
    daemon = start_daemon(*new_disk("4MiB").arguments, *new_disk("60MiB").arguments)
    worker = new_worker(daemon, shape=WIDE.but(blocks=256))
    for number in range(2):
        assert worker.store(prompt(10 * number, 2048)) == 2048
    worker.client.flush()
    small, large = (disk["chunks"] for disk in daemon.status()["disks"])
    assert small + large == 128
    assert 7 <= small <= 9


def test_budget_is_not_spent_on_a_tail_whose_head_was_dropped(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, "--disk-write-budget", "200KiB")
    new_worker(daemon, shape=WIDE).save(prompt(1, 35))
    assert daemon.status()["disks"][0]["written_bytes"] == 0


def test_no_room_is_made_for_writes_that_the_budget_will_refuse(start_daemon, new_disk, new_worker):
    daemon = start_daemon(*new_disk("8MiB").arguments, "--disk-write-budget", f"{31 * 272}KiB")
    worker = new_worker(daemon, shape=WIDE.but(blocks=128))
    for number in range(30):
        worker.save(prompt(number, 32))
    before = disk_status(worker)["chunks"]
    worker.save(prompt(50, 1024))
    assert disk_status(worker)["chunks"] == before


def test_write_budget_holds_across_restarts(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, "--disk-write-budget", "1MiB")
    worker = new_worker(daemon, shape=WIDE)
    worker.save(prompt(1, 160), step=32)
    assert worker.retrieve(prompt(1, 160)) == 160
    daemon.kill()
    daemon.restart(worker)
    worker.save(prompt(2, 32))
    status = daemon.status()
    assert (status["disks"][0]["chunks"], status["totals"]["dropped_writes"]) == (3, 1)
    assert worker.retrieve(prompt(1, 160)) == 96


@pytest.mark.parametrize("kind", ["ramfs", "tmpfs"])
def test_file_system_in_memory_works_with_or_without_direct_io(
    start_daemon, new_disk, mount, new_worker, kind
):
    daemon = start_daemon(*new_disk("8MiB", on=mount(kind)).arguments)
    worker = new_worker(daemon, shape=LAYOUTS["odd_width_and_alignment"])
    worker.save(TOKENS)
    daemon.restart(worker)
    assert worker.retrieve(TOKENS) == 100
    if kind == "ramfs":
        assert "no O_DIRECT" in cli("status", "--socket", daemon.socket).stdout
