"""Replays a trace against a live daemon, beside `kvdepot simulate`."""

import argparse
from pathlib import Path

from harness import traces
from harness.daemon import Daemon


def measure(path, requests, blocks):
    with Daemon(size=blocks * traces.BLOCK_BYTES) as daemon:
        live = traces.replay(daemon.start(), requests)
        status = daemon.status()
    simulated = traces.simulate(path, blocks, "--compare")
    hits, lru = simulated["hit_tokens"], simulated["lru_hit_tokens"]
    print(f"{blocks} blocks: {hits} tokens hit in simulation, {live} live, {lru} by LRU")
    for scale, estimate, ratio in traces.estimates_beside_simulation(status, path, blocks):
        size = f"{scale:g}x" if scale else "no limit"
        print(f"  {size:>8}: estimated {estimate:.1%}, simulated {ratio:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("blocks", type=int, nargs="+", help="capacities, in blocks of 512 tokens")
    arguments = parser.parse_args()
    requests = traces.read(arguments.trace)
    for blocks in arguments.blocks:
        measure(arguments.trace, requests, blocks)
