"""Small models of other shapes, with random weights."""

import torch
import transformers

_COMMON = {
    "vocab_size": 1000,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    # Large weights, so that a wrong KV byte changes the output.
    "initializer_range": 0.2,
    "tie_word_embeddings": False,
}
SHAPES = {
    "sliding": ("mistral", {"sliding_window": 200, "head_dim": 64}),
    "mixed": (
        "gemma3_text",
        {
            "sliding_window": 200,
            "head_dim": 64,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
        },
    ),
    "recurrent": (
        "qwen3_next",
        {
            "layer_types": ["linear_attention", "full_attention"] * 2,
            "head_dim": 64,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 64,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 128,
        },
    ),
    "mla": (
        "deepseek_v2",
        {
            "first_k_dense_replace": 4,
            "q_lora_rank": None,
            "kv_lora_rank": 512,
            "initializer_range": 0.06,
        },
    ),
}


def write(shape, folder):
    kind, options = SHAPES[shape]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_COMMON | options)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
