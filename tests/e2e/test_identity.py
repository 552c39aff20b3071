"""Workers whose bytes are not interchangeable never share a chunk."""

import numpy as np
import pytest

from harness.kv import Shape
from harness.worker import prompt

TOKENS = prompt(1, 100)
ATTACH = {"model": "m", "revision": "r", "tensor_parallel": (0, 2), "pipeline_parallel": (1, 4)}
CALL = {"salt": "s", "adapter": "a", "media": {0: "cat"}}

OTHER_WORKERS = {
    "model": {"model": "other"},
    "revision": {"revision": "other"},
    "model_and_revision_swapped": {"model": "r", "revision": "m"},
    "model_and_revision_joined": {"model": "mr", "revision": ""},
    "dtype_of_the_same_width": {"shape": Shape(dtype=np.float16)},
    "head_before_token": {"shape": Shape("kv block head token dim")},
    "heads_split_otherwise": {"shape": Shape(heads=4, dim=16)},
    "opaque": {"shape": Shape(opaque=True)},
    "fewer_layers": {"shape": Shape(layers=2)},
    "tensor_rank": {"tensor_parallel": (1, 2)},
    "tensor_size": {"tensor_parallel": (0, 4)},
    "pipeline_rank": {"pipeline_parallel": (2, 4)},
    "pipeline_size": {"pipeline_parallel": (1, 2)},
    "tensor_and_pipeline_swapped": {"tensor_parallel": (1, 4), "pipeline_parallel": (0, 2)},
    "chunk_size": {"chunk_size": 64},
}
OTHER_CALLS = {
    "salt": {"salt": "other"},
    "no_salt": {"salt": None},
    "adapter": {"adapter": "other"},
    "salt_and_adapter_swapped": {"salt": "a", "adapter": "s"},
    "image": {"media": {0: "dog"}},
    "no_image": {"media": None},
    "image_moved": {"media": {1: "cat"}},
}


@pytest.fixture
def original(daemon, new_worker):
    worker = new_worker(daemon, **ATTACH)
    assert worker.store(TOKENS, **CALL) == 100
    return worker


@pytest.mark.usefixtures("original")
@pytest.mark.parametrize("change", OTHER_WORKERS)
def test_worker_that_differs_in_one_thing_misses(daemon, new_worker, change):
    other = new_worker(daemon, **ATTACH | OTHER_WORKERS[change])
    assert other.cache.lookup(TOKENS, **CALL) == 0
    assert not other.cache.retrieve(TOKENS, np.arange(100), **CALL).wait().any()
    assert new_worker(daemon, **ATTACH).retrieve(TOKENS, **CALL) == 100


@pytest.mark.parametrize("change", OTHER_CALLS)
def test_request_that_differs_in_one_thing_misses(original, change):
    assert original.cache.lookup(TOKENS, **CALL | OTHER_CALLS[change]) == 0
    assert original.retrieve(TOKENS, **CALL | OTHER_CALLS[change]) == 0
    assert original.retrieve(TOKENS, **CALL) == 100


def test_chunks_before_a_changed_image_still_hit(daemon, new_worker):
    worker = new_worker(daemon)
    worker.store(TOKENS, media={70: b"cat"})
    assert worker.cache.lookup(TOKENS, media={70: b"dog"}) == 64


def test_identities_are_the_same_after_a_restart(start_daemon, new_worker, connect):
    daemon = start_daemon()
    worker = new_worker(daemon, **ATTACH)
    finder = connect(daemon).finder(worker.cache.key_space)
    others = [new_worker(daemon, **ATTACH | change) for change in OTHER_WORKERS.values()]
    daemon.kill()
    daemon.start()
    assert worker.store(TOKENS, **CALL) == finder.lookup(TOKENS, **CALL) == 100
    assert not any(other.cache.lookup(TOKENS, **CALL) for other in others)


@pytest.mark.parametrize("faulty", [False, True])
def test_only_the_same_identity_hits_on_disk_after_a_restart(
    start_daemon, disk, new_worker, faulty
):
    daemon = start_daemon(*disk.arguments, faulty=faulty)
    new_worker(daemon, **ATTACH).save(TOKENS, **CALL)
    daemon.kill()
    daemon.start()
    others = [new_worker(daemon, **ATTACH | change) for change in OTHER_WORKERS.values()]
    assert not any(other.cache.lookup(TOKENS, **CALL) for other in others)
    same = new_worker(daemon, **ATTACH)
    assert not any(same.retrieve(TOKENS, **CALL | change) for change in OTHER_CALLS.values())
    assert same.retrieve(TOKENS, **CALL) == 100


def test_clear_of_one_model_leaves_the_others(daemon, new_worker):
    cleared, kept = new_worker(daemon, model="a", revision="1"), new_worker(daemon, model="b")
    cleared.store(TOKENS), kept.store(TOKENS)
    assert cleared.client.clear("a") == 4
    assert (cleared.retrieve(TOKENS), kept.retrieve(TOKENS)) == (0, 100)
