"""An attached cache, with the checks that most tests make on it."""

import os
import subprocess
import sys

import numpy as np

import kvdepot
from harness.daemon import ROOT
from harness.kv import Kv


def prompt(number, tokens):
    """Prompts with different numbers share no prefix."""
    return np.arange(tokens) + number * 1000


def start_victim(daemon, *arguments):
    """Runs harness.victim until it is ready to be killed."""
    victim = subprocess.Popen(
        [sys.executable, "-m", "harness.victim", daemon.socket, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])},
    )
    assert victim.stdout.readline() == b"ready\n"
    return victim


class Worker:
    def __init__(self, client, device, shape, model="model", **options):
        self.client = client
        self.kv = Kv(device, shape)
        self.cache = self.kv.attach(client, model, **options)
        self.rng = np.random.default_rng(0)

    def compute(self, tokens):
        """Writes the KV of `tokens` to fresh slots, and returns them."""
        slots = self.kv.paged(self.rng, len(tokens))
        self.kv.write(slots, self.kv.rows_of(tokens))
        return slots

    def store(self, tokens, **options):
        return self.cache.store(tokens, self.compute(tokens), **options).wait()

    def store_after(self, skipped, tokens):
        """Starts a store whose first `skipped` slots hold poison."""
        slots = self.kv.paged(self.rng, len(tokens))
        self.kv.poison()
        self.kv.write(slots[skipped:], self.kv.rows_of(tokens)[skipped:])
        return self.cache.store(tokens, slots, np.arange(len(tokens)) >= skipped)

    def save(self, tokens, step=None, **options):
        """Stores `tokens`, `step` more at a time, and each time waits for the disk."""
        slots, step = self.compute(tokens), step or len(tokens)
        for end in range(step, len(tokens) + step, step):
            part = tokens[:end]
            assert self.cache.store(part, slots[:end], **options).wait() == len(part)
            self.client.flush()

    def is_served_by(self, daemon):
        """Whether its client, which is for it alone, has attached to this run of the daemon."""
        try:
            reached = self.client.status()["pid"] == daemon.process.pid
        except kvdepot.Error:
            return False
        # One that is never released is accepted only if it is attached, and stores nothing.
        probe = prompt(1 << 20, self.kv.shape.block_size)
        return reached and bool(
            self.cache.store(probe, range(len(probe)), released=0).wait_for_accept()
        )

    def start_retrieve(self, tokens, **options):
        """Poisons the memory, and returns the transfer and its slots."""
        slots = self.kv.paged(self.rng, len(tokens))
        self.kv.poison()
        return self.cache.retrieve(tokens, slots, **options), slots

    def check_retrieve(self, transfer, tokens, slots):
        """Checks every byte once the retrieve is done, and returns how many tokens it gave."""
        mask = transfer.wait()
        self.kv.assert_only(slots[mask], self.kv.rows_of(tokens)[mask])
        return int(mask.sum())

    def retrieve(self, tokens, **options):
        transfer, slots = self.start_retrieve(tokens, **options)
        return self.check_retrieve(transfer, tokens, slots)
