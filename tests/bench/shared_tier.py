"""The shared tier on a Redis server on loopback, beside redis-benchmark on the same server."""

import contextlib
import os
import subprocess
from statistics import median

import numpy as np

import kvdepot
from bench.reference import timed
from bench.shapes import BLOCK_SIZE, SLOTS, allocate
from harness.daemon import Daemon, wait_until
from harness.redis import Server

ROUNDS, CONNECTIONS = 7, 16
rng = np.random.default_rng()


def ceiling(server, value_bytes, total_bytes, connections):
    """GET in GB/s, over as many keys as the retrieve has slices."""
    count = total_bytes // value_bytes
    command = f"redis-benchmark -p {server.port} -t get --csv -r {count} -c {connections}".split()
    requests = max(count, (1 << 29) // value_bytes)
    output = subprocess.check_output([*command, "-n", str(requests)], text=True)
    return float(output.splitlines()[-1].split(",")[1].strip('"')) * value_bytes / 1e9


def measure(server, writer, reader, model, tokens):
    kv, layout, token_bytes = allocate(model)
    size, value_bytes = token_bytes * tokens, token_bytes * 256 // len(kv)
    for number in range(size // value_bytes):
        server("SET", f"key:{number:012}", bytes(value_bytes))
    with writer.attach(model, kv, layout) as source, reader.attach(model, kv, layout) as target:
        rows, prompts = [], rng.integers(128_000, size=(ROUNDS, tokens))
        for prompt in prompts:
            blocks = rng.permutation(SLOTS // BLOCK_SIZE)[: tokens // BLOCK_SIZE]
            assert source.store(prompt, block_ids=blocks).wait() == tokens
            write = timed(writer.flush)
            best = max(ceiling(server, value_bytes, size, count) for count in (CONNECTIONS, 50))
            loads = []

            def first_layer(prompt=prompt, blocks=blocks, loads=loads):
                loads.append(target.retrieve(prompt, block_ids=blocks))
                loads[0].wait_for_layers(1)

            first = timed(first_layer)
            whole = first + timed(loads[0].wait)
            assert loads[0].wait().all()
            rate = size / whole / 1e9
            rows.append((size / write / 1e9, rate, best, 100 * rate / best, whole / first))
            writer.clear()
    server("FLUSHALL")
    cells = (f"{median(column):10.2f}" for column in zip(*rows, strict=True))
    print(f"{model:17} {tokens:6} {value_bytes >> 10:9}", *cells)


def lookups(stack, server):
    """Of a prompt that has 1,024 tokens locally, and 976 nowhere. The daemons take turns."""
    # Or the cores that each daemon's threads happen to get would decide it.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    dead, frozen = (stack.enter_context(Server()) for _ in range(2))
    caches, tokens = {}, np.arange(2000, dtype=np.int32)
    for name, remote in {"none": None, "dead": dead, "frozen": frozen, "live": server}.items():
        daemon = stack.enter_context(Daemon(*["--remote", remote.url] if remote else [])).start()
        client = stack.enter_context(kvdepot.connect(daemon.socket))
        cache = client.attach(
            "toy", kvdepot.shared_empty((1, 2000, 8), np.uint8), "layer token dim"
        )
        cache.store(tokens[:1024], range(1024)).wait()
        client.flush()
        caches[name] = client, cache
    dead.kill(), frozen.freeze()
    for client, cache in caches["dead"], caches["frozen"]:
        wait_until(
            lambda c=client, k=cache: (
                k.lookup(tokens) and c.status()["remotes"][0]["state"] == "down"
            )
        )
    seconds = {name: [] for name in caches}
    for _ in range(300):
        for name in rng.permutation(list(caches)):
            seconds[name] += [timed(caches[name][1].lookup, tokens) for _ in range(30)]
    for name, times in seconds.items():
        ratio = median(times) / median(seconds["none"])
        print(f"lookup with the tier {name:6} {median(times) * 1e6:6.1f} us, {ratio:.2f}x")


def main():
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server())
        flags = "--remote", server.url, "--remote-timeout", "1"
        daemons = [stack.enter_context(Daemon(*flags, size="2GiB")).start() for _ in range(2)]
        for daemon in daemons:
            daemon.wait_until_grown()
        writer, reader = (stack.enter_context(kvdepot.connect(d.socket)) for d in daemons)
        print(f"The shared tier through Python, in GB/s, median of {ROUNDS}")
        columns = "write", "retrieve", "GET", "% of GET", "/1st layer"
        print(f"{'model':17} {'tokens':>6} {'value KiB':>9}", *(f"{c:>10}" for c in columns))
        for model in "8B", "70B at TP=8, FP8", "MLA":
            for tokens in 512, 7936:
                measure(server, writer, reader, model, tokens)
        lookups(stack, server)


if __name__ == "__main__":
    main()
