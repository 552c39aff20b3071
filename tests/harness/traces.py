"""Traces: made up, written, simulated, and replayed against a live daemon."""

import heapq
import itertools
import json

import numpy as np

import kvdepot
from harness.daemon import cli

BLOCK = 512
# What a block takes in the host pool when an Engine stores it.
BLOCK_BYTES = 32 * 1024


def chats(count, pause, seed=1):
    """Conversations that mostly end after one turn, and else go on some `pause` requests later."""
    rng, ids, paused, requests = np.random.default_rng(seed), itertools.count(1), [], []
    for now in range(count):
        resumes = paused and paused[0][0] <= now
        before = heapq.heappop(paused)[1] if resumes else [0]
        new = rng.integers(1, 3) if resumes else rng.integers(2, 12)
        requests.append([*before, *itertools.islice(ids, new)])
        if rng.random() < (0.7 if resumes else 0.3):
            heapq.heappush(paused, (now + pause * rng.lognormal(0, 0.5), requests[-1]))
    return requests


def write(path, requests):
    lines = (
        {"timestamp": i, "input_length": BLOCK * len(ids), "output_length": 1, "hash_ids": ids}
        for i, ids in enumerate(requests)
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def read(path):
    """Each request's whole blocks."""
    lines = map(json.loads, path.read_text().splitlines())
    return [line["hash_ids"][: line["input_length"] // BLOCK] for line in lines]


def simulate(path, blocks, *options):
    result = cli("simulate", path, "--capacity-tokens", blocks * BLOCK, "--json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def estimates_beside_simulation(status, path, blocks):
    """For each size that the daemon estimates: its scale, that hit ratio, and the simulated one."""
    return [
        (
            row["scale"],
            row["hit_ratio"],
            simulate(path, int(blocks * row["scale"]) or 1 << 30, "--policy", status["policy"])[
                "hit_ratio"
            ],
        )
        for row in status["hit_estimates"]
    ]


class Engine:
    """A model of `shards` workers, each of which takes a page for a block."""

    def __init__(self, client, most_blocks, shards=1):
        self.caches = [
            client.attach(
                "replay",
                [kvdepot.shared_empty((most_blocks, BLOCK, BLOCK_BYTES // BLOCK), np.uint8)],
                "block token dim",
                chunk_size=BLOCK,
                tensor_parallel=(shard, shards),
            )
            for shard in range(shards)
        ]
        self.finder = client.finder([cache.key_space for cache in self.caches])

    def serve(self, ids):
        """Makes the calls that an engine would, and returns the tokens hit."""
        tokens, blocks = np.repeat(ids, BLOCK), range(len(ids))
        hit = self.finder.lookup(tokens)
        assert self.finder.lookup(tokens) == hit
        for cache in self.caches if hit else ():
            assert cache.retrieve(tokens, block_ids=blocks).wait().sum() >= hit
        for cache in self.caches:
            cache.store(tokens, block_ids=blocks).wait()
        return hit


def replay(daemon, requests, shards=1, flush=False):
    """Returns the tokens hit."""
    with kvdepot.connect(daemon.socket) as client:
        engine, hits = Engine(client, max(map(len, requests)), shards), 0
        for ids in filter(None, requests):
            hits += engine.serve(ids)
            if flush:
                client.flush()
        return hits
