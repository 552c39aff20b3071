"""Reads the arguments of a forward pass, to learn which tokens its KV will stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

_UNDERSTOOD = {"input_ids", "attention_mask", "position_ids", "cache_position"}


@dataclass(frozen=True)
class Rows:
    """A batch of prompts, each of them after some padding."""

    ids: torch.Tensor
    padding: list[int]

    def tokens(self, row: int) -> torch.Tensor:
        return self.ids[row, self.padding[row] :]

    def select(self, rows: list[int]) -> Rows:
        return Rows(self.ids[rows], [self.padding[row] for row in rows])


def extend(earlier: Rows | None, arguments: dict[str, Any]) -> Rows | None:
    """`earlier` with this pass's tokens, or None unless the token ids alone decide the KV.

    They do not with images, embeddings, holes in the mask, or unusual positions.
    """
    new = arguments.get("input_ids")
    if new is None or any(
        name not in _UNDERSTOOD and isinstance(value, torch.Tensor | dict | list | tuple)
        for name, value in arguments.items()
    ):
        return None
    ids = new.cpu().clone() if earlier is None else torch.cat([earlier.ids, new.cpu()], dim=1)
    mask = arguments.get("attention_mask")
    mask = torch.ones_like(ids) if mask is None else mask
    if not isinstance(mask, torch.Tensor) or mask.shape != ids.shape:
        return None
    real = mask.cpu().bool()
    padding = (~real).sum(dim=1)
    expected = torch.arange(ids.shape[1]) - padding[:, None]
    if not torch.equal(real, expected >= 0) or (earlier and earlier.padding != padding.tolist()):
        return None

    fresh = slice(ids.shape[1] - new.shape[1], None)
    positions = arguments.get("position_ids")
    if positions is None:
        positions = torch.arange(ids.shape[1])[None, fresh]
    if positions.ndim != 2 or ((positions.cpu() != expected[:, fresh]) & real[:, fresh]).any():
        return None
    return Rows(ids, padding.tolist())


def skip(arguments: dict[str, Any], tokens: int) -> dict[str, Any]:
    """The arguments of a pass that starts `tokens` later. The mask covers the cached ones too."""
    return {
        name: value[..., tokens:]
        if name in _UNDERSTOOD and name != "attention_mask" and value is not None
        else value
        for name, value in arguments.items()
    }
