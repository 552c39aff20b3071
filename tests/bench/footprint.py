"""What the daemon costs: time to start, memory beyond its pool, CPU when idle, time to clean up."""

import os
import re
import time
from pathlib import Path

import numpy as np

import kvdepot
from harness.daemon import Daemon, wait_until
from harness.worker import start_victim

MIB = 1 << 20
PAGE = 32 * 1024
CHUNKS = 1 << 17
IDLE_SECONDS = 10


def start_up():
    largest = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 3 // 4
    for size in 256 * MIB, largest:
        with Daemon(size=size) as daemon:
            start = time.perf_counter()
            daemon.start()
            seconds = time.perf_counter() - start
        print(f"start to `status`, pool of {size / 2**30:.2f} GiB: {seconds * 1e3:.0f} ms")


def resident_bytes(daemon):
    """All that is resident, libraries included, less the workers' own memory."""
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|File):\s+(\d+)", status))) * 1024


def bytes_beyond_pool(daemon):
    return resident_bytes(daemon) - CHUNKS * PAGE


def cpu_seconds(daemon):
    threads = Path(f"/proc/{daemon.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def memory_and_idling():
    with Daemon(size=CHUNKS * PAGE) as daemon:
        daemon.start().wait_until_grown()
        with kvdepot.connect(daemon.socket) as client:
            kv = [kvdepot.shared_empty((128, 16, 64), np.uint8)]
            cache = client.attach("bench", kv, "block token dim")
            empty = bytes_beyond_pool(daemon)
            # Twice over, so that eviction has turned the whole index over.
            for tokens in np.random.default_rng().integers(1 << 30, size=(CHUNKS // 4, 2000)):
                cache.store(tokens, block_ids=range(125)).wait()
            cache.retrieve(tokens, block_ids=range(125)).wait()
            cache.lease(tokens).release()
            chunks, full = client.status()["chunks"], bytes_beyond_pool(daemon)
            print(f"memory beyond the pool, empty: {empty / MIB:.1f} MiB")
            each = (full - empty) / chunks
            print(f"  with {chunks} chunks: {full / MIB:.1f} MiB, {each:.0f} B each")

            time.sleep(1)
            before = cpu_seconds(daemon)
            time.sleep(IDLE_SECONDS)
            used = cpu_seconds(daemon) - before
            print(f"CPU in {IDLE_SECONDS} s idle, with a worker attached: {used * 1e3:.2f} ms")


def clean_up():
    with Daemon() as daemon, kvdepot.connect(daemon.start().socket) as client:
        baseline = daemon.holdings()
        with start_victim(daemon, "cpu", "copying", "fork") as victim:
            start = time.perf_counter()
            victim.kill()
            wait_until(
                lambda: daemon.holdings() == baseline and not client.status()["pinned_chunks"]
            )
            seconds = time.perf_counter() - start
            print(f"SIGKILL of a busy worker to baseline: {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    start_up()
    memory_and_idling()
    clean_up()
