"""Other models, layouts and prompt lengths on the CPU device, beside plain torch."""

import math
from statistics import median

import numpy as np
import torch

import kvdepot
from bench.reference import CpuCeiling, timed
from harness.daemon import Daemon

SLOTS, BLOCK_SIZE, ROUNDS = 16_000, 16, 9
# Layers, layout, heads, head size and element type.
MODELS = {
    "135M, float32": (30, "kv block token head dim", 3, 64, torch.float32),
    "8B": (32, "block kv token head dim", 8, 128, torch.bfloat16),
    "8B, head first": (32, "block kv head token dim", 8, 128, torch.bfloat16),
    "70B at TP=8, FP8": (80, "kv block token head dim", 1, 128, torch.uint8),
    "MLA": (61, "block token dim", 1, 576, torch.bfloat16),
}


def allocate(name):
    """The KV of one of MODELS, its layout, and the bytes of a token."""
    layers, layout, heads, head_size, dtype = MODELS[name]
    axes = layout.split()
    sizes = {"kv": 2, "block": SLOTS // BLOCK_SIZE, "token": BLOCK_SIZE, "head": heads}
    kv = [
        kvdepot.shared_empty([sizes.get(a, head_size) for a in axes], dtype) for _ in range(layers)
    ]
    return kv, layout, math.prod(kv[0].shape) // SLOTS * dtype.itemsize * layers


def measure(client, name, ceiling):
    kv, layout, token_bytes = allocate(name)
    block_axis, rng = layout.split().index("block"), np.random.default_rng()

    with client.attach(name, kv, layout) as cache:
        for tokens in 16, 256, 8000:
            size = token_bytes * tokens
            blocks = torch.arange(tokens // BLOCK_SIZE)
            copies = [layer.index_select(block_axis, blocks) for layer in kv]

            def gather(blocks, copies=copies):
                for layer, copy in zip(kv, copies, strict=True):
                    torch.index_select(layer, block_axis, blocks, out=copy)

            def scatter(blocks, copies=copies):
                for layer, copy in zip(kv, copies, strict=True):
                    layer.index_copy_(block_axis, blocks, copy)

            def store(prompt, blocks):
                assert cache.store(prompt, block_ids=blocks).wait() == len(prompt)

            def retrieve(prompt, blocks):
                assert cache.retrieve(prompt, block_ids=blocks).wait()[-1]

            def draw(count=tokens // BLOCK_SIZE):
                return rng.permutation(SLOTS // BLOCK_SIZE)[:count]

            # torch's threads spin for a while after each call, so its rounds come after ours.
            ours = [
                (timed(ceiling.copy, "", size), timed(store, p, draw()), timed(retrieve, p, draw()))
                for p in rng.integers(128_000, size=(ROUNDS, tokens))
            ]
            theirs = [
                [timed(work, torch.from_numpy(draw())) for work in (gather, scatter)]
                for _ in range(ROUNDS)
            ]
            times = map(median, [*zip(*ours, strict=True), *zip(*theirs, strict=True)])
            print(f"{name:17} {tokens:6} {size / 1e6:8.1f}", *(f"{t * 1e3:9.2f}" for t in times))


def lookups(client):
    """What more shards and more rules add to a lookup. The KV is as small as can be."""

    def pool(layout="block token dim", **options):
        kv = kvdepot.shared_empty((512, 256, 1), np.uint8)
        return kvdepot.Pool([kv], layout, block_size=256, **options)

    hybrid = [pool(), pool(window=1024), pool("block dim dim", recurrent=True)]
    for tokens in 2048, 131_072:
        prompt, times = np.arange(tokens, dtype=np.int32), {}
        for name, pools, shards in (
            ("one pool", [pool()], 1),
            ("TP=8", [pool()], 8),
            ("hybrid at TP=8", hybrid, 8),
        ):
            ranks = [client.attach(name, pools, tensor_parallel=(r, shards)) for r in range(shards)]
            for rank in ranks:
                assert rank.store(prompt, block_ids=range(512)).wait() == tokens
            finder = client.finder([rank.key_space for rank in ranks])
            assert finder.lookup(prompt) == tokens
            times[name] = median(timed(finder.lookup, prompt) for _ in range(200))
        print(
            f"lookup of {tokens} tokens:",
            ", ".join(f"{n} {t * 1e6:.0f} us" for n, t in times.items()),
        )


def main():
    print(f"Paged transfers through Python on the CPU, in ms, median of {ROUNDS}\n")
    columns = "memcpy", "store", "retrieve", "t.gather", "t.scatter"
    print(f"{'model':17} {'tokens':>6} {'MB':>8}", *(f"{column:>9}" for column in columns))
    ceiling = CpuCeiling(1 << 30)
    with Daemon(size="2GiB") as daemon:
        daemon.start().wait_until_grown()
        with kvdepot.connect(daemon.socket) as client:
            for name in MODELS:
                measure(client, name, ceiling)
            print()
            lookups(client)


if __name__ == "__main__":
    main()
