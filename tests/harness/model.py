"""A worker with several pools, which checks that a retrieve writes what is needed and no more."""

import multiprocessing
from dataclasses import dataclass

import numpy as np

import kvdepot
from harness.cpu import Cpu
from harness.cuda import Gpu
from harness.kv import Kv, Shape


@dataclass(frozen=True)
class Part:
    """One pool of a model."""

    shape: Shape
    window: int | None = None
    recurrent: bool = False
    steps: tuple | None = None

    def needed(self, begin, end):
        """The tokens whose slots a retrieve from `begin` to `end` writes."""
        reach = self.shape.block_size if self.recurrent else self.window or end
        first = max(begin, end - reach)
        return np.arange(first - first % self.shape.block_size * self.shape.opaque, end)


class Model:
    """`weights` stands for the part of the model that it has: equal weights give equal bytes."""

    def __init__(self, socket, device, parts, weights=0, **options):
        device = Cpu() if device == "cpu" else Gpu()
        self.client, self.parts, self.weights = kvdepot.connect(socket), parts, weights
        self.kvs = [Kv(device, part.shape) for part in parts]
        self.rng = np.random.default_rng(weights)
        pools = [
            kvdepot.Pool(
                kv.tensors,
                part.shape.layout.replace("token", "dim" if part.shape.opaque else "token"),
                block_size=part.shape.block_size,
                window=part.window,
                recurrent=part.recurrent,
                steps=part.steps,
            )
            for part, kv in zip(parts, self.kvs, strict=True)
        ]
        options = {"chunk_size": 32, **device.attach_options(), **options}
        self.cache = self.client.attach("model", pools, **options)

    def key_space(self):
        return self.cache.key_space

    def rows_of(self, pool, tokens):
        return self.kvs[pool].rows_of(np.asarray(tokens) + 7919 * (16 * self.weights + pool))

    def draw_slots(self, tokens):
        for kv in self.kvs:
            kv.poison()
        return [kv.paged(self.rng, len(tokens)) for kv in self.kvs]

    def store(self, *arguments, **options):
        return self.start_store(*arguments, **options).wait()

    def start_store(self, tokens, snapshots=(), window_from=0, skip=0, **options):
        """It has the states after `snapshots`, and the window pools' tokens from `window_from`."""
        slots, positions = self.draw_slots(tokens), np.arange(len(tokens))
        for pool, (part, kv) in enumerate(zip(self.parts, self.kvs, strict=True)):
            has = positions >= max(skip, window_from if part.window else 0)
            if part.recurrent:
                size = part.shape.block_size
                has &= np.isin((positions // size + 1) * size, snapshots)
            kv.write(slots[pool][has], self.rows_of(pool, tokens)[has])
            slots[pool][~has] = -1
        return self.cache.store(tokens, slots, positions >= skip, **options)

    def retrieve(self, tokens, skip=0, **options):
        """Returns the token at which the hit ends, or 0."""
        slots = self.draw_slots(tokens)
        mask = self.cache.retrieve(tokens, slots, np.arange(len(tokens)) >= skip, **options).wait()
        got = np.flatnonzero(mask)
        for pool, (part, kv) in enumerate(zip(self.parts, self.kvs, strict=True)):
            needed = part.needed(got[0], got[-1] + 1) if len(got) else got
            kv.assert_only(slots[pool][needed], self.rows_of(pool, tokens)[needed])
        return int(got[-1] + 1) if len(got) else 0

    def close(self):
        self.client.close()
        for kv in self.kvs:
            kv.free()


def _serve(pipe, arguments, options):
    model = Model(*arguments, **options)
    while call := pipe.recv():
        name, positional, named = call
        pipe.send(getattr(model, name)(*positional, **named))
    model.close()


class Rank:
    """A Model in a process of its own. One that fails prints why, and the call raises EOFError."""

    def __init__(self, *arguments, **options):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, arguments, options))
        self.process.start()
        theirs.close()

    def __getattr__(self, name):
        def call(*positional, **named):
            self.pipe.send((name, positional, named))
            return self.pipe.recv()

        return call

    def close(self):
        if self.process.is_alive():
            self.pipe.send(None)
        self.process.join()
