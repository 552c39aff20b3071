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


if __name__ == "__main__":
    main()
