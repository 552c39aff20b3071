"""Real vLLM on its CPU backend, with a real model. Its blocks have 128 tokens."""

import numpy as np
import pytest
import tiny_models

from harness.daemon import wait_until
from harness.vllm_server import Server

pytestmark = pytest.mark.timeout(1800)
LONG, OTHER = np.random.default_rng(1).integers(100, 40_000, (2, 1100)).tolist()


@pytest.fixture(scope="module")
def expected():
    """From an engine with no cache at all."""
    with Server(None, "--no-enable-prefix-caching") as plain:
        first = plain.start().generate(LONG, 60)
        return {
            "long": first,
            "next turn": plain.generate([*LONG, *first, *OTHER[:9]], 8),
            "other": plain.generate(OTHER, 40),
        }


def retrieved(daemon):
    return daemon.status()["totals"]["retrieved_tokens"]


def test_prompts_outlive_engines_and_daemons_and_no_request_fails(
    stack, start_daemon, new_disk, expected
):
    daemon = start_daemon(*new_disk("1GiB").arguments, size="1GiB")
    with Server(daemon, "--max-num-batched-tokens", "512") as first:
        assert first.start().generate(LONG, 60) == expected["long"]
        wait_until(lambda: daemon.status()["totals"]["stored_tokens"] == 1152)
    assert retrieved(daemon) == 0

    caching, forgetful = (
        stack.enter_context(Server(daemon, flag)).start()
        for flag in ("--enable-prefix-caching", "--no-enable-prefix-caching")
    )
    assert caching.generate(LONG, 60) == expected["long"]
    assert retrieved(daemon) == 1024
    # vLLM's own cache is ahead for the one, and the other gets the decoded tokens from the daemon.
    next_turn = [*LONG, *expected["long"], *OTHER[:9]]
    assert (
        caching.generate(next_turn, 8) == forgetful.generate(next_turn, 8) == expected["next turn"]
    )
    assert retrieved(daemon) == 1024 + 1152

    tokens = forgetful.stream(OTHER, 40)
    start = next(tokens)
    daemon.kill()
    assert [start, *tokens] == expected["other"]
    assert forgetful.generate(LONG, 5) == expected["long"][:5]

    daemon.start()
    wait_until(lambda: len(daemon.status()["attachments"]) == 2)
    wait_until(lambda: forgetful.generate(LONG, 5) == expected["long"][:5] and retrieved(daemon))
    assert forgetful.generate(LONG, 60) == expected["long"]
    assert daemon.status()["totals"]["disk_hit_tokens"] >= 1024


def test_every_rank_of_a_split_engine_gets_its_shard_back(start_daemon, expected):
    daemon, ranks = start_daemon(size="1GiB"), 3  # the model has three KV heads
    with Server(daemon, "--no-enable-prefix-caching", f"--tensor-parallel-size={ranks}") as server:
        assert server.start().generate(LONG, 8) == expected["long"][:8]
        wait_until(lambda: daemon.status()["totals"]["stored_tokens"] == ranks * 1024)
        assert server.generate(LONG, 8) == expected["long"][:8]
        assert retrieved(daemon) == ranks * 1024


@pytest.mark.parametrize(
    ("shape", "flags"),
    [("sliding", []), ("mixed", []), ("recurrent", ["--dtype", "bfloat16"])],
)
def test_model_of_another_shape_answers_alike_from_the_cache(start_daemon, tmp_path, shape, flags):
    daemon, model = start_daemon(size="1GiB"), tiny_models.write(shape, tmp_path)
    prompt, other = ([token % 1000 for token in tokens] for tokens in (LONG, OTHER))
    flags = ["--skip-tokenizer-init", "--enable-prefix-caching", *flags]
    with Server(daemon, *flags, model=model) as server:
        cold = server.start().generate(prompt, 70)
        next_turn = [*prompt, *cold, *other[:9]]
        assert len(set(cold)) > 10
        cold_next_turn = server.generate(next_turn, 20, cache_salt="a miss in both caches")
        assert retrieved(daemon) == 0

        wait_until(server.reset_own_cache)
        server.generate(other, 1)  # over the blocks that had the prompt
        assert server.generate(prompt, 70) == cold
        assert (first := retrieved(daemon)) >= 1024
        wait_until(server.reset_own_cache)
        assert server.generate(next_turn, 20) == cold_next_turn
        assert retrieved(daemon) - first >= first


def test_mla_model_scores_alike_from_the_cache(start_daemon, tmp_path):
    """vLLM attends to cached tokens in another way, which rounds differently."""
    daemon, model = start_daemon(size="1GiB"), tiny_models.write("mla", tmp_path)
    prompt, other = ([token % 1000 for token in tokens] for tokens in (LONG, OTHER))
    with Server(daemon, "--skip-tokenizer-init", model=model) as server:
        cold = pytest.approx(server.start().first_logprob(prompt), abs=0.01)
        assert server.first_logprob([*other[:1088], *prompt[1088:]]) != cold
        assert server.first_logprob(prompt) == cold
        assert retrieved(daemon) == 1088
