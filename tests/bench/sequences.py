"""Handoffs and host pages beside plain transfers, and calls on names as their number grows."""

import os
from collections import defaultdict
from statistics import median

import numpy as np

import kvdepot
from bench.reference import timed
from bench.shapes import BLOCK_SIZE, SLOTS, allocate
from harness.daemon import Daemon

ROUNDS = 21
rng = np.random.default_rng()


def time_copies(cache, tokens):
    """For each way, the seconds of each round. The ways take turns, in a random order."""
    count, name = tokens // BLOCK_SIZE, kvdepot.handoff("request")
    pages, seconds = cache.alloc_host(count), defaultdict(list)

    def time(what, start):
        blocks = rng.permutation(SLOTS // BLOCK_SIZE)[:count]
        results = []
        seconds[what].append(timed(lambda: results.append(start(blocks).wait())))
        assert np.all(results[0])

    def by_tokens(way, **options):
        prompt = rng.integers(128_000, size=tokens)
        time((way, "out"), lambda blocks: cache.store(prompt, block_ids=blocks, **options))
        time((way, "in"), lambda blocks: cache.retrieve(prompt, block_ids=blocks, **options))

    def by_pages():
        time(("pages", "out"), lambda blocks: cache.writeback(blocks, pages))
        time(("pages", "in"), lambda blocks: cache.loadback(pages, blocks))
        time(("layers", "in"), by_layers)

    def by_layers(blocks):
        loads = [cache.loadback(pages, blocks, layer) for layer in range(cache.num_layers)]
        assert all(load.wait()[-1] for load in loads[:-1])
        return loads[-1]

    ways = [lambda: by_tokens("plain"), lambda: by_tokens("handoff", name=name), by_pages]
    for _ in range(ROUNDS):
        for way in rng.permutation(3):
            ways[way]()
        cache.sequences.release(name)
    cache.free_host(pages)
    return seconds


def copies(client):
    print(
        f"Plain store and retrieve in ms, and the time of the others over that; median of {ROUNDS}"
    )
    columns = "store", "retrieve", "handoff out", "in", "writeback", "loadback", "by layer"
    print(f"{'model':17} {'tokens':>6}", *(f"{column:>11}" for column in columns))
    others = [(way, side) for way in ("handoff", "pages") for side in ("out", "in")]
    for model in "8B", "70B at TP=8, FP8", "MLA":
        kv, layout, _ = allocate(model)
        with client.attach(model, kv, layout, host_pages=500) as cache:
            for tokens in 256, 8000:
                seconds = time_copies(cache, tokens)
                plain = [median(seconds["plain", side]) * 1e3 for side in ("out", "in")]
                ratios = [
                    np.median(np.divide(seconds[way, side], seconds["plain", side]))
                    for way, side in [*others, ("layers", "in")]
                ]
                print(f"{model:17} {tokens:6}", *(f"{x:11.2f}" for x in [*plain, *ratios]))


def populate(daemon, count):
    """A cache with so many names, of which half are pinned."""
    kv = kvdepot.shared_empty((1, 512, 8), np.uint8)
    client = kvdepot.connect(daemon.socket)
    cache, tokens = client.attach("toy", kv, "layer token dim"), np.arange(300)
    for number in range(count):
        kind = kvdepot.conversation if number % 2 else kvdepot.handoff
        tokens[-1] = number
        assert cache.store(tokens, range(300), name=kind(str(number))).wait() == 300
    daemon.wait_until_grown()
    return client, cache


def time_calls(client, cache, count, seconds):
    names, number = cache.sequences, rng.integers(count // 2) * 2
    request, chat = kvdepot.handoff(str(number)), kvdepot.conversation(str(number + 1))
    new, other, tokens = kvdepot.prefix("new"), kvdepot.prefix("other"), names.fetch(chat).tokens
    for what, call in {
        "contains": lambda: request in names,
        "fetch": lambda: names.fetch(chat),
        "update": lambda: names.update(chat, tokens),
        "create": lambda: names.create(other, tokens),
        "fork": lambda: names.fork(request, new),
        "shrink": lambda: names.shrink(new, 100),
        "release": lambda: names.release(new),
        "release by id": lambda: client.release_sequences("other"),
    }.items():
        seconds[what, count].append(timed(call))


def calls():
    # Or the cores that each daemon's threads happen to get would decide it.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    few, many, seconds = 1000, 100_000, defaultdict(list)
    with Daemon(size="256MiB") as small, Daemon(size="4GiB") as large:
        caches = {few: populate(small.start(), few), many: populate(large.start(), many)}
        for _ in range(2000):
            for count in rng.permutation([few, many]):
                time_calls(*caches[count], count, seconds)
        for client, _ in caches.values():
            client.close()
    print(f"\n{'median, in us':14} {few:>8} {many:>8} names")
    for what in dict.fromkeys(what for what, _ in seconds):
        print(f"{what:14}", *(f"{median(seconds[what, n]) * 1e6:8.1f}" for n in (few, many)))


def main():
    with Daemon(size="4GiB") as daemon:
        daemon.start().wait_until_grown()
        with kvdepot.connect(daemon.socket) as client:
            copies(client)
    calls()


if __name__ == "__main__":
    main()
