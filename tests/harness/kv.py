"""KV memory in any layout on any device, with NumPy's indexing as the independent reference."""

import math
from dataclasses import dataclass, replace

import numpy as np

POISON = 0xEE


@dataclass(frozen=True)
class Shape:
    layout: str = "kv block token head dim"
    # The order in memory, if it is not that of `layout`.
    memory_order: str = ""
    layers: int = 3
    blocks: int = 48
    block_size: int = 8
    heads: int = 2
    dim: int = 32
    dtype: type = np.uint16
    # K and V as two tensors.
    separate: bool = False
    one_allocation: bool = False
    # Unused elements after each `dim`, and before each tensor.
    padding: int = 0
    offset: int = 0
    # Attached with no token axis.
    opaque: bool = False

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def slots(self):
        return self.blocks * self.block_size


HEAD_FIRST = Shape("block kv head token dim")
OPAQUE = Shape("block kv head token dim", opaque=True)
LAYOUTS = {
    "kv_first": Shape(),
    "block_first": Shape("block kv token head dim"),
    "head_before_token": HEAD_FIRST,
    "head_before_token_by_strides": Shape(memory_order="block kv head token dim"),
    "head_before_block": Shape("kv head block token dim"),
    "token_innermost": Shape("block head dim token", separate=True),
    "kv_inside_token": Shape("block token head kv dim"),
    "separate_k_and_v": Shape("block token head dim", separate=True),
    "one_allocation": Shape(one_allocation=True),
    "layer_axis": Shape("block layer kv token head dim"),
    "mla": Shape("block token dim", dim=576),
    "opaque": OPAQUE,
    "opaque_kv_first": Shape(opaque=True),
    "unpaged": Shape("block head token dim", blocks=3, block_size=150, separate=True),
    "blocks_of_one_token": Shape(blocks=300, block_size=1),
    "blocks_that_do_not_divide_chunks": HEAD_FIRST.but(block_size=7),
    "gaps_between_heads": Shape(padding=3),
    "odd_width_and_alignment": Shape(heads=3, dim=37, offset=1, one_allocation=True),
    "pieces_large_enough_for_dma": Shape(layers=2, blocks=16, heads=8, dim=513),
}


class Kv:
    """`get` and `put` work on the host's copy. `push` and `pull` move it to and from the device."""

    def __init__(self, device, shape):
        self.device, self.shape = device, shape
        names = shape.layout.split()
        order = (shape.memory_order or shape.layout).split()
        sizes = {
            "layer": shape.layers,
            "kv": 2,
            "block": shape.blocks,
            "token": shape.block_size,
            "head": shape.heads,
            "dim": shape.dim + shape.padding,
        }
        stored = [sizes[name] for name in order]
        itemsize = np.dtype(shape.dtype).itemsize
        tensor_bytes = (shape.offset + math.prod(stored)) * itemsize
        halves = 2 if shape.separate else 1
        count = halves * (1 if "layer" in names else shape.layers)
        share = count if shape.one_allocation else 1
        self.buffers = [device.allocate(tensor_bytes * share) for _ in range(count // share)]

        tensors, self._by_slot = [], []
        for i in range(count):
            buffer = self.buffers[i // share]
            raw = buffer.host[i % share * tensor_bytes :][:tensor_bytes].view(shape.dtype)
            array = raw[shape.offset :].reshape(stored)
            array = array[tuple(slice(shape.dim if name == "dim" else None) for name in order)]
            array = array.transpose([order.index(name) for name in names])
            tensors.append(buffer.tensor(array))
            array = np.moveaxis(array, [names.index("block"), names.index("token")], [0, 1])
            self._by_slot.append(array)
        self.tensors = [tuple(tensors[i : i + halves]) for i in range(0, count, halves)]
        self.width = sum(array[0, 0].size for array in self._by_slot)
        self.token_bytes = self.width * itemsize

    def attach(self, client, model="model", **options):
        shape = self.shape
        options = {"chunk_size": 32, **self.device.attach_options(), **options}
        if shape.opaque:
            options["block_size"] = shape.block_size
        layout = shape.layout.replace("token", "dim") if shape.opaque else shape.layout
        return client.attach(model, self.tensors, layout, **options)

    def get(self, slots):
        """One row for each slot."""
        at = np.divmod(np.asarray(slots, int), self.shape.block_size)
        return np.hstack([a[at].reshape(len(slots), a[0, 0].size) for a in self._by_slot])

    def put(self, slots, rows):
        at = np.divmod(np.asarray(slots, int), self.shape.block_size)
        column = 0
        for array in self._by_slot:
            part = rows[:, column : column + array[0, 0].size]
            array[at] = part.reshape(len(slots), *array.shape[2:])
            column += part.shape[1]

    def push(self, wait=True):
        for buffer in self.buffers:
            buffer.push(wait)

    def pull(self):
        for buffer in self.buffers:
            buffer.pull()

    def randomize(self, rng, wait=True):
        for buffer in self.buffers:
            buffer.host[:] = np.frombuffer(rng.bytes(len(buffer.host)), np.uint8)
        self.push(wait)

    def poison(self, wait=True):
        for buffer in self.buffers:
            buffer.host[:] = POISON
        self.push(wait)

    def write(self, slots, rows):
        self.put(slots, rows)
        self.push()

    def assert_only(self, slots=(), rows=None):
        """The device has `rows` in `slots`, and poison in every other byte."""
        for buffer in self.buffers:
            buffer.host[:] = POISON
        if len(slots):
            self.put(slots, rows)
        expected = [buffer.host.copy() for buffer in self.buffers]
        self.pull()
        for buffer, wanted in zip(self.buffers, expected, strict=True):
            assert np.array_equal(buffer.host, wanted), "wrong bytes"

    def rows_of(self, tokens):
        """KV that is a function of each token's prefix, as a model's is."""
        with np.errstate(over="ignore"):
            prefix = np.cumprod(
                np.asarray(tokens, np.uint64) * np.uint64(2654435762) + np.uint64(3)
            )
            mixed = prefix[:, None] * (
                np.arange(self.width, dtype=np.uint64) * 2 + 0x9E3779B97F4A7C15
            )
        return (mixed >> np.uint64(32)).astype(self.shape.dtype)

    def paged(self, rng, tokens):
        size = self.shape.block_size
        return (rng.permutation(self.shape.blocks)[:, None] * size + np.arange(size)).ravel()[
            :tokens
        ]

    def scattered(self, rng, tokens):
        return rng.permutation(self.shape.slots)[:tokens]

    def free(self):
        for buffer in self.buffers:
            buffer.free()
