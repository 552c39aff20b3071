"""All that an engine's KV depends on, besides the shapes of its tensors."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

import vllm
from huggingface_hub import try_to_load_from_cache

_SAMPLES, _SAMPLE_BYTES = 64, 4096


def digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def setting(config: Any, name: str) -> Any:
    return config.kv_transfer_config.kv_connector_extra_config.get(name)


def refuse_what_cannot_be_served(config: Any) -> None:
    unknown = set(config.kv_transfer_config.kv_connector_extra_config) - {"socket", "revision"}
    if unknown:
        raise ValueError(f"kvdepot takes the settings socket and revision, not {sorted(unknown)}")
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1:
        raise ValueError("kvdepot cannot serve context parallelism: turn it off")
    if getattr(config.cache_config, "calculate_kv_scales", False):
        raise ValueError("kvdepot cannot share KV whose scales vary: drop --calculate-kv-scales")
    if config.model_config.enable_sleep_mode and config.device_config.device_type != "cpu":
        raise ValueError(
            "kvdepot cannot map the GPU memory of sleep mode: drop --enable-sleep-mode"
        )


def lookahead_of(config: Any) -> int:
    """How many later tokens a draft's KV for one token depends on."""
    eagle = config.speculative_config is not None and config.speculative_config.use_eagle()
    return getattr(config, "num_hash_lookahead_tokens", int(eagle))


def fingerprint(path: Path) -> str:
    """Changes when a file does. Samples of the contents serve where times are made all equal."""
    hasher = hashlib.sha256()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if not file.is_file():
            continue
        stat = file.stat()
        hasher.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
        with open(file, "rb") as contents:
            for offset in range(0, stat.st_size, max(stat.st_size // _SAMPLES, _SAMPLE_BYTES)):
                contents.seek(offset)
                hasher.update(contents.read(_SAMPLE_BYTES))
    return hasher.hexdigest()


def weights_of(name: str, revision: str | None, file: str) -> str | None:
    """Of a path, or of a repository on the hub that has `file` and has been downloaded."""
    if Path(name).exists():
        return fingerprint(Path(name))
    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
    except ValueError:  # not the name of a repository
        return None
    return Path(cached).parent.name if isinstance(cached, str) else None


def _model(model: Any, given_revision: str | None) -> dict[str, Any]:
    weights = given_revision or weights_of(model.model, model.revision, "config.json")
    if weights is None:
        raise ValueError(
            f"kvdepot cannot tell which weights {model.model!r} has: name them with "
            '"kv_connector_extra_config": {"revision": "..."}'
        )
    architecture = json.dumps(model.hf_config.to_dict(), sort_keys=True, default=str)
    return {
        "weights": weights,
        "architecture": architecture,  # after overrides, so with RoPE scaling
        "dtype": model.dtype,
        "quantization": model.quantization,
        "no sliding window": model.disable_sliding_window,
        # These kinds of RoPE depend on it.
        "length": model.max_model_len
        if "longrope" in architecture or "dynamic" in architecture
        else 0,
    }


def kernels_of(config: Any, layers: dict[str, Any]) -> str:
    """A block is opaque, and how its bytes lie is up to these. They differ by worker."""
    modules = config.compilation_config.static_forward_context
    return digest(
        [
            [
                name,
                type(getattr(modules.get(name), "impl", None)).__name__,
                getattr(modules.get(name), "isa", None),
                sorted(range(1, kv.ndim), key=kv.stride),
            ]
            for name, kv in layers.items()
        ]
    )


def revision_of(config: Any) -> str:
    draft = config.speculative_config and config.speculative_config.draft_model_config
    dummy = config.load_config.load_format == "dummy"
    facts = {
        "model": _model(config.model_config, setting(config, "revision")),
        "draft": draft and _model(draft, setting(config, "revision")),
        "dummy weights": [config.model_config.seed] * dummy,
        "cache dtype": config.cache_config.cache_dtype,
        "engine": vllm.__version__,
    }
    return digest(facts)
