"""Tells routers, in vLLM's own events, which of this engine's prompts the daemon holds."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace
from vllm.distributed.kv_events import AllBlocksCleared, BlockRemoved, BlockStored
from vllm.v1.core import kv_cache_utils

import kvdepot
from kvdepot.vllm._tracked import Tracked

_MEDIA = {"host": "CPU", "disk": "STORAGE"}


class Announcer:
    def __init__(self, watch: kvdepot.Watch, block_pool: Any, group: int, block_size: int) -> None:
        self._watch, self._pool = watch, block_pool
        self._group, self._block_size = group, block_size
        # For each chunk that is followed, its event but for the medium.
        self._stored: dict[int, Any] = {}
        self._held: set[tuple[int, str]] = set()
        self._unsent: list[Any] = []

    def follow(self, one: Tracked, end: int) -> None:
        for number, begin, stop in self._watch.add(one.keys(end), **one.options):
            self._stored[number] = self._event_of(one, begin, stop)

    def repeat_after_a_clear(self) -> None:
        """vLLM's event for a reset of its own cache names no medium, so routers forget them all."""
        if any(isinstance(event, AllBlocksCleared) for event in self._pool.kv_event_queue):
            for number, tier in sorted(self._held):
                self._tell(number, tier, held=True)

    def start_afresh(self, watch: kvdepot.Watch) -> None:
        """Withdraws all that it has announced."""
        for number, tier in list(self._held):
            self._tell(number, tier, held=False)
        self._watch, self._stored = watch, {}

    def take(self) -> list[Any]:
        changes, forgotten = self._watch.poll()
        for change in changes:
            self._tell(*change)
        for number in forgotten:
            del self._stored[number]
        events, self._unsent = self._unsent, []
        return events

    def _tell(self, number: int, tier: str, held: bool) -> None:
        if (stored := self._stored[number]) is None:
            return
        if held:
            self._held.add((number, tier))
            self._unsent.append(replace(stored, medium=_MEDIA[tier]))
        else:
            self._held.discard((number, tier))
            self._unsent.append(BlockRemoved(stored.block_hashes, _MEDIA[tier], self._group))

    def _event_of(self, one: Tracked, begin: int, end: int) -> Any:
        request, size = one.request, self._block_size
        if len(request.block_hashes) * self._pool.hash_block_size < end:
            return None
        # A hash covers all that is before it, so a block has that of its last part.
        parent, *hashes = (
            kv_cache_utils.maybe_convert_block_hash(
                request.block_hashes[stop // self._pool.hash_block_size - 1]
            )
            for stop in range(begin, end + 1, size)
        )
        extra_keys, item = [], 0
        # Only releases whose hashes can look ahead have the first.
        keys_of = getattr(
            self._pool, "generate_event_extra_keys", kv_cache_utils.generate_block_hash_extra_keys
        )
        for start in range(begin, end, size):
            keys, item = keys_of(request, start, start + size, item)
            extra_keys.append(keys)
        lora = request.lora_request
        event = BlockStored(
            block_hashes=hashes,
            parent_block_hash=parent if begin else None,
            token_ids=request.all_token_ids[begin:end],
            block_size=size,
            lora_id=lora and lora.adapter_id,
            medium=None,
            lora_name=lora and lora.name,
            extra_keys=kv_cache_utils.to_event_extra_keys(extra_keys),
            group_idx=self._group,
        )
        if getattr(self._pool, "num_hash_lookahead_tokens", 0):
            stops = range(begin + size, end + 1, size)
            ahead = [self._pool.get_lookahead_token_ids(request, stop) for stop in stops]
            event.lookahead_token_ids = ahead
        return event
