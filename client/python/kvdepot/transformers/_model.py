"""What the cache must know of a model: the shape of its KV, and a name for its weights."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import json
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer


def cache_argument(model: Any) -> str:
    """The name under which the model's forward pass takes its cache."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def sample_kv(model: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each layer's K and V for one token. Refuses a model whose prefixes cannot be reused."""
    config = model.config.get_text_config()
    rope = str(getattr(config, "rope_parameters", None))
    if "'dynamic'" in rope or "'longrope'" in rope:
        raise ValueError("model: with dynamic RoPE, a prefix's KV depends on what follows it")
    if model.config.is_encoder_decoder:
        raise ValueError("model must be a decoder alone, not an encoder-decoder")
    with torch.no_grad():
        output = model(torch.zeros((1, 1), dtype=torch.long, device=model.device), use_cache=True)
    layers = getattr(output.get(cache_argument(model)), "layers", [])
    if not layers or any(
        type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) or layer.keys is None
        for layer in layers
    ):
        raise ValueError("model must have attention with K and V of its own in every layer")
    return [(layer.keys, layer.values) for layer in layers]


def fingerprint(model: Any) -> str:
    """Changes when the configuration or any weight does, so a fine-tune never hits its base."""
    config = model.config.to_dict()
    for name in "_name_or_path", "transformers_version":
        config.pop(name, None)
    digest = hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode())
    for name, weight in itertools.chain(model.named_parameters(), model.named_buffers()):
        digest.update(f"{name} {weight.dtype} {tuple(weight.shape)}".encode())
        digest.update(_checksum(weight))
    return digest.hexdigest()


def _checksum(weight: torch.Tensor) -> bytes:
    """Exact sums along both axes, made where the weight lives: hashing would take minutes."""
    raw = weight.detach().reshape(-1).view(torch.uint8)
    row_bytes = 4096
    whole = raw.numel() - raw.numel() % row_bytes
    rows = raw[:whole]
    if rows.storage_offset() % 4:
        rows = rows.clone()
    words = rows.view(torch.int32).view(-1, row_bytes // 4)
    sums = [words.sum(dim, dtype=torch.int32).view(torch.uint8) for dim in (0, 1)]
    return torch.cat([*sums, raw[whole:]]).cpu().numpy().tobytes()
