"""The block manager, against a simple model."""

import copy
import itertools
import weakref

import numpy as np
import pytest
import torch

import kvdepot
from harness.cpu import Cpu
from harness.kv import LAYOUTS, Shape
from harness.paged import SIZE
from harness.worker import prompt


class Model:
    """Each beam is a list of tokens, none of which is used twice. So a block is known by the last
    token in it, and nothing needs counting."""

    def __init__(self, size):
        self.size = size
        self.sequences = {}

    def blocks_of(self, tokens):
        return [tokens[at : at + self.size][-1] for at in range(0, len(tokens), self.size)]

    def used(self):
        beams = itertools.chain(*self.sequences.values())
        return len({block for tokens in beams for block in self.blocks_of(tokens)})


class RandomRun:
    """Makes each call on the manager and on the model. The hosts' copies of the pools are what the
    device's should be, down to the bytes between slots."""

    def __init__(self, paged, zero, seed):
        self.paged, self.manager, self.zero = paged, paged.manager, zero
        self.rng = np.random.default_rng(seed)
        self.size = self.manager.block_size
        self.model = Model(self.size)
        self.fresh = itertools.count(1)
        self.places = {}  # the manager's id for each of the model's blocks
        self.refusals = self.copies = 0

    def add(self, after):
        sequence = next(self.fresh) << 40
        length, beams = self.rng.integers(3 * self.size + 1), self.rng.integers(1, 4)
        after[sequence] = [list(itertools.islice(self.fresh, length))] * beams
        return lambda: self.manager.add(sequence, length, beams)

    def free(self, after):
        sequence = self.rng.choice(list(after))
        del after[sequence]
        return lambda: self.manager.free(sequence)

    def reorder(self, after):
        sequence = self.rng.choice(list(after))
        parents = self.rng.integers(len(after[sequence]), size=self.rng.integers(1, 5))
        after[sequence] = [after[sequence][parent] for parent in parents]
        return lambda: self.manager.reorder(sequence, parents)

    def step(self, after):
        chosen = self.rng.permutation(list(after))[1:] if self.rng.random() < 0.3 else None
        finished = [sequence for sequence in after if self.rng.random() < 0.05]
        growing = [s for s in (after if chosen is None else chosen) if s not in finished]
        for sequence in finished:
            del after[sequence]
        for sequence in growing:
            after[sequence] = [[*tokens, next(self.fresh)] for tokens in after[sequence]]

        def call():
            slots = self.manager.step(finished, sequences=chosen)
            for sequence, row in zip(growing, slots.tolist(), strict=True):
                beams = range(len(after[sequence]))
                last = [self.manager.slot_mapping(sequence, beam)[-1] for beam in beams]
                assert row == last + [-1] * (len(row) - len(last))

        return call

    def turn(self):
        choices = [self.add, self.add, self.free, self.reorder, self.reorder, *[self.step] * 5]
        choose = self.rng.choice(choices) if self.model.sequences else self.add
        after = copy.deepcopy(self.model)
        call = choose(after.sequences)
        if after.used() > self.manager.blocks:
            self.refusals += 1
            with self.paged.refuses(kvdepot.OutOfBlocks, "out of blocks"):
                call()
        else:
            call()
            self.model = after
        before, self.places = self.places, self.check_tables()
        self.check_bytes(before)

    def check_tables(self):
        manager, sequences = self.manager, self.model.sequences
        assert manager.batch == list(sequences)
        assert manager.lengths().tolist() == [len(beams[0]) for beams in sequences.values()]
        assert manager.free_blocks == manager.blocks - self.model.used()
        table, places = manager.block_table(), {}
        for row, (sequence, beams) in enumerate(sequences.items()):
            for beam, tokens in enumerate(beams):
                blocks = self.model.blocks_of(tokens)
                ids = table[row, beam, : len(blocks)]
                for block, place in zip(blocks, ids.tolist(), strict=True):
                    assert places.setdefault(block, place) == place
                slots = self.slots_of(ids)[: len(tokens)]
                assert np.array_equal(manager.slot_mapping(sequence, beam), slots)
                ids[:] = 0
        assert not table.any()
        assert len(set(places.values())) == len(places)
        return places

    def slots_of(self, ids):
        return (np.reshape(ids, (-1, 1)) * self.size + np.arange(self.size)).ravel()

    def check_bytes(self, before):
        """Checks what the call did to memory, and then writes the new tokens as an engine would."""
        beams = list(itertools.chain(*self.model.sequences.values()))
        sources = {}
        for tokens in beams:
            for block in set(self.model.blocks_of(tokens)) - set(before):
                at = tokens.index(block)
                sources[self.places[block]] = before.get(tokens[at - 1]) if at % self.size else None
        self.copies += sum(source not in (None, place) for place, source in sources.items())
        for kv in self.paged.kvs:
            for place, source in sources.items():
                if source is not None:
                    kv.put(self.slots_of(place), kv.get(self.slots_of(source)))
                elif self.zero:
                    kv.put(self.slots_of(place), np.zeros((self.size, kv.width)))
            expected = [buffer.host.copy() for buffer in kv.buffers]
            kv.pull()
            assert all(map(np.array_equal, expected, (buffer.host for buffer in kv.buffers)))
            for tokens in beams:
                slots = self.slots_of([self.places[b] for b in self.model.blocks_of(tokens)])
                slots, rows = slots[: len(tokens)], kv.rows_of(tokens)
                old = max((i + 1 for i, token in enumerate(tokens) if token in before), default=0)
                assert np.array_equal(kv.get(slots[:old]), rows[:old])
                kv.put(slots[old:], rows[old:])
            kv.push()


@pytest.mark.parametrize(("seed", "zero"), [(1, True), (2, False), (3, True)])
def test_random_calls_on_pools_of_three_widths_match_a_model(device, new_paged, seed, zero):
    shapes = [
        Shape(layers=2, blocks=24, block_size=4),
        Shape("block token dim", layers=1, blocks=26, block_size=4, dim=5, dtype=np.uint8),
        Shape("block layer kv head token dim", blocks=24, block_size=4, heads=3, dim=8),
    ]
    run = RandomRun(new_paged(device, *shapes, zero=zero), zero, seed)
    for _ in range(1000 if device.kind == "cpu" else 150):
        run.turn()
    assert run.refusals > 0
    assert run.copies > 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_zeroing_and_copying_touch_just_their_blocks_in_any_layout(new_paged, layout):
    shape = LAYOUTS[layout]
    run = RandomRun(new_paged(Cpu(), shape.but(blocks=12)), True, seed=4)
    for _ in range(60):
        run.turn()
    assert run.copies > 0 or shape.block_size == 1


@pytest.mark.parametrize(
    "layout", ["kv_first", "head_before_token", "separate_k_and_v", "layer_axis", "mla"]
)
def test_pointer_tables_point_at_each_blocks_k_and_v(device, new_paged, layout):
    shape = LAYOUTS[layout]
    paged = new_paged(device, Shape(layers=1, dim=8), shape)
    paged.search(1, SIZE + 1, [[0, 0]])
    paged.manager.add(2, 3 * SIZE)
    names, tensors = shape.layout.split(), paged.kvs[1].tensors

    def address(layer, half, block):
        tensor = tensors[0 if "layer" in names else layer][half if shape.separate else 0]
        on_cpu = device.kind == "cpu"
        start, like = (tensor.ctypes.data, tensor) if on_cpu else (tensor.address, tensor.like)
        index = {"layer": layer, "kv": half, "block": int(block)}
        return start + sum(index.get(n, 0) * s for n, s in zip(names, like.strides, strict=True))

    blocks = paged.manager.block_table([2, 1])
    for layer in range(shape.layers):
        expected = np.zeros((2, 2, 2, 5), np.int64)
        for (row, beam, count), half in itertools.product(
            [(0, 0, 3), (1, 0, 2), (1, 1, 2)], [0, 1]
        ):
            ids = blocks[row, beam, :count]
            expected[row, beam, half, :count] = [address(layer, half, block) for block in ids]
        table = paged.manager.pointer_table([2, 1], pool=1, layer=layer, max_blocks=5)
        assert table.dtype == np.int64
        assert np.array_equal(table, expected)


def test_zeroing_and_copying_queue_behind_the_workers_stream(cuda_device, new_paged):
    paged = new_paged(cuda_device)
    manager, kv, tokens = paged.manager, paged.kvs[0], prompt(1, 3)
    manager.add(1, 3, beams=2)
    cuda_device.synchronize()
    with cuda_device.busy():
        kv.put(manager.slot_mapping(1), kv.rows_of(tokens))
        kv.push(wait=False)
        manager.step()
        manager.add(2, SIZE)
    kv.pull()
    for beam in 0, 1:
        assert np.array_equal(kv.get(manager.slot_mapping(1, beam)[:3]), kv.rows_of(tokens))
    assert not kv.get(manager.slot_mapping(2)).any()


def test_step_counts_the_blocks_of_finished_sequences_as_free(new_paged):
    paged = new_paged(Cpu(), Shape(blocks=3))
    manager = paged.manager
    for sequence, beams in (1, 2), (2, 1), (3, 1):
        manager.add(sequence, SIZE, beams)
    with paged.refuses(kvdepot.OutOfBlocks, "3 needed, but 1 of 3 free"):
        manager.step([3])
    assert manager.step([2, 3]).shape == (1, 2)
    assert (manager.batch, manager.free_blocks) == ([1], 0)


def test_manager_keeps_its_tensors_alive():
    tensor = kvdepot.shared_empty((2, 4, 4, 1, 8), np.uint8)
    manager, alive = kvdepot.BlockManager(kvdepot.Pool([tensor])), weakref.ref(tensor)
    del tensor
    assert alive() is not None
    del manager
    assert alive() is None


BAD_CALLS = [
    ("sequence names 1", lambda m, c: m.add(1, 5)),
    ("sequence has the id -1", lambda m, c: m.add(-1, 5)),
    ("sequence has the id 'a'", lambda m, c: m.free("a")),
    ("sequence names 9", lambda m, c: m.free(9)),
    ("context_length", lambda m, c: m.add(9, -1)),
    ("beams is 0", lambda m, c: m.add(9, 5, 0)),
    ("beams is 1025", lambda m, c: m.add(9, 5, 1025)),
    ("finished names 9", lambda m, c: m.step([1, 9])),
    ("finished names 1 twice", lambda m, c: m.step([1, 1])),
    ("finished has the id True", lambda m, c: m.step([True])),
    ("finished has the id True", lambda m, c: m.step(np.ones(1, bool))),
    ("finished must be a list", lambda m, c: m.step(None)),
    ("sequences names 9", lambda m, c: m.step([1], sequences=[9])),
    ("sequences must be a list", lambda m, c: m.lengths(1)),
    (r"parents\[1\] is 2", lambda m, c: m.reorder(1, [0, 2])),
    ("parents is 0", lambda m, c: m.reorder(1, [])),
    ("parents is 0.5", lambda m, c: m.reorder(1, [0.5])),
    ("beam is 2", lambda m, c: m.slot_mapping(1, 2)),
    ("max_blocks is 1", lambda m, c: m.block_table(max_blocks=1)),
    ("max_blocks is 4294967295", lambda m, c: m.pointer_table(max_blocks=2**32 - 1)),
    ("pool is 1", lambda m, c: m.pointer_table(pool=1)),
    ("layer is 3", lambda m, c: m.pointer_table(layer=3)),
    ("cache must be", lambda m, c: m.swap_out(None, 1, [[1], [1]])),
    ("tokens has 1 beams", lambda m, c: m.swap_out(c, 1, [1])),
    ("tokens has 2 beams of 11", lambda m, c: m.swap_out(c, 1, np.ones((2, 11), int))),
    ("differ in a block", lambda m, c: m.swap_out(c, 1, [[1], [2]])),
    (r"tokens\[1\] has 2", lambda m, c: m.swap_in(c, 9, [[1], [1, 2]])),
    ("tokens must be", lambda m, c: m.swap_in(c, 9, None)),
    ("tokens must be", lambda m, c: m.swap_in(c, 9, "text")),
    ("sequence names 1", lambda m, c: m.swap_in(c, 1, [1])),
    ("salt", lambda m, c: m.swap_in(c, 9, [1], salt="s" * 5000)),
    ("timeout", lambda m, c: m.swap_in(c, 9, [1], timeout=-1)),
]


@pytest.mark.parametrize(("message", "call"), BAD_CALLS)
def test_bad_argument_is_named_and_changes_nothing(daemon, new_paged, connect, message, call):
    paged = new_paged()
    paged.manager.add(1, 10, beams=2)
    with paged.refuses(ValueError, message):
        call(paged.manager, paged.attach(connect(daemon)))


def test_unfit_pools_are_refused():
    def pool(size=4, **options):
        return kvdepot.Pool([kvdepot.shared_empty((2, 4, size, 1, 8), np.uint8)], **options)

    for pools, message in [
        ([], "pools must be"),
        (pool().kv, "pools must be"),
        ([pool(), pool(8)], r"pools\[1\] has blocks of 8"),
        (pool(window=4), r"pools\[0\] has a window"),
        (pool(layout="block token"), "layout names 2"),
        (kvdepot.Pool([np.zeros((2, 4, 4, 1, 8))]), "shared_empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            kvdepot.BlockManager(pools)


def test_torch_tensors_serve_as_pools_and_as_arguments(daemon, torch_device, connect):
    shape = (2, 6, 4, 1, 8)
    if torch_device == "cpu":
        kv = kvdepot.shared_empty(shape, torch.bfloat16).fill_(1)
    else:
        kv = torch.ones(shape, dtype=torch.bfloat16, device=torch_device)
    manager, by_slot = kvdepot.BlockManager(kvdepot.Pool([kv]), zero=True), kv.flatten(1, 2)
    cache = connect(daemon).attach("model", [kv])
    manager.add(1, 2)
    by_slot[:, manager.slot_mapping(1)] = 5
    manager.reorder(1, torch.zeros(2, dtype=torch.int64, device=torch_device))
    manager.step(sequences=torch.tensor([1]))
    tokens = torch.tensor([[1, 2, 3], [1, 2, 4]], device=torch_device)
    assert manager.swap_out(cache, 1, tokens) == [3, 3]
    kv.fill_(1)
    assert manager.swap_in(cache, 1, tokens[0]) == [3]
    assert by_slot[1, manager.slot_mapping(1), 0, 7].tolist() == [5, 5, 0]
    assert manager.pointer_table()[0, 0, 1, 0] == kv[1, manager.block_table().item()].data_ptr()
