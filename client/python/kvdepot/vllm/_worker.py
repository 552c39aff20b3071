"""A worker's side: attaches its KV, and runs the loads and stores that the scheduler asks for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import kvdepot
from kvdepot._waiting import patiently
from kvdepot.vllm import _identity
from kvdepot.vllm._messages import Copy, Handshake, Step

_LEAST_CHUNK_SIZE = 256


def _share(tensors: Iterable[torch.Tensor]) -> None:
    """Moves CPU tensors into memory that the daemon can map, under every view that vLLM has."""
    storages = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors if t.is_cpu}
    for storage in storages.values():
        shared = kvdepot.shared_empty(storage.nbytes(), torch.uint8).untyped_storage()
        storage._swap_data_ptr_(shared.copy_(storage))  # type: ignore[attr-defined]


class WorkerSide:
    def __init__(
        self,
        config: Any,
        cache_config: Any,
        layers: dict[str, torch.Tensor],
        tensor_rank: int,
        pipeline_rank: int,
    ) -> None:
        _share(layers.values())
        # Layers that read another's KV have its tensor, and its step.
        distinct = {tensor.data_ptr(): tensor for tensor in layers.values()}
        steps = {address: step for step, address in enumerate(distinct)}
        self._steps = {name: steps[tensor.data_ptr()] for name, tensor in layers.items()}
        # A block moves whole, since kernels lay out its tokens as they please.
        kv = [
            torch.unflatten(tensor, 0, (cache_config.num_blocks, -1))
            for tensor in distinct.values()
        ]
        group = cache_config.kv_cache_groups[0]
        self._block_size: int = getattr(group, "kv_cache_spec", group).block_size
        parallel, replicas = config.parallel_config, cache_config.kv_tp_replicas

        self._client = kvdepot.connect(_identity.setting(config, "socket"))
        self._cache = self._client.attach(
            config.model_config.model,
            kv,
            "block" + " dim" * (kv[0].ndim - 1),
            block_size=self._block_size,
            chunk_size=-(-_LEAST_CHUNK_SIZE // self._block_size) * self._block_size,
            revision=_identity.revision_of(config),
            tensor_parallel=(tensor_rank // replicas, parallel.tensor_parallel_size // replicas),
            pipeline_parallel=(pipeline_rank, parallel.pipeline_parallel_size),
            replica=(tensor_rank % replicas, replicas),
        )
        self.handshake = Handshake(self._cache.key_space, _identity.kernels_of(config, layers))
        self._unhooked = set(layers)
        self._loads: list[tuple[Copy, kvdepot.Transfer[Any]]] = []
        self._background_loads: list[tuple[Copy, kvdepot.Transfer[Any]]] = []
        self._stores: list[tuple[str, kvdepot.Transfer[int]]] = []
        self._finished: set[str] = set()
        self._bad_blocks: set[int] = set()

    def abandon_stores(self, request_ids: set[str]) -> None:
        for request_id, store in self._stores:
            if request_id in request_ids and not store.poll():
                store.cancel()

    def start(self, step: Step, hooks_will_run: bool) -> None:
        self._loads = [self._start_load(load) for load in step.loads]
        self._background_loads += map(self._start_load, step.background_loads)
        for copy in step.stores:
            store = self._cache.store(copy.tokens, block_ids=copy.block_ids, **copy.options)
            self._stores.append((copy.request_id, store))
        self._finished |= step.finished
        # A layer may be left to wait for itself only if it has been seen to.
        if not hooks_will_run or self._unhooked:
            self.end_loads()

    def wait_for_layer(self, name: str) -> None:
        self._unhooked.discard(name)
        for _, load in self._loads:
            patiently(load.wait_for_layers, self._steps.get(name, self._cache.layers) + 1)

    def end_loads(self) -> None:
        loads, self._loads = self._loads, []
        for copy, load in loads:
            self._end_load(copy, load)

    def poll(self) -> tuple[set[str], set[str]]:
        """The finished requests whose stores have ended, and those whose background loads have."""
        self.end_loads()
        loaded = set()
        for copy, load in self._background_loads:
            if load.poll():
                self._end_load(copy, load)
                loaded.add(copy.request_id)
        self._background_loads = [
            x for x in self._background_loads if x[0].request_id not in loaded
        ]
        self._stores = [
            (request_id, store) for request_id, store in self._stores if not store.poll()
        ]
        stored = self._finished - {request_id for request_id, _ in self._stores}
        self._finished -= stored
        return stored, loaded

    def take_bad_blocks(self) -> set[int]:
        blocks, self._bad_blocks = self._bad_blocks, set()
        return blocks

    def close(self) -> None:
        for _, store in self._stores:
            store.wait(timeout=1)
        self._client.close()

    def _start_load(self, copy: Copy) -> tuple[Copy, kvdepot.Transfer[Any]]:
        mask = np.arange(len(copy.tokens)) >= copy.begin
        return copy, self._cache.retrieve(
            copy.tokens, None, mask, block_ids=copy.block_ids, limit=copy.end, **copy.options
        )

    def _end_load(self, copy: Copy, load: kvdepot.Transfer[Any]) -> None:
        reached = copy.begin + int(patiently(load.wait).sum())
        if reached < copy.end:
            size = self._block_size
            self._bad_blocks.update(copy.block_ids[reached // size : -(-copy.end // size)])
