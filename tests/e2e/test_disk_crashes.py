"""Kills and power cuts at random moments under load. --crash-rounds sets how many."""

import contextlib
import threading

import numpy as np
import pytest

import kvdepot
from harness.daemon import cli, wait_until
from harness.kv import Shape
from harness.worker import prompt

SHAPES = Shape(layers=4, dim=37), Shape("block kv head token dim", layers=5, dim=64)
# The prompts in use. A prompt has at most 400 KiB on disk, so these are never the ones to go.
RECENT = 4


class Load:
    """Stores, retrieves and clears, and notes what the daemon has vouched for."""

    def __init__(self, workers, seed):
        self.workers, self.rng = workers, np.random.default_rng(seed)
        self.client = workers[0].client
        self.prompts = []
        # Numbers of prompts: stored whole in this run, reported as on disk, and cleared.
        self.stored, self.on_disk, self.cleared = set(), set(), set()
        self.checked_on_disk = 0

    def of(self, number):
        return self.workers[number % 2], self.prompts[number]

    def recent(self):
        return range(len(self.prompts))[-RECENT:]

    def step(self):
        """Raises kvdepot.Error once the daemon is gone."""
        self.prompts.append(prompt(len(self.prompts), self.rng.integers(1, 128)))
        number = len(self.prompts) - 1
        worker, tokens = self.of(number)
        if worker.store(tokens) == len(tokens):
            self.stored.add(number)
        worker, tokens = self.of(self.rng.choice(self.recent()))
        transfer, slots = worker.start_retrieve(tokens)
        if transfer.wait().any():
            worker.check_retrieve(transfer, tokens, slots)

        luck = self.rng.random()
        if luck < 0.3:
            self.client.flush()
        elif luck < 0.32:
            doomed = set(range(0, len(self.prompts), 2))
            self.stored -= doomed
            self.on_disk -= doomed
            self.client.clear("0")
            self.cleared = doomed
        status = self.client.status()
        if status["unwritten_chunks"] == status["totals"]["dropped_writes"] == 0:
            self.on_disk |= self.stored

    def run_until_the_daemon_is_gone(self):
        self.stored = set()
        with contextlib.suppress(kvdepot.Error):
            while True:
                self.step()

    def check(self, everything):
        """What a lookup finds must come back exactly: a crash leaves no damaged chunk."""
        for number in range(len(self.prompts))[-100:] if everything else self.recent():
            worker, tokens = self.of(number)
            held = worker.cache.lookup(tokens)
            assert worker.retrieve(tokens) == held
            assert not (held and number in self.cleared)
            if number in self.on_disk and number in self.recent():
                assert held == len(tokens)
                self.checked_on_disk += 1
        if everything:
            self.on_disk = set()  # this has changed the order of use


@pytest.fixture
def rounds(request):
    return request.config.getoption("--crash-rounds")


@pytest.fixture
def start_load(new_worker):
    def start_load(daemon, seed):
        workers = [new_worker(daemon, shape=s, model=str(i)) for i, s in enumerate(SHAPES)]
        return Load(workers, seed)

    return start_load


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("mode", [[], ["--disk-only"]])
def test_sigkill_loses_nothing_that_was_reported_on_disk(
    start_daemon, new_disk, start_load, rng, rounds, mode
):
    disks = new_disk(5 << 20), new_disk(5 << 20)
    daemon = start_daemon(*disks[0].arguments, *disks[1].arguments, *mode, size="4MiB")
    load = start_load(daemon, seed=len(mode))
    for number in range(rounds):
        killer = threading.Timer(rng.uniform(0, 0.15), daemon.process.kill)
        killer.start()
        load.run_until_the_daemon_is_gone()
        killer.join()
        assert daemon.process.wait() == -9, daemon.log()
        assert all(disk.bytes_taken() <= disk.size for disk in disks)
        daemon.restart(*load.workers)
        load.check(everything=number % 5 == 4)
    print(f"{len(load.prompts)} prompts, {load.checked_on_disk} checked as on disk")
    assert load.checked_on_disk > 0
    daemon.stop()
    assert cli("disk", "verify", *(disk.path for disk in disks)).returncode == 0


@pytest.mark.timeout(3600)
def test_power_cut_gives_misses_and_never_wrong_bytes(start_daemon, new_disk, start_load, rounds):
    disk = new_disk("5MiB")
    daemon = start_daemon(*disk.arguments, "--disk-only", faulty=True)
    load = start_load(daemon, seed=2)
    for number in range(rounds):
        daemon.stop()
        daemon.env = {"KVDEPOT_POWER_SEED": str(number)}
        daemon.spawn()
        wait_until(lambda: daemon.process.poll() or daemon.attached(load.workers))
        load.run_until_the_daemon_is_gone()
        assert daemon.process.wait() == -9, daemon.log()
        daemon.env = {}
        daemon.restart(*load.workers)
        load.check(everything=number % 5 == 4)
    print(f"{len(load.prompts)} prompts, {load.checked_on_disk} checked as on disk")
    assert load.checked_on_disk > 0
