"""What vLLM's groups of layers need of a prefix."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

_LEAST_CHUNK_SIZE = 256


@dataclass(frozen=True)
class Rule:
    """As in `kvdepot.Pool`."""

    block_size: int
    window: int | None = None
    recurrent: bool = False


def rules_of(cache_config: Any) -> list[Rule]:
    """One for each group. Raises ValueError for a kind that it does not know."""
    return [_rule_of(group) for group in cache_config.kv_cache_groups]


def is_plain(rules: list[Rule]) -> bool:
    """Whether a request has one block table, and keeps all of it until it ends."""
    return rules == [Rule(rules[0].block_size)]


def cell_size_of(rules: list[Rule]) -> int:
    return math.lcm(*(rule.block_size for rule in rules))


def chunk_size_of(rules: list[Rule], speculative: bool) -> int:
    """No longer than a window, whose blocks would be gone before their chunk is full."""
    cell = cell_size_of(rules)
    # With drafts, a step can go well past the end of a chunk.
    windows = [(rule.window + 1) // (1 + speculative) for rule in rules if rule.window]
    return cell * max(min([-(-_LEAST_CHUNK_SIZE // cell), *(w // cell for w in windows)]), 1)


def _rule_of(group: Any) -> Rule:
    if hasattr(group, "manager_config"):
        kind, params = group.manager_cls.__name__, group.manager_config.params
        size, cacheable = group.block_size, group.prefix_cacheable
        snapshots = getattr(params, "enable_prefix_caching", False)
    else:  # older releases tell by the type of a layer's spec
        spec = group.kv_cache_spec
        params = next(iter(getattr(spec, "kv_cache_specs", {"": spec}).values()))
        kind = type(params).__name__.replace("MLAAttention", "FullAttention")
        size, cacheable = spec.block_size, getattr(params, "prefix_cacheable", True)
        snapshots = getattr(params, "mamba_cache_mode", "") == "align"
    kind = kind.removesuffix("Manager").removesuffix("Spec")

    if kind == "Mamba":
        if snapshots:
            return Rule(size, recurrent=True)
        raise ValueError(
            "kvdepot keeps the recurrent states that vLLM's own prefix cache does: "
            "add --enable-prefix-caching"
        )
    if kind == "FullAttention" and cacheable:
        return Rule(size)
    if kind == "SlidingWindow" and cacheable:
        reach = params.sliding_window - 1 + getattr(params, "extra_retained_tokens", 0)
        return Rule(size, window=max(reach, 1))
    raise ValueError(
        f"kvdepot cannot serve layers whose KV vLLM keeps as {kind}: add "
        "--disable-hybrid-kv-cache-manager, or else run this model without the connector"
    )
