"""Random bytes come back exactly, into poisoned memory, and nothing else is written."""

import numpy as np
import pytest

from harness.kv import HEAD_FIRST, LAYOUTS, OPAQUE, Shape
from harness.worker import prompt


def round_trip(writer, reader, rng, tokens, mapping, skip=0):
    """Returns how many tokens the store kept."""
    ids = prompt(int(rng.integers(1 << 20)), tokens)
    source, target = (
        getattr(writer.kv, mapping)(rng, tokens),
        getattr(reader.kv, mapping)(rng, tokens),
    )
    writer.kv.randomize(rng)
    rows = writer.kv.get(source)
    held = writer.cache.store(ids, source).wait()
    assert reader.cache.lookup(ids) == held

    reader.kv.poison()
    mask = reader.cache.retrieve(ids, target, np.arange(tokens) >= skip).wait()
    cell = reader.kv.shape.block_size if reader.kv.shape.opaque else 1
    assert np.flatnonzero(mask).tolist() == list(range(-(-skip // cell) * cell, held))
    reader.kv.assert_only(target[mask], rows[mask])
    return held


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_round_trips(daemon, device, new_worker, rng, layout, dtype):
    shape = LAYOUTS[layout].but(dtype=dtype)
    writer, reader = new_worker(daemon, device, shape), new_worker(daemon, device, shape)
    for mapping in ["paged"] if shape.opaque else ["paged", "scattered"]:
        for tokens, skip in (64, 0), (107, 0), (107, 32), (107, 43), (1, 0):
            kept = tokens - tokens % shape.block_size if shape.opaque else tokens
            assert round_trip(writer, reader, rng, tokens, mapping, skip) == kept


@pytest.mark.parametrize(
    "other",
    [
        Shape("block kv token head dim", blocks=10, block_size=32),
        Shape("block token head dim", separate=True, blocks=200, block_size=1),
        Shape(padding=5, offset=3),
    ],
)
def test_layouts_with_the_same_bytes_per_token_share_chunks(daemon, device, new_worker, rng, other):
    writer, reader = new_worker(daemon), new_worker(daemon, device, other)
    assert round_trip(writer, reader, rng, 107, "scattered") == 107
    assert round_trip(reader, writer, rng, 107, "paged") == 107


@pytest.mark.parametrize("layout", ["kv_first", "head_before_token", "unpaged", "opaque"])
def test_store_with_a_mask_never_reads_the_skipped_slots(daemon, device, new_worker, layout):
    worker = new_worker(daemon, device, LAYOUTS[layout])
    tokens = prompt(1, 104)
    assert worker.store(tokens[:48]) == 48

    slots = worker.kv.paged(worker.rng, 104)
    worker.kv.poison()
    worker.kv.write(slots[40:], worker.kv.rows_of(tokens)[40:])
    slots[:40] = -1
    assert worker.cache.store(tokens, slots, np.arange(104) >= 40).wait() == 104
    assert worker.retrieve(tokens) == 104


def test_store_leaves_out_a_chunk_whose_skipped_start_is_not_held(daemon, device, new_worker):
    worker = new_worker(daemon, device)
    tokens = prompt(1, 104)
    assert worker.store(tokens[:32]) == 32
    assert worker.store(tokens, mask=np.arange(104) >= 40) == 32
    assert worker.store(tokens[:64]) == 64
    assert worker.retrieve(tokens) == 104


@pytest.mark.parametrize("shape", [Shape(), HEAD_FIRST, OPAQUE])
def test_block_ids_stand_in_for_a_slot_mapping(daemon, device, new_worker, shape):
    worker = new_worker(daemon, device, shape)
    tokens = prompt(1, 72)
    assert worker.cache.store(tokens, block_ids=worker.compute(tokens)[::8] // 8).wait() == 72
    slots = worker.kv.paged(worker.rng, 80)
    worker.kv.poison()
    transfer = worker.cache.retrieve(tokens, block_ids=(slots[::8] // 8).tolist())
    assert worker.check_retrieve(transfer, tokens, slots[:72]) == 72


@pytest.mark.parametrize("layout", ["kv_first", "head_before_token"])
def test_chunks_of_many_segments_round_trip(daemon, device, new_worker, rng, layout):
    worker = new_worker(
        daemon, device, LAYOUTS[layout].but(blocks=300, block_size=7), chunk_size=700
    )
    assert round_trip(worker, worker, rng, 1999, "paged", skip=333) == 1999


def test_tens_of_thousands_of_tiny_pieces_round_trip(daemon, device, new_worker, rng):
    shape = HEAD_FIRST.but(layers=1, blocks=1000, heads=16, dim=2)
    worker = new_worker(daemon, device, shape, chunk_size=256)
    assert round_trip(worker, worker, rng, 7000, "scattered") == 7000


def test_chunks_round_trip_across_slabs_and_scattered_pages(start_daemon, device, new_worker, rng):
    daemon = start_daemon(size="140MiB")
    worker = new_worker(daemon, device, Shape(blocks=40, heads=8, dim=1001))
    for _ in range(20):
        tokens = int(rng.integers(1, 320))
        assert round_trip(worker, worker, rng, tokens, "paged") == tokens
    assert daemon.status()["totals"]["evicted_chunks"] > 0
