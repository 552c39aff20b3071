"""The reference workload through Python, as `kvdepot bench` runs it through C++."""

import argparse
import ctypes
import json
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
import torch

import kvdepot
from harness.daemon import Daemon

BLOCKS, BLOCK_SIZE, HEADS, HEAD_SIZE = 1000, 16, 8, 128
PROMPT_TOKENS, COPY_REQUESTS, LOOKUP_REQUESTS = 2000, 4, 8
LAYER = (2, BLOCKS, BLOCK_SIZE, HEADS, HEAD_SIZE)
TOKEN_BYTES = 2 * HEADS * HEAD_SIZE * 2  # per layer


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


class CpuCeiling:
    def __init__(self, size):
        self.cores = len(os.sched_getaffinity(0))
        self.name = f"CPU, {self.cores} cores"
        self.threads = ThreadPoolExecutor(self.cores)
        self.buffers = [mmap.mmap(-1, size, mmap.MAP_PRIVATE) for _ in range(2)]
        for buffer in self.buffers:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            np.frombuffer(buffer, np.uint8).fill(1)

    def copy(self, test, size):
        to, source = (np.frombuffer(buffer, np.uint8).ctypes.data for buffer in self.buffers)
        share = size // self.cores // 4096 * 4096
        starts = [core * share for core in range(self.cores)]
        parts = zip(starts, [*starts[1:], size], strict=True)
        jobs = [self.threads.submit(ctypes.memmove, to + a, source + a, b - a) for a, b in parts]
        for job in jobs:
            job.result()


class GpuCeiling:
    def __init__(self, size):
        self.name = torch.cuda.get_device_name()
        self.host = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        self.device = self.host.cuda()

    def copy(self, test, size):
        to, source = (self.host, self.device) if test == "store" else (self.device, self.host)
        to[:size].copy_(source[:size], non_blocking=True)
        torch.cuda.synchronize()


class Workload:
    def __init__(self, client, kv, save_unfull_chunk, slots):
        self.kv, self.rng = kv, np.random.default_rng()
        self.cache = client.attach("bench", kv, save_unfull_chunk=save_unfull_chunk)
        self.kept = PROMPT_TOKENS if save_unfull_chunk else PROMPT_TOKENS // 256 * 256
        self.unit = BLOCK_SIZE if slots == "paged" else 1

    def draw_slots(self):
        units = self.rng.permutation(BLOCKS * BLOCK_SIZE // self.unit)
        return (units[:, None] * self.unit + np.arange(self.unit)).reshape(-1, PROMPT_TOKENS)

    def draw(self, count):
        prompts = self.rng.integers(128_000, size=(count, PROMPT_TOKENS), dtype=np.int32)
        return [(tokens, self.draw_slots()[0]) for tokens in prompts]

    def store(self, requests):
        storers = [self.cache.store_layer(*request) for request in requests]
        for _ in zip(*storers, strict=True):
            pass
        for tokens, _ in requests:
            assert self.cache.lookup(tokens) == self.kept, "a store was dropped"

    def retrieve(self, requests):
        start = time.perf_counter()
        ticks = zip(*[self.cache.retrieve_layer(*request) for request in requests], strict=True)
        next(ticks)
        self.first_layer = time.perf_counter() - start
        *_, masks = ticks
        assert all(mask[self.kept - 1] for mask in masks), "a retrieve missed"

    def verify(self):
        prompts = [tokens for tokens, _ in self.draw(COPY_REQUESTS)]
        source, target = (self.draw_slots()[:COPY_REQUESTS] for _ in range(2))
        layers = [layer.flatten(1, 2).flatten(2).view(torch.int64) for layer in self.kv]
        pattern = torch.randint_like(layers[0], 1, 1 << 62)
        for number, layer in enumerate(layers):
            torch.add(pattern, number, out=layer)
        self.store(list(zip(prompts, source, strict=True)))
        for layer in layers:
            layer.zero_()
        self.retrieve(list(zip(prompts, target, strict=True)))
        source, target = (slots[:, : self.kept].ravel() for slots in (source, target))
        for number, layer in enumerate(layers):
            assert torch.equal(layer[:, target], pattern[:, source] + number), "wrong bytes"
            assert layer.count_nonzero() == layer[:, target].numel(), "stray bytes"

    def time_copies(self, test, ceiling, rounds):
        size = TOKEN_BYTES * len(self.kv) * self.kept * COPY_REQUESTS
        samples, self.first_layer = [], 0
        for _ in range(rounds + 1):
            requests = self.draw(COPY_REQUESTS)
            if test == "retrieve":
                self.store(requests)
            best = timed(ceiling.copy, test, size)
            samples.append((best, timed(getattr(self, test), requests), self.first_layer))
        best, whole, first_layer = map(median, zip(*samples[1:], strict=True))
        return {
            "bytes": size,
            "gb_per_s": size / whole / 1e9,
            "ceiling_gb_per_s": size / best / 1e9,
            "of_ceiling": best / whole,
            **({"first_layer_of_whole": first_layer / whole} if test == "retrieve" else {}),
        }

    def time_lookups(self, rounds):
        requests = self.draw(LOOKUP_REQUESTS)
        self.store(requests)
        prompts, cache = [tokens for tokens, _ in requests], self.cache
        works = [
            lambda: [cache.lookup_batch(()) for _ in prompts],
            lambda: [cache.lookup(tokens) for tokens in prompts],
            lambda: cache.lookup_batch(prompts),
        ]
        assert works[1]() == works[2]() == [self.kept] * LOOKUP_REQUESTS
        samples = [[timed(work) / len(prompts) for work in works] for _ in range(rounds * 20)]
        empty, single, batched = map(median, zip(*samples, strict=True))
        return {
            "us_per_request": single * 1e6,
            "batched_us_per_request": batched * 1e6,
            "empty_round_trip_us": empty * 1e6,
            "of_empty_round_trip": single / empty,
        }


def measure(kv, ceiling, rounds):
    for tests, mebibytes in (["store", "retrieve"], 48), (["lookup"], 96):
        with Daemon(size=f"{mebibytes * len(kv)}MiB") as daemon:
            daemon.start().wait_until_grown()
            for unfull in True, False:
                for slots in ["paged"] if tests == ["lookup"] else ["paged", "scattered"]:
                    with kvdepot.connect(daemon.socket) as client:
                        workload = Workload(client, kv, unfull, slots)
                        row = {"tier": "host", "save_unfull_chunk": unfull}
                        if tests == ["lookup"]:
                            yield {"test": "lookup", **row, **workload.time_lookups(rounds)}
                            continue
                        workload.verify()
                        for test in tests:
                            times = workload.time_copies(test, ceiling, rounds)
                            yield {"test": test, "slots": slots, **row, **times}


def show(row):
    unfull = "kept" if row["save_unfull_chunk"] else "left"
    text = f"{row['test']:9} {row.get('slots', ''):10} {unfull:7} "
    if row["test"] == "lookup":
        text += (
            "{us_per_request:6.1f} us   {empty_round_trip_us:6.1f} us   "
            "{of_empty_round_trip:6.2f}x  {batched_us_per_request:.1f} us each in a batch"
        ).format(**row)
    else:
        text += "{gb_per_s:6.1f} GB/s {ceiling_gb_per_s:6.1f} GB/s {of_ceiling:7.0%}".format(**row)
    if "first_layer_of_whole" in row:
        text += f"  first layer at 1/{1 / row['first_layer_of_whole']:.0f}"
    print(text, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    size = TOKEN_BYTES * options.layers * PROMPT_TOKENS * COPY_REQUESTS
    has_gpu = kvdepot.BUILT_WITH_CUDA and torch.cuda.is_available()
    if options.device == "cuda" or (options.device == "auto" and has_gpu):
        kv = [
            torch.empty(LAYER, dtype=torch.bfloat16, device="cuda") for _ in range(options.layers)
        ]
        ceiling = GpuCeiling(size)
    else:
        kv = [kvdepot.shared_empty(LAYER, torch.bfloat16) for _ in range(options.layers)]
        ceiling = CpuCeiling(size)

    rows = measure(kv, ceiling, options.rounds)
    if options.json:
        report = {"device": ceiling.name, "layers": options.layers, "rounds": options.rounds}
        print(json.dumps({**report, "rows": list(rows)}, indent=2))
        return
    print(
        f"Reference workload through Python on {ceiling.name}: {options.layers} layers, "
        f"host tier, median of {options.rounds}\n\n"
        f"{'test':9} {'slots':10} {'unfull':7} {'kvdepot':>11} {'ceiling':>11} {'ratio':>7}"
    )
    for row in rows:
        show(row)


if __name__ == "__main__":
    main()
