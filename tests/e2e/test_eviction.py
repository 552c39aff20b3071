"""The policy in a live daemon, its estimate, and the trace that it records."""

import json
import subprocess

import numpy as np
import pytest

import kvdepot
from harness import traces
from harness.daemon import BIN, cli, wait_until
from harness.traces import BLOCK, BLOCK_BYTES

BLOCKS = 300
CHATS = traces.chats(1500, pause=100)
CYCLE = [list(range(10 * (i % 45), 10 * (i % 45) + 10)) for i in range(600)]


@pytest.fixture
def chats(tmp_path):
    return traces.write(tmp_path / "chats.jsonl", CHATS)


@pytest.mark.parametrize("policy", ["default", "lru"])
def test_daemon_hits_and_estimates_what_simulation_does(start_daemon, chats, policy):
    daemon = start_daemon("--policy", policy, size=BLOCKS * BLOCK_BYTES)
    hits = traces.replay(daemon, CHATS)
    simulated, status = traces.simulate(chats, BLOCKS, "--policy", policy), daemon.status()
    assert hits == pytest.approx(simulated["hit_tokens"], rel=0.02)
    assert (status["policy"], status["requested_tokens"]) == (policy, simulated["input_tokens"])

    rows = traces.estimates_beside_simulation(status, chats, BLOCKS)
    assert [scale for scale, _, _ in rows] == [0.5, 1, 2, 4, 0]
    for _, estimate, ratio in rows:
        assert estimate == pytest.approx(ratio, abs=0.03)
    table = cli("status", "--socket", daemon.socket).stdout
    assert f"{rows[2][1]:.1%} with 18.75 MiB (2x)" in table


def test_group_of_shards_counts_each_request_once(start_daemon, chats):
    daemon = start_daemon(size=3 * BLOCKS * BLOCK_BYTES)
    hits = traces.replay(daemon, CHATS, shards=3)
    lru, status = traces.simulate(chats, BLOCKS, "--policy", "lru"), daemon.status()
    assert hits > 1.2 * lru["hit_tokens"]
    assert status["requested_tokens"] == lru["input_tokens"]
    assert status["hit_estimates"][1]["hit_ratio"] == pytest.approx(
        hits / lru["input_tokens"], abs=0.03
    )


def test_disk_keeps_part_of_a_cycle_that_lru_loses(start_daemon, new_disk):
    hits = {}
    for policy in "default", "lru":
        daemon = start_daemon("--policy", policy, *new_disk("16MiB").arguments, size="2MiB")
        hits[policy] = traces.replay(daemon, CYCLE, flush=True) / (10 * BLOCK * len(CYCLE))
        assert daemon.status()["hit_estimates"][1]["size_bytes"] == 16 << 20
    assert hits["lru"] < 0.05
    assert hits["default"] > 0.4


def test_new_prompt_gets_room_in_a_cache_full_of_better_ones(start_daemon, connect):
    daemon = start_daemon(size=BLOCKS * BLOCK_BYTES)
    traces.replay(daemon, CYCLE)
    assert daemon.status()["totals"]["dropped_tokens"] > 0
    engine = traces.Engine(connect(daemon), 10)
    for start in range(1000, 1200, 10):
        ids = list(range(start, start + 10))
        assert (engine.serve(ids), engine.serve(ids)) == (0, 10 * BLOCK)


def test_recorded_trace_replays_as_the_original(start_daemon, tmp_path):
    requests, recorded = CHATS[:400], tmp_path / "recorded.jsonl"
    daemon = start_daemon("--record-trace", recorded)
    traces.replay(daemon, requests, shards=2)
    daemon.stop()
    original = traces.write(tmp_path / "original.jsonl", requests)
    assert traces.simulate(recorded, BLOCKS, "--compare") == traces.simulate(
        original, BLOCKS, "--compare"
    )


@pytest.mark.parametrize("chunk_size", [48, 256, 2048])
def test_recorded_ids_stand_for_prefixes_and_give_no_tokens_away(
    start_daemon, tmp_path, chunk_size
):
    recorded = tmp_path / "recorded.jsonl"
    first = np.arange(1700)
    second = np.where(first == 1030, 0, first)
    for _ in range(2):
        daemon = start_daemon("--record-trace", recorded)
        with kvdepot.connect(daemon.socket) as client:
            kv = [kvdepot.shared_empty((4, 16, 8), np.uint8)]
            cache = client.attach("model", kv, "block token dim", chunk_size=chunk_size)
            assert cache.lookup(first) == cache.lookup(second) == 0
        daemon.stop()

    lines = [json.loads(line) for line in recorded.read_text().splitlines()]
    assert [line["input_length"] for line in lines] == [1700] * 4
    one, other, next_run, _ = (np.array(line["hash_ids"]) for line in lines)
    assert (one == other).tolist() == [True, True, False, False]
    assert not set(one) & {*next_run, *first}


def test_daemon_serves_on_when_the_trace_cannot_be_written(start_daemon):
    daemon = start_daemon("--record-trace", "/dev/full")
    assert traces.replay(daemon, [[1, 2], [1, 2]]) == 2 * BLOCK
    wait_until(lambda: "no longer recording" in daemon.log())


def test_daemon_refuses_a_trace_that_it_cannot_open(scratch):
    command = [BIN / "kvdepotd", "--socket", scratch / "s", "--record-trace", scratch / "no/file"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert result.returncode == 1
    assert "--record-trace: cannot open" in result.stderr
