"""The scheduler's side: looks prompts up, and says what the workers are to load and store.

Tokens are stored only once the scheduler has seen their step end with no failed load on any worker.
A worker cannot know that of the others. So no KV that rests on a bad load enters the cache, a store
needs nothing from the forward pass, and decoded tokens go the same way as a prompt's.
"""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

import kvdepot
from kvdepot.vllm import _identity
from kvdepot.vllm._messages import Copy, Handshake, Step

# A request that runs on is stored again after so many more tokens.
_STORE_INTERVAL = 2048


@dataclass
class _Tracked:
    request: Any
    options: dict[str, Any]
    lease: kvdepot.Lease | None = None
    # What it had before its first step since it was admitted, and how much of it is stored.
    admitted_with: int | None = None
    stored: int = 0
    # Its KV may rest on a failed load, or on other weights.
    tainted: bool = False

    def confirmed(self) -> int:
        """The tokens whose KV is known to be in place."""
        request = self.request
        tokens: int = request.num_computed_tokens - request.num_in_flight_tokens
        has_run = self.admitted_with is not None and tokens > self.admitted_with
        return min(tokens, request.num_tokens) if has_run else 0

    def copy(self, block_ids: list[int], begin: int, end: int, *, whole: bool = False) -> Copy:
        tokens = np.asarray(self.request.all_token_ids[: None if whole else end], np.int32)
        return Copy(self.request.request_id, tokens, self.options, list(block_ids), begin, end)


class SchedulerSide:
    def __init__(self, config: Any) -> None:
        self._client = kvdepot.connect(_identity.setting(config, "socket"))
        self._reads = config.kv_transfer_config.is_kv_consumer
        self._writes = config.kv_transfer_config.is_kv_producer
        self._finder: kvdepot.Finder | None = None
        self._tracked: dict[str, _Tracked] = {}
        self._adapters: dict[tuple[int, str], str | None] = {}
        self._kernels = ""
        self._weights = ""  # empty for those that the engine started with
        self._step = Step()
        self._hits: dict[str, tuple[int, bool]] = {}
        self._last_stores: list[Copy] = []

    def meet(self, workers: list[Handshake]) -> None:
        self._finder = self._client.finder([worker.key_space for worker in workers])
        self._kernels = _identity.digest([worker.kernels for worker in workers])

    def match(self, request: Any, computed: int) -> tuple[int, bool]:
        """The tokens that can be loaded after `computed`, and whether that takes a disk."""
        tracked = self._track(request)
        limit = request.num_tokens - 1  # the last is computed, for its logits
        wanted = self._reads and not getattr(request, "skip_reading_prefix_cache", False)
        if tracked is None or self._finder is None or not wanted or computed >= limit:
            return 0, False
        tokens = np.asarray(request.all_token_ids[:], np.int32)
        lease = self._finder.lease(tokens, limit=limit, **tracked.options)
        if lease.tokens <= computed:
            tracked.lease = None
            return 0, False
        tracked.lease = lease
        self._hits[request.request_id] = computed, lease.disk_tokens > 0
        return lease.tokens - computed, lease.disk_tokens > 0

    def admit(self, request: Any, block_ids: list[int], loaded: int) -> None:
        hit = self._hits.pop(request.request_id, None)
        tracked = self._tracked.get(request.request_id)
        if tracked is None:
            return
        tracked.admitted_with = None
        if hit and loaded:
            begin, from_disk = hit
            loads = self._step.background_loads if from_disk else self._step.loads
            loads.append(tracked.copy(block_ids, begin, begin + loaded, whole=True))

    def next_step(self, output: Any) -> Step:
        step, self._step = self._step, Step()
        step.stores, self._last_stores = self._last_stores, []
        step.preempted = set(output.preempted_req_ids or ())
        for request_id in step.preempted & self._tracked.keys():
            self._tracked[request_id].stored = 0
        for request_id in output.num_scheduled_tokens.keys() & self._tracked.keys():
            tracked = self._tracked[request_id]
            if tracked.admitted_with is None:
                tracked.admitted_with = tracked.request.num_computed_tokens
            confirmed = tracked.confirmed()
            if confirmed:
                tracked.lease = None
            prefilled = tracked.stored < tracked.request.num_prompt_tokens <= confirmed
            due = prefilled or confirmed >= tracked.stored + _STORE_INTERVAL
            if due and self._writes and not tracked.tainted:
                (block_ids,) = output.kv_connector_block_state.get_block_ids(request_id)
                step.stores.append(tracked.copy(block_ids, 0, confirmed))
                tracked.stored = confirmed
        return step

    def finish(self, request: Any, block_ids: list[int]) -> bool:
        """Whether its blocks must be kept until the workers are done with them."""
        self._hits.pop(request.request_id, None)
        tracked = self._tracked.pop(request.request_id, None)
        confirmed = tracked.confirmed() if tracked and self._writes else 0
        if tracked is None or not (confirmed or tracked.stored):
            return False
        if confirmed > tracked.stored and not tracked.tainted:
            self._last_stores.append(tracked.copy(block_ids, 0, confirmed))
        self._step.finished.add(request.request_id)
        return True

    def distrust_running(self) -> None:
        """Requests share blocks, so any that have begun may rest on the bad KV."""
        self._last_stores.clear()
        for tracked in self._tracked.values():
            tracked.tainted = True

    def forget_weights(self) -> None:
        """From here on it shares no KV: nothing says which weights it has now."""
        self.distrust_running()
        self._weights = secrets.token_hex(16)
        for tracked in self._tracked.values():
            tracked.options = self._options_of(tracked.request) or tracked.options

    def close(self) -> None:
        self._client.close()

    def _track(self, request: Any) -> _Tracked | None:
        if request.request_id not in self._tracked and (options := self._options_of(request)):
            self._tracked[request.request_id] = _Tracked(request, options)
        return self._tracked.get(request.request_id)

    def _options_of(self, request: Any) -> dict[str, Any] | None:
        """None if its KV is not a function of its tokens and of these."""
        if (
            request.sampling_params is None
            or request.prompt_embeds is not None
            or request.resumable
        ):
            return None
        adapter = self._adapter_of(request.lora_request) if request.lora_request else ""
        if adapter is None:
            return None
        return {
            "salt": _identity.digest([self._kernels, self._weights, request.cache_salt]),
            "adapter": adapter,
            "media": {
                item.mm_position.offset: _identity.digest(
                    [item.identifier, item.mm_position.length]
                )
                for item in request.mm_features
            },
        }

    def _adapter_of(self, lora: Any) -> str | None:
        """None once its files have changed, since a worker may then have either version."""
        key = lora.lora_int_id, lora.lora_path
        weights = _identity.weights_of(lora.lora_path, None, "adapter_config.json")
        if self._adapters.setdefault(key, weights) != weights:
            self._adapters[key] = None
        return self._adapters[key]
