"""One layer's KV, in memory that never moves, since the daemon has it mapped."""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin

import kvdepot


class FixedLayer(CacheLayerMixin):
    """[batch, head, seq, dim] keys and values. A sliding window is left to the attention mask."""

    is_sliding = False
    is_croppable = True

    def __init__(self, sample: tuple[torch.Tensor, torch.Tensor], rows: int, tokens: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.memory = tuple(_zeros_like(half, rows, tokens) for half in sample)
        self.is_initialized = True
        self._show(rows, 0)

    def _show(self, rows: int, length: int) -> None:
        self.rows, self.length = rows, length
        self.keys, self.values = (half[:rows, :, :length] for half in self.memory)

    def set_length(self, length: int) -> None:
        self._show(self.rows, length)

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        """The memory exists from the start."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, end = key_states.shape[0], self.length + key_states.shape[2]
        for half, states in zip(self.memory, (key_states, value_states), strict=True):
            half[:rows, :, self.length : end] = states
        self._show(rows, end)
        return self.memory[0][:rows, :, :end], self.memory[1][:rows, :, :end]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length + query_length, 0

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return self.memory[0].shape[2]

    def get_max_cache_shape(self) -> int:
        return self.get_max_length()

    def reset(self) -> None:
        self.set_length(0)

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        for half in self.memory:
            half[: len(beam_idx), :, : self.length] = half[
                beam_idx.to(half.device), :, : self.length
            ]


def _zeros_like(sample: torch.Tensor, rows: int, tokens: int) -> torch.Tensor:
    # Zeros, since padding is read though it is masked, and NaN would get through the mask.
    shape = (rows, sample.shape[1], tokens, sample.shape[3])
    if sample.is_cuda:
        return sample.new_zeros(shape)
    zeros: torch.Tensor = kvdepot.shared_empty(shape, sample.dtype).zero_()
    return zeros
