"""What the block manager's calls cost with few sequences held, and with many."""

import collections
import time

import numpy as np

import kvdepot
from harness.daemon import Daemon

HELD = 1_000, 100_000
BLOCK = 16
ROUNDS = 2_000
BATCH = 32
BEAMS = 4
CONTEXT = 100


class Case:
    """A manager that holds so many sequences of one block each."""

    def __init__(self, client, held):
        self.held = held
        pool = kvdepot.Pool([kvdepot.shared_empty((2, held + 1000, BLOCK, 1, 8), np.uint16)])
        self.manager = kvdepot.BlockManager(pool, zero=True)
        self.cache = client.attach(f"bench{held}", pool)
        self.rng = np.random.default_rng(0)
        self.times = collections.defaultdict(list)
        for sequence in range(held):
            self.manager.add(sequence, BLOCK)

    def time(self, name, call, *arguments, **options):
        start = time.perf_counter()
        result = call(*arguments, **options)
        self.times[name].append(time.perf_counter() - start)
        return result

    def round(self):
        """Replaces sequences from all over the batch, and leaves as much held as there was."""
        manager, timed = self.manager, self.time
        ids = self.rng.choice(self.held, BATCH, replace=False).tolist()
        one = ids[0]
        timed("free one block", manager.free, one)
        timed(f"add {CONTEXT} tokens, {BEAMS} beams", manager.add, one, CONTEXT, BEAMS)
        timed(f"step {BATCH} sequences", manager.step, sequences=ids)
        timed(f"block_table of {BATCH}", manager.block_table, ids)
        timed(f"pointer_table of {BATCH}", manager.pointer_table, ids)
        timed("slot_mapping", manager.slot_mapping, one)
        timed("reorder", manager.reorder, one, [0] * BEAMS)
        tokens = np.tile(self.rng.integers(1 << 30, size=CONTEXT), (BEAMS, 1))
        held = timed("swap_out", manager.swap_out, self.cache, one, tokens)
        back = timed("swap_in", manager.swap_in, self.cache, one, tokens)
        assert held == back == [CONTEXT] * BEAMS
        timed(f"step that finishes {BATCH}", manager.step, ids, sequences=[])
        for sequence in ids:
            manager.add(sequence, BLOCK)

    def step_all(self):
        """Seconds for each sequence, in a step of the whole batch that takes no block."""
        for sequence in range(self.held):
            self.manager.free(sequence)
            self.manager.add(sequence, 1)
        for _ in range(BLOCK - 1):
            start = time.perf_counter()
            self.manager.step()
            seconds = time.perf_counter() - start
            self.times["step of all, for each sequence"].append(seconds / self.held)


def main():
    with Daemon() as daemon, kvdepot.connect(daemon.start().socket) as client:
        cases = [Case(client, held) for held in HELD]
        # In turns, so that both see the same noise.
        for _ in range(ROUNDS):
            for case in cases:
                case.round()
        for case in cases:
            case.step_all()
    print(f"{'median µs, with sequences held':32}" + "".join(f"{held:>10,}" for held in HELD))
    for name in cases[0].times:
        medians = [np.median(case.times[name]) * 1e6 for case in cases]
        print(f"{name:32}" + "".join(f"{median:10.3f}" for median in medians))


if __name__ == "__main__":
    main()
