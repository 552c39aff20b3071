"""The official package's scheduler drives the connector. Each byte attended to is checked."""

import numpy as np
import pytest
import torch
from scripted_engine import MODELS, Engine, continuation, write_model
from vllm.distributed.kv_events import AllBlocksCleared, BlockStored
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.request import Request, RequestStatus

import kvdepot
from harness.daemon import wait_until
from harness.disk import DATA

PROMPT = list(range(100, 700))
# Of 600 tokens, 592 are whole blocks.
REST = 8
OVERLAP = pytest.mark.parametrize("async_scheduling", [False, True], ids=["in_turn", "overlapped"])


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def start_engine(stack, model):
    def start_engine(daemon, model=model, **arguments):
        engine = Engine(daemon.socket, model, **arguments)
        stack.callback(engine.close)
        return engine

    return start_engine


@OVERLAP
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    "split", [{}, {"graphs": True}, {"ranks": 4}, {"ranks": 2, "stages": 2}], ids=str
)
def test_chunked_prefill_and_decoded_tokens_hit_in_another_engine(
    start_daemon, start_engine, kind, split, async_scheduling
):
    daemon = start_daemon()
    first, second = (
        start_engine(daemon, kind=kind, **split, async_scheduling=async_scheduling)
        for _ in range(2)
    )
    assert first.answer(PROMPT, 100) == 699
    second.answer([5] * 20)  # it now knows whether its layers wait by themselves
    assert second.answer(PROMPT) == REST
    next_turn = [*PROMPT, *continuation(PROMPT, 100), *range(12)]
    assert second.answer(next_turn) == 712 - 688
    assert second.spoilt_rows == 0
    daemon.wait_until_idle()


@OVERLAP
@pytest.mark.parametrize(
    ("kind", "own_cache"), [*((kind, True) for kind in MODELS), ("plain", False), ("mixed", False)]
)
@pytest.mark.parametrize("tier", ["host", "disk"])
def test_preemptions_and_aborts_leave_right_bytes_and_nothing_held(
    start_daemon, disk, start_engine, tier, kind, own_cache, async_scheduling
):
    daemon = start_daemon(*[*disk.arguments, "--disk-only"] * (tier == "disk"))
    engine = start_engine(
        daemon,
        kind=kind,
        blocks={"sliding": 22, "plain": 60}.get(kind, 56),
        enable_prefix_caching=own_cache,
        async_scheduling=async_scheduling,
    )
    rng = np.random.default_rng(1)
    for _ in range(60):
        shared = PROMPT[rng.integers(3) :][: rng.choice([0, 256, 300])]
        engine.add(
            [*shared, *rng.integers(3, 9999, rng.integers(1, 40)).tolist()],
            rng.integers(1, 150).item(),
        )
        for _ in range(rng.integers(12)):
            engine.step()
        if rng.random() < 0.3:
            doomed = engine.requests[-rng.integers(1, 4) % len(engine.requests)]
            engine.scheduler.finish_requests(doomed.request_id, RequestStatus.FINISHED_ABORTED)
    engine.run()
    assert sum(request.num_preemptions for request in engine.requests) > 3
    assert daemon.status()["totals"]["retrieved_tokens"] > 1000

    reader = start_engine(daemon, kind=kind, enable_prefix_caching=own_cache)
    for request in engine.requests:
        reader.answer([*request.all_token_ids, 1])
    assert engine.spoilt_rows == reader.spoilt_rows == 0
    daemon.wait_until_idle()


def test_store_of_a_preempted_request_is_never_committed(start_daemon, start_engine):
    daemon = start_daemon()
    engine = start_engine(daemon, enable_prefix_caching=False)
    request = engine.add(PROMPT, 50)
    engine.before_forward = lambda step: step.stores and daemon.freeze()
    while request.num_output_tokens < 2:
        engine.step()
    engine.before_forward = lambda step: None
    assert engine.scheduler.reset_prefix_cache(reset_running_requests=True)
    engine.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
    engine.step()
    for kv in engine.ranks[0].kv.values():
        kv.fill_(7)
    daemon.thaw()
    engine.step(), daemon.wait_until_idle(), engine.step()
    assert start_engine(daemon).answer(PROMPT) == 600


@OVERLAP
@pytest.mark.parametrize("ranks", [1, 2])
def test_failed_load_is_recomputed_and_nothing_that_rests_on_it_is_stored(
    start_daemon, start_engine, ranks, async_scheduling
):
    daemon = start_daemon()
    start_engine(daemon, ranks=ranks).answer(PROMPT)
    engine = start_engine(daemon, ranks=ranks, async_scheduling=async_scheduling)
    engine.answer([5] * 20)

    engine.ranks[-1].loses_next_loads = True  # which the other ranks cannot know
    # The second rests on the first one's blocks, through vLLM's own prefix cache.
    prompts = [[*PROMPT, *range(n, n + 60)] for n in (1, 2)]
    requests = [engine.add(prompts[0], 1), engine.add(prompts[1], 30)]
    engine.run()
    assert engine.spoilt_rows >= 2
    assert [request.num_output_tokens for request in requests] == [1, 30]

    reader = start_engine(daemon, ranks=ranks, enable_prefix_caching=False)
    for request in requests:
        assert reader.answer([*request.all_token_ids, 1]) < 600
    assert reader.spoilt_rows == 0


@OVERLAP
@pytest.mark.parametrize("kind", ["sliding", "all_three"])
def test_hybrid_load_copies_only_what_is_needed_and_starts_again_if_it_fails(
    start_daemon, start_engine, kind, async_scheduling
):
    daemon = start_daemon()
    writer, reader, unlucky = (
        start_engine(daemon, kind=kind, ranks=2, async_scheduling=async_scheduling)
        for _ in range(3)
    )
    writer.answer(PROMPT)
    assert reader.answer(PROMPT) == REST
    blocks = {"sliding": 3 * 3, "all_three": 1 + 5 + 37}[kind]
    assert daemon.status()["totals"]["retrieved_bytes"] == 2 * blocks * 16 * 8 * 4

    unlucky.ranks[-1].loses_next_loads = True
    assert unlucky.answer(PROMPT) == 600
    assert reader.spoilt_rows == unlucky.spoilt_rows == 0
    daemon.wait_until_idle()


def test_sliding_model_hits_where_a_prompt_parts_from_a_stored_one(start_daemon, start_engine):
    daemon = start_daemon()
    start_engine(daemon, kind="mixed").answer(PROMPT)
    reader = start_engine(daemon, kind="mixed")
    assert reader.answer([*PROMPT[:300], 1, 2, 3]) == 303 - 288
    assert reader.spoilt_rows == 0


def test_recurrent_model_needs_the_engines_own_prefix_cache(start_daemon, start_engine):
    with pytest.raises(ValueError, match="--enable-prefix-caching"):
        start_engine(start_daemon(), kind="recurrent", enable_prefix_caching=False)


@pytest.mark.parametrize("ending", ["arrives", "fails", "aborted"])
def test_batch_goes_on_while_a_hit_is_read_from_disk(start_daemon, disk, start_engine, ending):
    daemon = start_daemon(*disk.arguments, "--disk-only", faulty=True)
    engine = start_engine(daemon, enable_prefix_caching=False)
    engine.answer(PROMPT)
    wait_until(lambda: daemon.status()["unwritten_chunks"] == 0)
    disk.misbehave(("read", DATA, "hang"))
    slow, other = engine.add(PROMPT, 1), engine.add([5] * 20, 10)
    while not other.is_finished():
        engine.step()
    assert slow.status == RequestStatus.WAITING_FOR_REMOTE_KVS

    engine.computed_tokens = 0
    if ending == "aborted":
        engine.scheduler.finish_requests(slow.request_id, RequestStatus.FINISHED_ABORTED)
    disk.misbehave(*[("read", DATA, "flip")] * (ending == "fails"))
    assert engine.run() == {"arrives": REST, "fails": 600, "aborted": 0}[ending]
    assert engine.spoilt_rows == 0
    daemon.wait_until_idle()


def test_engine_starts_with_no_daemon_and_hits_once_there_is_one(start_daemon, start_engine):
    daemon = start_daemon()
    daemon.kill()
    engine = start_engine(daemon, enable_prefix_caching=False)
    assert engine.answer(PROMPT) == 600
    daemon.start()
    wait_until(lambda: engine.answer(PROMPT) == REST)


def test_engine_that_differs_in_one_thing_misses(start_daemon, start_engine, model, tmp_path):
    daemon = start_daemon()
    start_engine(daemon).answer(PROMPT)
    rope = {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}
    for change in [
        {"model": write_model(tmp_path / "other")},
        {"dtype": "float32"},
        {"kv_cache_dtype": "fp8"},
        {"hf_overrides": rope},
        {"load_format": "dummy"},
        {"ranks": 2},
    ]:
        assert start_engine(daemon, **change).answer(PROMPT) == 600, change
    assert start_engine(daemon, max_model_len=2048, blocks=300).answer(PROMPT) == REST
    write_model(model, weights=b"again")
    assert start_engine(daemon).answer(PROMPT) == 600


def test_request_that_differs_in_one_thing_misses(
    start_daemon, start_engine, tmp_path, monkeypatch
):
    def adapter(number, name, weights):
        return LoRARequest("adapter", number, str(write_model(tmp_path / name, weights)))

    def image(name):
        return [MultiModalFeatureSpec(None, "image", name, PlaceholderRange(3, 20))]

    engine = start_engine(start_daemon(), enable_prefix_caching=False)
    monkeypatch.setattr(Request, "has_encoder_inputs", False)  # no encoder runs
    for options in [
        lambda: {},
        lambda: {"cache_salt": "a"},
        lambda: {"cache_salt": "b"},
        lambda: {"lora_request": adapter(1, "one", b"1")},
        lambda: {"lora_request": adapter(2, "one", b"22")},
        lambda: {"mm_features": image("cat")},
        lambda: {"mm_features": image("dog")},
    ]:
        same = options()
        assert [engine.answer(PROMPT, **same) for _ in range(2)] == [600, REST]
    rewritten = adapter(2, "one", b"333")
    assert [engine.answer(PROMPT, lora_request=rewritten) for _ in range(2)] == [600, 600]


def test_engine_shares_nothing_once_its_weights_were_updated(start_daemon, start_engine):
    daemon = start_daemon()
    updated, other = (start_engine(daemon, enable_prefix_caching=False) for _ in range(2))
    updated.answer(PROMPT)
    assert updated.scheduler.reset_prefix_cache(reset_connector=True)
    assert [updated.answer(PROMPT) for _ in range(2)] == [600, REST]
    updated.answer(PROMPT[1:])
    assert [other.answer(PROMPT), other.answer(PROMPT[1:])] == [REST, 599]


def test_draft_that_has_seen_the_next_token_is_not_given_to_a_prompt_with_another(
    start_daemon, start_engine
):
    daemon = start_daemon()
    start_engine(daemon, lookahead=1).answer(PROMPT)
    reader = start_engine(daemon, lookahead=1, enable_prefix_caching=False)
    assert reader.answer(PROMPT) == REST
    assert reader.answer([*PROMPT[:513], *range(20)]) == 533 - 512
    assert reader.answer([*PROMPT[:512], *range(20)]) == 532 - 256
    assert reader.answer([7, *PROMPT[1:]]) == 600
    assert reader.spoilt_rows == 0


def test_engine_that_sleeps_is_unmapped_and_hits_in_its_new_memory(start_daemon, start_engine):
    daemon = start_daemon()
    engine = start_engine(daemon, enable_prefix_caching=False)
    (rank,) = engine.ranks
    engine.answer(PROMPT)
    for _ in range(2):
        rank.connector.unregister_kv_caches()
    assert daemon.holdings()["mappings"] == 0

    old = torch.zeros_like(rank.memory)
    old.untyped_storage()._swap_data_ptr_(rank.memory.untyped_storage())
    old.fill_(7)
    for _ in range(2):
        rank.connector.restore_kv_caches()
    assert len(daemon.status()["attachments"]) == 1
    assert engine.answer(PROMPT) == REST
    assert engine.spoilt_rows == 0
    assert (old == 7).all()


@pytest.mark.parametrize(("ranks", "lookahead"), [(1, 0), (2, 1)])
def test_router_hears_what_each_tier_has_under_the_engines_own_hashes(
    start_daemon, disk, start_engine, ranks, lookahead
):
    daemon = start_daemon(*disk.arguments, size="8MiB")
    engine = start_engine(daemon, ranks=ranks, lookahead=lookahead, events=True, blocks=300)

    def heard():
        engine.step()
        held = {"GPU": {}, "CPU": {}, "STORAGE": {}}
        for event in engine.events:
            if isinstance(event, AllBlocksCleared):
                held = {medium: {} for medium in held}
            for i, name in enumerate(getattr(event, "block_hashes", ())):
                if isinstance(event, BlockStored):
                    parent = [event.parent_block_hash, *event.block_hashes][i]
                    facts = parent, event.token_ids[i * 16 :][:16], event.extra_keys[i]
                    ahead = lookahead and event.lookahead_token_ids[i]
                    held[event.medium][name] = (*facts, ahead, event.group_idx)
                else:
                    held[event.medium].pop(name, None)
        return held

    engine.answer(PROMPT, cache_salt="salt")
    whole_chunks = dict(list(heard()["GPU"].items())[:32])
    assert heard()["CPU"] == whole_chunks
    wait_until(lambda: heard()["STORAGE"] == whole_chunks)

    assert engine.scheduler.reset_prefix_cache()
    assert heard() == {"GPU": {}, "CPU": whole_chunks, "STORAGE": whole_chunks}

    daemon.stop()
    wait_until(lambda: heard()["CPU"] == heard()["STORAGE"] == {})
    daemon.start()
    wait_until(lambda: heard()["STORAGE"] == whole_chunks)
    assert heard()["CPU"] == {}
    engine.scheduler.reset_prefix_cache(reset_connector=True)
    assert heard()["STORAGE"] == {}


def test_what_cannot_be_served_is_refused_with_the_remedy(start_daemon, start_engine):
    config = start_engine(start_daemon()).scheduler.vllm_config
    config.model_config.enable_sleep_mode = True
    for part, name, value, remedy in [
        (config.device_config, "device_type", "cuda", "--enable-sleep-mode"),
        (config.parallel_config, "decode_context_parallel_size", 2, "turn it off"),
        (
            config.kv_transfer_config,
            "kv_connector_extra_config",
            {"sock": 1},
            "socket and revision",
        ),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(part, name, value)
            with pytest.raises(ValueError, match=remedy):
                kvdepot.vllm.DepotConnector(config, None, None)
