"""The disk tier through Python: other shapes beside fio, a prefix past the pool, and restarts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

import kvdepot
from bench.footprint import cpu_seconds, resident_bytes
from bench.reference import timed
from bench.shapes import BLOCK_SIZE, MODELS, SLOTS, allocate
from harness.daemon import Daemon, wait_until

ROUNDS = 7


def fio(folder, mode, size, huge_pages):
    """GB/s. As `kvdepot bench` runs it, with one thread for each MiB of a small size."""
    threads = min(16, -(-size >> 20))
    share = -(-size // threads >> 20)
    options = (
        f"--name=ceiling --filename=fio.data --thread --ioengine=psync --bs=1M --direct=1 "
        f"--end_fsync=1 --group_reporting --output-format=json --iomem_align=2M --rw={mode} "
        f"--numjobs={threads} --size={share}M --offset_increment={share}M"
    )
    env = os.environ | {"GLIBC_TUNABLES": f"glibc.malloc.hugetlb={int(huge_pages)}"}
    report = subprocess.check_output(["fio", *options.split()], cwd=folder, env=env)
    return json.loads(report)["jobs"][0][mode]["bw_bytes"] / 1e9


def fill(kv):
    for layer in kv:
        layer.view(-1).view(torch.int64).random_()


def time_retrieve(cache, prompt, blocks):
    """Seconds to the first layer, and to the end."""
    start = time.perf_counter()
    transfer = cache.retrieve(prompt, block_ids=blocks)
    transfer.wait_for_layers(1)
    first = time.perf_counter()
    assert transfer.wait().all()
    return first - start, time.perf_counter() - start


def time_shape(client, cache, folder, tokens, size):
    rng, rounds = np.random.default_rng(), []
    for prompt in rng.integers(128_000, size=(ROUNDS + 1, tokens)):
        blocks = rng.permutation(SLOTS // BLOCK_SIZE)[: tokens // BLOCK_SIZE]
        ceilings = [fio(folder, m, size, huge) for m in ("write", "read") for huge in (0, 1)]
        assert cache.store(prompt, block_ids=blocks).wait() == tokens
        write = timed(client.flush)
        assert cache.locate(prompt).disk_tokens == tokens
        first, read = time_retrieve(cache, prompt, blocks)
        rates = size / write / 1e9, size / read / 1e9
        rounds.append((rates[0], *ceilings[:2], rates[1], *ceilings[2:], read * 1e3, read / first))
    return map(median, zip(*rounds[1:], strict=True))


def shapes(folder):
    print(f"Write-behind and retrieve with --disk-only, in GB/s, median of {ROUNDS}\n")
    columns = "write", "fio", "fio huge", "retrieve", "fio", "fio huge", "ms", "whole/1st"
    print(f"{'model':17} {'tokens':>6} {'MB':>7}", *(f"{column:>9}" for column in columns))
    with Daemon("--disk", folder, "--disk-size", "4GiB", "--disk-only", size="2GiB") as daemon:
        daemon.start().wait_until_grown()
        with kvdepot.connect(daemon.socket) as client:
            for name in MODELS:
                kv, layout, token_bytes = allocate(name)
                fill(kv)
                with client.attach(name, kv, layout) as cache:
                    for tokens in 256, 8000:
                        size = tokens * token_bytes
                        row = time_shape(client, cache, folder, tokens, size)
                        print(
                            f"{name:17} {tokens:6} {size / 1e6:7.1f}", *(f"{x:9.1f}" for x in row)
                        )


def larger_than_the_pool(folder):
    kv, layout, token_bytes = allocate("8B")
    fill(kv)
    prompt, size = np.arange(SLOTS), SLOTS * token_bytes
    blocks = np.random.default_rng().permutation(SLOTS // BLOCK_SIZE)
    with (
        Daemon("--disk", folder, "--disk-size", "4GiB", "--disk-only", size="256MiB") as daemon,
        kvdepot.connect(daemon.start().socket) as client,
    ):
        cache = client.attach("long", kv, layout)
        while cache.store(prompt, block_ids=blocks).wait() < SLOTS:
            client.flush()
        client.flush()
        rounds = [
            (
                *(fio(folder, "read", size, huge) for huge in (0, 1)),
                *time_retrieve(cache, prompt, blocks),
            )
            for _ in range(ROUNDS + 1)
        ]
    plain, huge, first, whole = map(median, zip(*rounds[1:], strict=True))
    print(
        f"{size / 1e9:.1f} GB through a pool of 256 MiB: {size / whole / 1e9:.1f} GB/s, "
        f"first layer at 1/{whole / first:.0f}; fio {plain:.1f}, with huge pages {huge:.1f}"
    )


def drop_from_page_cache(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def restarts(folder):
    """Chunks of 16 tokens and 8 KiB, in prompts of 1,000."""
    kv = [kvdepot.shared_empty((1000, 16, 256), np.uint8) for _ in range(2)]
    daemon = Daemon("--disk", folder, "--disk-size", "16GiB", size="1GiB")
    with daemon, kvdepot.connect(daemon.start().socket) as client:
        cache = client.attach("small", kv, "block token dim", chunk_size=16)
        daemon.wait_until_grown()
        empty, prompts = resident_bytes(daemon), 0
        for chunks in 100_000, 200_000, 400_000:
            start, before = time.perf_counter(), prompts
            for prompts in range(before + 1, chunks // 1000 + 1):
                assert cache.store(np.full(16_000, prompts), block_ids=range(1000)).wait()
                client.flush()
            rate = (prompts - before) * 1000 / (time.perf_counter() - start)
            assert client.status()["disks"][0]["chunks"] == chunks

            times = []
            for stop in daemon.kill, daemon.stop:
                stop()
                drop_from_page_cache(Path(folder) / "kvdepot.index")
                start = time.perf_counter()
                daemon.spawn()
                wait_until(lambda: cache.retrieve(np.full(16, 1), block_ids=[0]).wait().all())
                times.append((time.perf_counter() - start) * 1e3)
            daemon.wait_until_grown()
            print(
                f"{chunks} chunks, written at {rate:.0f}/s: start to first retrieve "
                f"{times[0]:.0f} ms after SIGKILL, {times[1]:.0f} ms after SIGTERM; "
                f"{(resident_bytes(daemon) - empty) / chunks:.0f} B of memory each"
            )
        before = cpu_seconds(daemon)
        time.sleep(10)
        print(f"CPU in 10 s idle: {(cpu_seconds(daemon) - before) * 1e3:.1f} ms")


if __name__ == "__main__":
    for bench in shapes, larger_than_the_pool, restarts:
        with tempfile.TemporaryDirectory(dir=[*sys.argv, "/var/tmp"][1]) as scratch:
            bench(scratch)
        print()
