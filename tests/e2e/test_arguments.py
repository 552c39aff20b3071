"""Arguments in every usual form work, and bad ones are refused by name before any copy."""

import numpy as np
import pytest

import kvdepot
from harness.kv import Shape
from harness.worker import prompt

GOOD = {"tokens": [1, 2, 3], "slot_mapping": [0, 1, 2]}
BAD_TRANSFERS = [
    ({"slot_mapping": [0, 1, 384]}, r"slot_mapping\[2\] is 384, but the pool has 384 slots"),
    ({"slot_mapping": np.array([0, -1, 2])}, r"slot_mapping\[1\] is -1"),
    ({"slot_mapping": np.array([0, 1, 1 << 32])}, r"slot_mapping\[2\] is 4294967296"),
    ({"slot_mapping": [0, 1]}, "slot_mapping has 2 entries, but tokens has 3"),
    ({"slot_mapping": None}, "slot_mapping and block_ids"),
    ({"block_ids": [0]}, "slot_mapping and block_ids"),
    ({"slot_mapping": None, "block_ids": []}, "block_ids has 0 entries"),
    ({"slot_mapping": None, "block_ids": [48]}, r"block_ids\[0\] is 48"),
    ({"tokens": [1, -2, 3]}, r"tokens\[1\] is -2"),
    ({"tokens": [1, 2.5, 3]}, r"tokens\[1\] is 2.5"),
    ({"tokens": [1, 2, 1 << 70]}, r"tokens\[2\]"),
    ({"tokens": np.ones(3)}, "tokens must hold integers"),
    ({"tokens": np.ones((1, 3), int)}, "tokens has 2 axes"),
    ({"tokens": "abc"}, "tokens must be"),
    ({"tokens": b"abc"}, "tokens must be"),
    ({"tokens": None}, "tokens must be"),
    ({"mask": [True, False, True]}, r"mask\[1\] is False"),
    ({"mask": [True]}, "mask has 1 entries"),
    ({"salt": 5}, "salt must be"),
    ({"adapter": "x" * 5000}, "adapter are longer"),
    ({"media": [1]}, "media must be"),
    ({"media": {0: ""}}, "media at 0"),
    ({"lease": "mine"}, "lease must be"),
    ({"released": -1}, "released is -1"),
]


def memory(*shape):
    return kvdepot.shared_empty(shape, np.float16)


LAYER = memory(2, 4, 8, 2, 16)
BAD_ATTACHES = [
    ({"model": ""}, "model"),
    ({"model": None}, "model"),
    ({"kv": []}, "kv has 0 layers"),
    ({"kv": None}, "kv must be"),
    ({"kv": [()]}, r"kv\[0\] has 0 tensors"),
    ({"kv": [LAYER, None]}, r"kv\[1\]"),
    ({"kv": [np.zeros((2, 4, 8, 2, 16), np.float16)]}, r"kv\[0\].*shared_empty"),
    ({"kv": [LAYER, memory(2, 5, 8, 2, 16)]}, r"kv\[1\] differs"),
    ({"kv": [LAYER[:, ::-1]]}, "negative stride"),
    ({"kv": [LAYER[:, :0]]}, "empty"),
    ({"layout": "kv block token head"}, "layout names 4"),
    ({"layout": "kv page token head dim"}, 'layout has the axis "page"'),
    ({"layout": "kv block token token dim"}, "layout names the token axis twice"),
    ({"layout": "kv dim dim head dim"}, "layout needs a block axis"),
    ({"layout": "kv block dim head dim"}, "needs block_size"),
    ({"layout": "kv block dim head dim", "block_size": 7}, "chunk_size"),
    ({"block_size": 16}, "block_size is 16"),
    ({"chunk_size": 0}, "chunk_size is 0"),
    ({"chunk_size": -1}, "chunk_size is -1"),
    ({"tensor_parallel": (2, 2)}, "tensor_parallel"),
    ({"pipeline_parallel": 2}, "pipeline_parallel"),
]


@pytest.mark.parametrize(("change", "message"), BAD_TRANSFERS, ids=lambda _: "")
def test_bad_transfer_is_refused_by_name(daemon, new_worker, change, message):
    worker = new_worker(daemon)
    worker.store(GOOD["tokens"])
    worker.kv.poison()
    for name in "store", "retrieve", "store_layer", "retrieve_layer":
        with pytest.raises(ValueError, match=message):
            getattr(worker.cache, name)(**GOOD | change)
    worker.kv.assert_only()
    assert worker.retrieve(GOOD["tokens"]) == 3


@pytest.mark.parametrize(("change", "message"), BAD_ATTACHES, ids=lambda _: "")
def test_bad_attach_is_refused_by_name(daemon, connect, change, message):
    with pytest.raises(ValueError, match=message):
        connect(daemon).attach(**{"model": "model", "kv": [LAYER]} | change)


def test_other_bad_arguments_are_refused_by_name(daemon, new_worker):
    worker = new_worker(daemon, shape=Shape(opaque=True))
    for call, message in [
        (lambda: worker.cache.store(prompt(1, 8), np.arange(8) + 1), "whole blocks"),
        (lambda: worker.cache.lookup(np.zeros((1 << 23) + 1, np.int8)), "the limit is"),
        (lambda: worker.cache.lease([1], ttl=0), "ttl"),
        (lambda: worker.cache.store([], []).wait(timeout=-1), "timeout"),
        (lambda: worker.client.finder(b"guess"), "key_space"),
        (lambda: kvdepot.connect("/" + "x" * 200), "socket path"),
        (lambda: kvdepot.shared_empty((2, -1), np.uint8), "shape"),
        (lambda: kvdepot.shared_empty(2, "no such type"), "dtype"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(kvdepot.Error, match="this machine has"):
        kvdepot.shared_empty(1 << 50, np.uint8)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        lambda values: values.tolist(),
        lambda values: values.astype(np.int32),
        lambda values: values.astype(np.uint16),
        lambda values: values.astype(">i4"),
        lambda values: np.repeat(values, 2)[::2],
        lambda values: values[::-1].copy()[::-1],
    ],
)
def test_lists_and_arrays_of_any_integer_type_are_alike(daemon, new_worker, form):
    worker = new_worker(daemon)
    tokens, slots = prompt(1, 100), np.arange(100) * 3
    worker.store(tokens, salt="é")
    worker.kv.poison()
    mask = form(np.arange(100) >= 10)
    retrieve = worker.cache.retrieve(form(tokens), form(slots), mask, salt="é".encode())
    assert worker.check_retrieve(retrieve, tokens, slots) == 90


def test_prompt_of_four_million_tokens_is_served(daemon, new_worker):
    shape = Shape("block token dim", layers=1, blocks=1 << 19, dim=1)
    worker = new_worker(daemon, shape=shape, chunk_size=4096)
    tokens = prompt(1, 1 << 22)
    assert worker.store(tokens) == worker.retrieve(tokens) == 1 << 22


def test_more_allocations_than_one_packet_carries(daemon, new_worker):
    worker = new_worker(daemon, shape=Shape("block token dim", layers=150, dim=1, separate=True))
    assert worker.store(prompt(1, 100)) == worker.retrieve(prompt(1, 100)) == 100
