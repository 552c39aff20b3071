"""The Transformers adapter, on small models with random weights."""

import pytest
import torch
import transformers as hf

from kvdepot.transformers import DepotCache

LAYERS = 4
SMALL = {
    "vocab_size": 500,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "eos_token_id": None,
    "pad_token_id": 0,
}
CONFIGS = {
    "llama": lambda: hf.LlamaConfig(**SMALL),
    "sliding_window": lambda: hf.MistralConfig(**SMALL, sliding_window=50),
    "gpt2": lambda: hf.GPT2Config(
        vocab_size=500, n_embd=64, n_layer=LAYERS, n_head=4, bos_token_id=1, eos_token_id=None
    ),
}


def build(config, device="cpu"):
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(config).to(device).eval()


@pytest.fixture
def model(torch_device):
    return build(CONFIGS["llama"](), torch_device)


def prompt(tokens, seed=0):
    return torch.randint(1, 500, (1, tokens), generator=torch.Generator().manual_seed(seed))


def generate(model, ids, cache=None, **options):
    ids = ids.to(model.device)
    return model.generate(
        ids,
        attention_mask=(ids != 0).long(),
        max_new_tokens=8,
        do_sample=False,
        suppress_tokens=[0],
        output_logits=True,
        return_dict_in_generate=True,
        **({} if cache is None else {cache.keyword: cache}),
        **options,
    )


def check(model, ids, cache, **options):
    """Generates as the model does with its own cache, and returns the tokens restored."""
    expected, actual = generate(model, ids, **options), generate(model, ids, cache, **options)
    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-3, rtol=1e-3)
    cache.reset()
    return cache.restored_tokens


@pytest.mark.parametrize("kind", CONFIGS)
def test_longest_held_prefix_is_restored(daemon, connect, torch_device, kind):
    model, ids = build(CONFIGS[kind](), torch_device), prompt(600)
    assert check(model, ids, DepotCache(model, connect(daemon), 700)) == 0
    cache = DepotCache(model, connect(daemon), 1000)
    assert check(model, ids, cache) == 599
    assert check(model, torch.cat([ids[:, :550], prompt(50, seed=1)], dim=1), cache) == 512
    assert check(model, prompt(1), cache) == 0


def test_next_turn_of_a_chat_hits_the_generated_tokens(daemon, connect, model):
    with DepotCache(model, connect(daemon), 400) as cache:
        first_turn = generate(model, prompt(100), cache).sequences.cpu()
    second_turn = torch.cat([first_turn, prompt(30, seed=1)], dim=1)
    assert check(model, second_turn, DepotCache(model, connect(daemon), 400)) == 107


def test_rows_of_a_padded_batch_are_stored_without_their_padding(daemon, connect, model):
    cache = DepotCache(model, connect(daemon), 400, batch_size=2)
    short = prompt(70, seed=1)
    batch = torch.cat([prompt(100), torch.nn.functional.pad(short, (30, 0))])
    assert [check(model, ids, cache) for ids in (batch, batch, short)] == [0, 99, 69]


@pytest.mark.parametrize("options", [{"num_beams": 3}, {"prompt_lookup_num_tokens": 3}])
def test_caches_that_are_reordered_or_cropped_store_the_right_bytes(
    daemon, connect, model, options
):
    cache = DepotCache(model, connect(daemon), 400, batch_size=3)
    ids = prompt(20).repeat(1, 5)
    check(model, ids, cache, **options)
    assert check(model, generate(model, ids, **options).sequences, cache) >= 100


def test_changed_weight_or_salt_misses(daemon, connect, model):
    ids = prompt(100)
    check(model, ids, DepotCache(model, connect(daemon), 200))
    assert check(model, ids, DepotCache(model, connect(daemon), 200, salt="other")) == 0
    with torch.no_grad():
        model.model.layers[2].self_attn.k_proj.weight[5, 7] += 1e-3
    assert check(model, ids, DepotCache(model, connect(daemon), 200)) == 0


def test_kv_that_the_tokens_alone_do_not_decide_is_not_stored(daemon, connect, model):
    cache = DepotCache(model, connect(daemon), 200)
    ids = prompt(100).to(model.device)
    for arguments in [
        {"input_ids": ids, "position_ids": torch.arange(5, 105, device=model.device)[None]},
        {"input_ids": ids, "attention_mask": (ids % 7 != 0).long()},
        {"inputs_embeds": model.get_input_embeddings()(ids)},
    ]:
        with torch.no_grad():
            model(**arguments, **{cache.keyword: cache})
            model(ids[:, :1], **{cache.keyword: cache})
        cache.reset()
    assert daemon.status()["chunks"] == 0


def test_plain_forward_pass_gets_the_logits_of_every_position(daemon, connect, model):
    cache = DepotCache(model, connect(daemon), 200)
    check(model, prompt(100), cache)
    with torch.no_grad():
        assert model(prompt(100).to(model.device), **{cache.keyword: cache}).logits.shape[1] == 100


class SlowLoads:
    """Stands for a slow tier: loads stop after two layers."""

    def __init__(self, cache):
        self.cache, self.loads = cache, []

    def retrieve(self, *arguments, **options):
        self.loads.append(self.cache.retrieve(*arguments, **options, released=2))
        return self.loads[-1]

    def __getattr__(self, name):
        return getattr(self.cache, name)


@pytest.mark.parametrize("failure", ["load_fails", "daemon_dies"])
def test_pass_whose_load_fails_half_way_is_redone_and_stores_nothing(
    start_daemon, connect, model, failure
):
    daemon = start_daemon()
    longer = prompt(600)
    check(model, longer[:, :256], DepotCache(model, connect(daemon), 700))
    stored = daemon.status()["totals"]["stored_tokens"]
    expected = generate(model, longer)

    cache = DepotCache(model, connect(daemon), 700)
    cache._depot = slow = SlowLoads(cache._depot)

    def fail(*_):
        hook.remove()
        if failure == "daemon_dies":
            daemon.kill()
            daemon.start()
        else:
            slow.loads[0].cancel()

    hook = model.model.layers[2].register_forward_pre_hook(fail)
    actual = generate(model, longer, cache)
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-3, rtol=1e-3)
    daemon.wait_until_idle()
    totals = daemon.status()["totals"]
    if failure == "load_fails":
        assert (totals["stored_tokens"], totals["abandoned_tokens"]) == (stored, 600 - 256)
    else:
        assert totals["stored_tokens"] == 0

    cache.close()
    assert check(model, longer, DepotCache(model, connect(daemon), 700)) >= 512


def test_pass_that_raises_stores_nothing_and_leaves_the_cache_usable(daemon, connect, model):
    cache = DepotCache(model, connect(daemon), 200)
    hook = model.lm_head.register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        generate(model, prompt(100), cache)
    hook.remove()
    with pytest.raises(ValueError, match="max_tokens=256"):
        generate(model, prompt(300), cache)
    assert check(model, prompt(100), cache) == 0


def test_reset_after_an_interrupted_pass_empties_the_cache(daemon, connect, model):
    cache = DepotCache(model, connect(daemon), 200)

    def interrupt(*_):
        if cache.get_seq_length() > 102:
            raise KeyboardInterrupt

    hook = model.lm_head.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        generate(model, prompt(100), cache)
    hook.remove()
    cache.reset()
    assert check(model, prompt(100, seed=1), cache) == 0


def test_model_runs_with_no_daemon(start_daemon, connect, model):
    daemon = start_daemon()
    daemon.kill()
    assert check(model, prompt(100), DepotCache(model, connect(daemon), 200)) == 0


def test_models_whose_prefixes_cannot_be_reused_are_refused(daemon, connect):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    mamba = hf.MambaConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1)
    for config, message in (
        (hf.LlamaConfig(**SMALL, rope_parameters=rope), "RoPE"),
        (mamba, "attention"),
    ):
        with pytest.raises(ValueError, match=message):
            DepotCache(build(config), connect(daemon), 100)
