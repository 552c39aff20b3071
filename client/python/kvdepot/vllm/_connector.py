"""Hands each of vLLM's calls to the side that it is for."""

from __future__ import annotations

from typing import Any

import torch
from vllm.config import CUDAGraphMode
from vllm.distributed import get_pp_group, get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorRole
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

from kvdepot.vllm import _identity
from kvdepot.vllm._messages import Handshake, Step
from kvdepot.vllm._scheduler import SchedulerSide
from kvdepot.vllm._worker import WorkerSide


class DepotConnector(KVConnectorBase_V1):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        _identity.refuse_what_cannot_be_served(vllm_config)
        # Trouble in a cache must not fail a request.
        vllm_config.kv_transfer_config.kv_load_failure_policy = "recompute"
        if role == KVConnectorRole.SCHEDULER:
            self._scheduler = SchedulerSide(vllm_config)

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

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        kinds = [type(manager) for manager in kv_cache_manager.coordinator.single_type_managers]
        if kinds != [FullAttentionManager]:
            raise ValueError(
                "kvdepot's connector needs every block kept as for full attention, but this model "
                f"has {[kind.__name__ for kind in kinds]}: run it without the connector"
            )

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[Any, Handshake]) -> None:
        self._scheduler.meet([metadata[ranks] for ranks in sorted(metadata)])

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        return self._scheduler.match(request, num_computed_tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.admit(request, blocks.get_block_ids()[0], num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        return self._scheduler.next_step(scheduler_output)

    def update_connector_output(self, connector_output: Any) -> None:
        if connector_output.invalid_block_ids:
            self._scheduler.distrust_running()

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        return self._scheduler.finish(request, block_ids), None

    def reset_cache(self) -> bool:
        self._scheduler.forget_weights()
        return True

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        ranks = get_tensor_model_parallel_rank(), get_pp_group().rank_in_group
        self._worker = WorkerSide(self._vllm_config, self._kv_cache_config, kv_caches, *ranks)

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

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], set[str]]:
        return self._worker.poll()

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._worker.take_bad_blocks()
