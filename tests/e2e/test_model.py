"""Seeded random traffic, checked against a simple model of the cache."""

from collections import OrderedDict

import numpy as np
import pytest

from harness.kv import Shape

CHUNK = 8
PAGE = 32 * 1024
PAGES = 40
# Three tokens to a page, nearly, so chunks take one, two or three.
SHAPE = Shape("block token dim", layers=2, blocks=12, block_size=4, dim=2700)


class Model:
    """Chunks by their whole prefix, least recently used first."""

    def __init__(self, token_bytes):
        self.token_bytes = token_bytes
        self.chunks = OrderedDict()
        self.leases = []

    def pages(self, prefix):
        return -(-((len(prefix) - 1) % CHUNK + 1) * self.token_bytes // PAGE)

    def touch(self, prefixes):
        for prefix in reversed(prefixes):
            if prefix in self.chunks:
                self.chunks.move_to_end(prefix)

    def match(self, tokens):
        found = []
        for start in range(0, len(tokens), CHUNK):
            ends = range(min(start + CHUNK, len(tokens)), start, -1)
            end = next((end for end in ends if tokens[:end] in self.chunks), start)
            if end > start:
                found.append(tokens[:end])
            if end < start + CHUNK:
                break
        self.touch(found)
        return found

    def held(self, tokens):
        return max(map(len, self.match(tokens)), default=0)

    def store(self, tokens, commit):
        wanted = [tokens[: start + CHUNK] for start in range(0, len(tokens), CHUNK)]
        pinned = {*wanted, *(prefix for lease in self.leases for prefix in lease)}
        fresh = []
        for prefix in (prefix for prefix in wanted if prefix not in self.chunks):
            kept = [*fresh, prefix, *(chunk for chunk in self.chunks if chunk in pinned)]
            if sum(map(self.pages, kept)) > PAGES:
                break
            fresh.append(prefix)
            while sum(map(self.pages, [*self.chunks, *fresh])) > PAGES:
                del self.chunks[next(chunk for chunk in self.chunks if chunk not in pinned)]
        self.chunks.update(dict.fromkeys(fresh if commit else []))
        self.touch(wanted)
        return self.held(tokens) if commit else 0


@pytest.mark.parametrize("seed", range(3))
def test_cache_behaves_like_the_model(start_daemon, device, new_worker, seed):
    daemon = start_daemon("--policy", "lru", size=PAGES * PAGE)
    worker = new_worker(daemon, device, SHAPE, chunk_size=CHUNK)
    model, rng = Model(worker.kv.token_bytes), np.random.default_rng(seed)
    prompts, leases, hits = [()], [], 0

    for _ in range(400):
        base = prompts[-1 - rng.integers(min(len(prompts), 10))]
        tokens = base[: rng.integers(len(base) * 3 // 2 + 1)]
        tokens = (*tokens, *rng.integers(1, 4, rng.integers(1, 20)).tolist())[: SHAPE.slots]
        action = rng.choice(
            ["store", "abandon", "retrieve", "lookup", "lease", "release", "clear"],
            p=[0.35, 0.05, 0.3, 0.1, 0.08, 0.11, 0.01],
        )
        if action == "store":
            prompts.append(tokens)
            assert worker.store(tokens) == model.store(tokens, commit=True)
        elif action == "abandon":
            store = worker.cache.store(tokens, worker.compute(tokens), released=1)
            model.store(tokens, commit=not store.wait_for_accept())
            store.cancel()
            while worker.client.status()["attachments"][0]["transfers"]:
                pass
        elif action == "retrieve":
            skip = rng.integers(len(tokens)) * rng.integers(2)
            got = worker.retrieve(tokens, mask=np.arange(len(tokens)) >= skip)
            assert got == max(0, model.held(tokens) - skip)
            hits += got
        elif action == "lookup":
            assert worker.cache.lookup(tokens) == model.held(tokens)
        elif action == "lease":
            leases.append(worker.cache.lease(tokens))
            model.leases.append(model.match(tokens))
            assert leases[-1].tokens == model.held(tokens)
        elif action == "release" and leases:
            leases.pop(0).release()
            model.touch(model.leases.pop(0))
        elif action == "clear" and not leases:
            assert worker.client.clear() == len(model.chunks)
            model.chunks.clear()

    status = daemon.status()
    assert status["chunks"] == len(model.chunks)
    assert status["host_pool"]["used_bytes"] == PAGE * sum(map(model.pages, model.chunks))
    assert hits > 500
    assert status["totals"]["evicted_chunks"] > 50
