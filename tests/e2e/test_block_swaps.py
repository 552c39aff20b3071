"""The block manager, swapping through a real daemon."""

import concurrent.futures
import contextlib

import numpy as np
import pytest

import kvdepot
from harness.cpu import Cpu
from harness.daemon import wait_until
from harness.kv import LAYOUTS, Shape
from harness.paged import SIZE
from harness.worker import prompt

# After a context of 45: beams 0 and 1 part at token 66, and from beam 2 at token 45.
SEARCH = [[0, 0], *[[0, 1]] * 20, [0, 0, 1], *[[0, 1, 2]] * 8]


def test_sequence_swapped_out_by_name_is_pinned_or_stays(start_daemon, new_paged, connect):
    daemon = start_daemon("--pin-size", "256KiB")
    paged, client, name = new_paged(), connect(daemon), kvdepot.handoff("request")
    manager, cache = paged.manager, paged.attach(client)
    beams = paged.search(1, 45, SEARCH)
    cache.store(prompt(9, 96), range(96), name=kvdepot.prefix("other")).wait()
    with paged.refuses(kvdepot.ResourceExhausted, "no room"):
        manager.swap_out(cache, 1, beams, name=name)
    assert client.release_sequences() == 1

    assert manager.swap_out(cache, 1, beams, name=name) == [75] * 3
    assert [row["id"] for row in client.sequences()] == ["request", "request/1", "request/2"]
    paged.poison()
    assert manager.swap_in(cache, 1, beams, name=name) == [75] * 3
    paged.assert_holds(1, beams)
    assert client.sequences() == []
    daemon.kill()
    for length in 75, 3:
        with paged.refuses(kvdepot.Error, "not swapped out"):
            manager.swap_out(cache, 1, np.array(beams)[:, :length], name=name)


def test_cache_of_other_tensors_of_the_same_shape_is_refused(daemon, new_paged, connect):
    paged = new_paged()
    paged.manager.add(1, 3)
    with paged.refuses(ValueError, "not attached to the block manager's pools"):
        paged.manager.swap_out(new_paged().attach(connect(daemon)), 1, [1, 2, 3])


def test_swapped_beams_come_back_exact_and_share_again(daemon, device, new_paged, connect):
    paged = new_paged(device, Shape(), LAYOUTS["mla"].but(layers=1))
    manager, cache = paged.manager, paged.attach(connect(daemon))
    beams = paged.search(1, 45, SEARCH)
    free, stored = manager.free_blocks, daemon.status()["totals"]["stored_bytes"]

    assert manager.swap_out(cache, 1, beams, salt="s") == [75] * 3
    assert (manager.batch, manager.free_blocks) == ([], manager.blocks)
    # Each chunk is copied once: the first, two of the second, and three unfull ones.
    token_bytes = sum(kv.token_bytes for kv in paged.kvs)
    assert daemon.status()["totals"]["stored_bytes"] - stored == (3 * 32 + 3 * 11) * token_bytes

    paged.poison()
    assert manager.swap_in(cache, 2, beams) == [0] * 3
    manager.free(2)
    assert manager.swap_in(cache, 1, np.array(beams), salt="s") == [75] * 3
    paged.assert_holds(1, beams)
    assert manager.free_blocks == free
    cache.detach()


def test_beams_with_equal_tokens_share_even_an_unfull_block(daemon, new_paged, connect):
    paged = new_paged()
    manager, cache = paged.manager, paged.attach(connect(daemon))
    (tokens,) = paged.search(1, 11, [])
    manager.step()  # its slot is never written
    assert manager.swap_out(cache, 1, tokens) == [11]
    assert manager.swap_in(cache, 1, [tokens] * 2) == [11, 11]
    assert manager.free_blocks == manager.blocks - 2
    manager.step()
    paged.assert_holds(1, [[*tokens, 0]] * 2, [11, 11])
    assert manager.free_blocks == manager.blocks - 3


@pytest.mark.parametrize(
    ("kept", "back"),
    [
        ({}, [0, 0, 0]),
        ({0: 37}, [37, 37, 37]),
        ({0: 75}, [75, 64, 40]),
        ({1: 70, 2: 43}, [64, 70, 43]),
        ({2: 75}, [40, 40, 75]),
    ],
)
def test_swap_in_says_to_the_token_what_came_back(daemon, new_paged, connect, kept, back):
    paged = new_paged()
    manager, cache = paged.manager, paged.attach(connect(daemon))
    beams = paged.search(1, 45, SEARCH)
    for beam, count in kept.items():
        cache.store(beams[beam][:count], manager.slot_mapping(1, beam)[:count]).wait()
    manager.free(1)
    paged.poison()
    assert manager.swap_in(cache, 1, beams) == back
    paged.assert_holds(1, beams, back)
    paged.compute(1, beams, back)
    paged.assert_holds(1, beams)


def test_swap_in_without_room_changes_nothing(daemon, new_paged, connect):
    paged = new_paged()
    manager, cache = paged.manager, paged.attach(connect(daemon))
    beams = paged.search(1, 45, SEARCH)
    needed = manager.blocks - manager.free_blocks
    manager.swap_out(cache, 1, beams)
    manager.add(2, (manager.blocks - needed) * SIZE)
    manager.add(3, 1)
    with paged.refuses(kvdepot.OutOfBlocks, f"{needed} needed, but {needed - 1} of"):
        manager.swap_in(cache, 1, beams)
    manager.free(3)
    assert manager.swap_in(cache, 1, beams) == [75] * 3
    assert (manager.batch, manager.free_blocks) == ([2, 1], 0)


def test_swap_through_an_unfit_cache_changes_nothing(daemon, new_paged, connect):
    paged, client = new_paged(), connect(daemon)
    (tokens,) = paged.search(1, 20, [])
    detached, other = paged.attach(client), new_paged(Cpu(), Shape(layers=1)).attach(client)
    detached.detach()
    for swap, sequence in (paged.manager.swap_out, 1), (paged.manager.swap_in, 2):
        with paged.refuses(kvdepot.Error, "detached"):
            swap(detached, sequence, tokens)
        with paged.refuses(ValueError, "cache is not attached"):
            swap(other, sequence, tokens)


def test_swaps_report_no_tokens_when_the_daemon_has_died(start_daemon, new_paged, connect):
    daemon, paged = start_daemon(), new_paged()
    manager, cache = paged.manager, paged.attach(connect(daemon))
    beams = paged.search(1, 20, [[0, 0]])
    daemon.kill()
    assert manager.swap_out(cache, 1, beams) == [0, 0]
    assert manager.free_blocks == manager.blocks
    assert manager.swap_in(cache, 1, beams) == [0, 0]
    assert manager.lengths().tolist() == [21]


def test_blocks_stay_taken_until_the_store_ends_while_others_step(start_daemon, new_paged, connect):
    daemon, paged = start_daemon(), new_paged()
    manager, cache = paged.manager, paged.attach(connect(daemon, call_timeout=60))
    (tokens,) = paged.search(1, 20, [])
    manager.add(2, 1)
    daemon.freeze()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        swap = threads.submit(manager.swap_out, cache, 1, tokens)
        wait_until(lambda: manager.batch == [2])
        assert manager.step().shape == (1, 1)
        with paged.refuses(ValueError, "being swapped"):
            manager.free(1)
        assert manager.free_blocks == manager.blocks - 4
        daemon.thaw()
        assert swap.result() == [20]
    assert manager.free_blocks == manager.blocks - 1


def test_swap_in_that_the_daemon_never_took_is_a_miss(start_daemon, new_paged, connect):
    daemon, paged = start_daemon(), new_paged()
    manager, cache = paged.manager, paged.attach(connect(daemon))
    beams = paged.search(1, 20, [[0, 0]])
    manager.swap_out(cache, 1, beams)
    daemon.freeze()
    assert manager.swap_in(cache, 1, beams, timeout=0) == [0, 0]
    daemon.thaw()
    daemon.wait_until_idle()
    paged.assert_holds(1, beams, [0, 0])


def test_blocks_that_the_daemon_may_still_write_are_set_aside(
    start_daemon, simulated, new_paged, connect, tmp_path
):
    hang = tmp_path / "hang"
    daemon, paged = start_daemon(env={"KVDEPOT_SIM_HANG_WHILE": str(hang)}), new_paged(simulated)
    manager, cache = paged.manager, paged.attach(connect(daemon))
    (tokens,) = paged.search(1, 20, [])
    manager.swap_out(cache, 1, tokens)

    def is_stuck():
        """A retrieve that is cancelled before its first copy just ends."""
        with contextlib.suppress(kvdepot.SlotsHeld):
            assert manager.swap_in(cache, 1, tokens, timeout=0.5) == [0]
            manager.free(1)
        return manager.free_blocks < manager.blocks

    hang.touch()
    try:
        wait_until(is_stuck)
        assert manager.batch == []
        with paged.refuses(kvdepot.OutOfBlocks, "out of blocks"):
            manager.add(2, manager.blocks * SIZE)
    finally:
        hang.unlink()
    wait_until(lambda: manager.free_blocks == manager.blocks)
    assert manager.swap_in(cache, 1, tokens) == [20]
    paged.assert_holds(1, [tokens])
    cache.detach()
