"""Tells routers, in vLLM's own events, which of this engine's prompts the daemon holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from vllm.distributed.kv_events import BlockRemoved, BlockStored
from vllm.v1.core import kv_cache_utils

import kvdepot
from kvdepot.vllm._tracked import Tracked

_MEDIA = {"host": "CPU", "disk": "STORAGE"}


class Announcer:
    def __init__(self, watch: kvdepot.Watch, block_size: int, hash_block_size: int) -> None:
        self._watch, self._block_size, self._hash_block_size = watch, block_size, hash_block_size
        self._stored: dict[int, Any] = {}
        self._withdrawn: list[Any] = []

    def start_afresh(self, watch: kvdepot.Watch) -> None:
        """Withdraws all that it has announced."""
        hashes = [h for stored in self._stored.values() if stored for h in stored.block_hashes]
        self._withdrawn += [BlockRemoved(hashes, medium) for medium in _MEDIA.values() if hashes]
        self._watch, self._stored = watch, {}

    def follow(self, one: Tracked, end: int) -> None:
        for number, begin, stop in self._watch.add(one.keys(end), **one.options):
            self._stored[number] = self._event_of(one, begin, stop)

    def take(self) -> Iterator[Any]:
        yield from self._withdrawn
        self._withdrawn.clear()
        changes, forgotten = self._watch.poll()
        for number, tier, held in changes:
            if (stored := self._stored[number]) is None:
                continue
            medium = _MEDIA[tier]
            yield (
                replace(stored, medium=medium)
                if held
                else BlockRemoved(stored.block_hashes, medium)
            )
        for number in forgotten:
            del self._stored[number]

    def _event_of(self, one: Tracked, begin: int, end: int) -> Any:
        request, size = one.request, self._block_size
        if len(request.block_hashes) * self._hash_block_size < end:
            return None
        # A hash covers all that is before it, so a block has that of its last part.
        parent, *hashes = (
            kv_cache_utils.maybe_convert_block_hash(
                request.block_hashes[stop // self._hash_block_size - 1]
            )
            for stop in range(begin, end + 1, size)
        )
        extra_keys, item = [], 0
        for start in range(begin, end, size):
            keys, item = kv_cache_utils.generate_block_hash_extra_keys(
                request, start, start + size, item
            )
            extra_keys.append(keys)
        lora = request.lora_request
        return BlockStored(
            block_hashes=hashes,
            parent_block_hash=parent if begin else None,
            token_ids=request.all_token_ids[begin:end],
            block_size=size,
            lora_id=lora and lora.adapter_id,
            medium=None,
            lora_name=lora and lora.name,
            extra_keys=kv_cache_utils.to_event_extra_keys(extra_keys),
        )
