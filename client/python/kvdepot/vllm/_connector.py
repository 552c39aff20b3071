"""Hands each of vLLM's calls to the side that it is for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from vllm.config import CUDAGraphMode
from vllm.distributed import get_pp_group, get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    KVConnectorTransferResults,
    SupportsHMA,
)

from kvdepot.vllm import _identity
from kvdepot.vllm._messages import Handshake, Report, Step
from kvdepot.vllm._scheduler import SchedulerSide
from kvdepot.vllm._worker import WorkerSide


class DepotConnector(KVConnectorBase_V1, SupportsHMA):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        _identity.refuse_what_cannot_be_served(vllm_config)
        # Trouble in a cache must not fail a request.
        vllm_config.kv_transfer_config.kv_load_failure_policy = "recompute"
        if role == KVConnectorRole.SCHEDULER:
            self._scheduler = SchedulerSide(vllm_config, kv_cache_config)

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        from vllm.config.kv_transfer import KVCacheAccess  # a vLLM that lacks it does not ask

        return KVCacheAccess.LEGACY_IPC

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def shutdown(self) -> None:
        for side in "_scheduler", "_worker":
            if hasattr(self, side):
                getattr(self, side).close()

    # In the scheduler.

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        self._scheduler.block_pool = gpu_block_pool

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[Any, Handshake]) -> None:
        self._scheduler.meet([metadata[ranks] for ranks in sorted(metadata)])

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        return self._scheduler.match(request, num_computed_tokens)

    def may_load_async(self, request: Any) -> bool:
        return self._scheduler.loads_in_background

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.admit(request, blocks.get_block_ids(), num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        return self._scheduler.next_step(scheduler_output)

    def update_connector_output(self, connector_output: Any) -> None:
        self._scheduler.note(connector_output)

    def request_finished_all_groups(
        self, request: Any, block_ids: tuple[list[int], ...]
    ) -> tuple[bool, None]:
        return self._scheduler.finish(request, block_ids), None

    def has_pending_block_frees(self) -> bool:
        return self._scheduler.stores.holds_blocks

    def has_pending_push_work(self) -> bool:
        return self._scheduler.stores.holds_blocks

    def take_events(self) -> Iterable[Any]:
        return self._scheduler.take_events()

    def reset_cache(self) -> bool:
        self._scheduler.forget_weights()
        return True

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        ranks = get_tensor_model_parallel_rank(), get_pp_group().rank_in_group
        self._worker = WorkerSide(self._vllm_config, self._kv_cache_config, kv_caches, *ranks)

    def unregister_kv_caches(self) -> None:
        self._worker.sleep()

    def restore_kv_caches(self) -> None:
        self._worker.wake()

    def get_handshake_metadata(self) -> Handshake:
        return self._worker.handshake

    def handle_preemptions(self, kv_connector_metadata: Step) -> None:
        self._worker.abandon_stores(kv_connector_metadata.preempted)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        # A whole graph is replayed with no call to wait_for_layer_load.
        eager = forward_context.attn_metadata is not None and (
            forward_context.cudagraph_runtime_mode != CUDAGraphMode.FULL
        )
        self._worker.start(self._get_connector_metadata(), hooks_will_run=eager)

    def wait_for_layer_load(self, layer_name: str) -> None:
        self._worker.wait_for_layer(layer_name)

    def save_kv_layer(self, *arguments: Any, **kwargs: Any) -> None:
        """A store starts in a later step, and takes all layers."""

    def wait_for_save(self) -> None:
        """No step waits for a store."""

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        return KVConnectorTransferResults(*self._worker.poll())

    def build_connector_worker_meta(self) -> Report | None:
        return self._worker.take_report()

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._worker.take_bad_blocks()
