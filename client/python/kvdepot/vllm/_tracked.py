"""A request, as the cache knows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kvdepot
from kvdepot.vllm._messages import Copy


@dataclass
class Tracked:
    request: Any
    # Salt, adapter and media.
    options: dict[str, Any]
    # A draft's KV for a token depends on so many after it, so each token is keyed by a later one.
    lookahead: int
    lease: kvdepot.Lease | None = None
    # What it had before its first step since it was admitted, and how much of it is stored.
    admitted_with: int | None = None
    stored: int = 0
    # Its KV may rest on a failed load, or on other weights.
    tainted: bool = False
    load_failed: bool = False

    def keys(self, end: int | None = None) -> NDArray[np.int32]:
        stop = None if end is None else end + self.lookahead
        return np.asarray(self.request.all_token_ids[self.lookahead : stop], np.int32)

    def keyed(self, tokens: int) -> int:
        """How many of its leading `tokens` have their keys yet."""
        known: int = self.request.num_tokens - self.lookahead
        return max(min(tokens, known), 0)

    def confirmed(self) -> int:
        """The tokens whose KV is known to be in place."""
        tokens = self.request.num_computed_tokens - self.request.num_in_flight_tokens
        has_run = self.admitted_with is not None and tokens > self.admitted_with
        return self.keyed(tokens) if has_run else 0

    def load(self, block_ids: Sequence[Sequence[int]], begin: int, end: int) -> Copy:
        return self._copy(self.keys(), block_ids, begin, end)

    def store(self, block_ids: Sequence[Sequence[int]], end: int) -> Copy:
        self.stored = end
        return self._copy(self.keys(end), block_ids, 0, end)

    def _copy(
        self, keys: NDArray[np.int32], block_ids: Sequence[Sequence[int]], begin: int, end: int
    ) -> Copy:
        tables = [list(table) for table in block_ids]
        return Copy(self.request.request_id, keys, self.options, tables, begin, end)
