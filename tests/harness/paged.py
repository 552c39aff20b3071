"""A block manager over pools of known contents."""

import contextlib
import itertools

import numpy as np
import pytest

import kvdepot
from harness.kv import Kv, Shape
from harness.worker import prompt

SIZE = Shape().block_size


class Paged:
    """A block manager, and the memory of its pools."""

    def __init__(self, device, shapes, zero):
        self.device = device
        self.kvs = [Kv(device, shape) for shape in shapes]
        self.pools = [
            kvdepot.Pool(
                kv.tensors,
                shape.layout.replace("token", "dim") if shape.opaque else shape.layout,
                block_size=shape.block_size,
            )
            for kv, shape in zip(self.kvs, shapes, strict=True)
        ]
        self.manager = kvdepot.BlockManager(self.pools, zero=zero, **device.attach_options())
        self.poison()

    def attach(self, client, **options):
        options |= self.device.attach_options()
        return client.attach("model", self.pools, chunk_size=32, **options)

    def poison(self):
        for kv in self.kvs:
            kv.poison()

    def compute(self, sequence, beams, starts=None):
        """Writes the KV of each beam's tokens, from its start on."""
        for kv in self.kvs:
            kv.pull()
            for beam, tokens in enumerate(beams):
                part = slice(starts[beam] if starts else 0, len(tokens))
                kv.put(self.manager.slot_mapping(sequence, beam)[part], kv.rows_of(tokens)[part])
            kv.push()

    def search(self, sequence, context, steps):
        """Runs a beam search whose `steps` give each beam's parent. Returns the beams' tokens."""
        beams, fresh = [prompt(sequence, context).tolist()], itertools.count(1 << 20)
        self.manager.add(sequence, context)
        self.compute(sequence, beams)
        for parents in steps:
            self.manager.reorder(sequence, parents)
            self.manager.step(sequences=[sequence])
            beams = [[*beams[parent], next(fresh)] for parent in parents]
            self.compute(sequence, beams, [len(tokens) - 1 for tokens in beams])
        return beams

    def assert_holds(self, sequence, beams, counts=None):
        """Each beam has the KV of so many leading tokens, and zeros in its other slots."""
        for kv in self.kvs:
            kv.pull()
            for beam, tokens in enumerate(beams):
                rows = kv.rows_of(tokens)
                rows[counts[beam] if counts else len(tokens) :] = 0
                assert np.array_equal(kv.get(self.manager.slot_mapping(sequence, beam)), rows)

    def state(self):
        manager = self.manager
        tables = manager.lengths().tolist(), manager.block_table().tolist()
        return manager.batch, manager.free_blocks, tables

    @contextlib.contextmanager
    def refuses(self, error, match):
        before = self.state()
        with pytest.raises(error, match=match):
            yield
        assert self.state() == before
