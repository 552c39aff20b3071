"""vLLM's own scheduler and the real connector, around a model whose every byte is known."""

import collections
import json
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from vllm import SamplingParams
from vllm.config import CUDAGraphMode, KVEventsConfig, KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.utils import KVOutputAggregator
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.single_type_kv_cache_manager import (
    FullAttentionManager,
    MambaManager,
    SlidingWindowManager,
)
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheConfig,
    KVCacheGroup,
    MambaSpec,
    ManagerConfig,
)
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

BLOCK_SIZE, WIDTH = 16, 8
LAYERS = [f"layers.{i}.attn" for i in range(3)]
# Each layer's kind: full attention, the size of its window, or a recurrent state.
FULL, STATE = "full", "state"
MODELS = {
    "plain": [FULL] * 3,
    "mixed": [FULL, 100, 100],
    "sliding": [40] * 3,
    "recurrent": [STATE, FULL, STATE],
    "all_three": [STATE, 70, FULL],
}
ARCHITECTURE = {
    "architectures": ["LlamaForCausalLM"],
    "dtype": "bfloat16",
    "model_type": "llama",
    "num_hidden_layers": len(LAYERS),
    "max_position_embeddings": 4096,
}


def write_model(folder, weights=b"first"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(ARCHITECTURE))
    (folder / "weights").write_bytes(weights)
    return folder


def continuation(prompt, count):
    """What the model generates as long as its KV is right."""
    return [3 + (sum(prompt) + 7 * i) % 30000 for i in range(count)]


def kv_of(tokens, layer, rank):
    with np.errstate(over="ignore"):
        prefix = np.cumprod(np.asarray(tokens, np.uint64) * np.uint64(2654435762) + np.uint64(3))
        mixed = prefix[:, None] * (np.arange(WIDTH, dtype=np.uint64) + 99 * layer + 999 * rank + 1)
    return (mixed >> np.uint64(32)).astype(np.int32)


def group_of(kind, layers, caching):
    spec = AttentionSpec(BLOCK_SIZE, num_kv_heads=1, head_size=WIDTH // 2, dtype=torch.int32)
    if kind == STATE:
        spec = MambaSpec(BLOCK_SIZE, shapes=((BLOCK_SIZE, WIDTH),), dtypes=(torch.int32,))
        manager = ManagerConfig(MambaManager, MambaManager.Params(enable_prefix_caching=caching))
    elif kind == FULL:
        manager = ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    else:
        manager = ManagerConfig(SlidingWindowManager, SlidingWindowManager.Params(kind))
    return KVCacheGroup(dict.fromkeys(layers, spec), manager, BLOCK_SIZE)


class Rank:
    def __init__(self, config, cache_config, kinds, rank, stages):
        self.rank, self.kinds, self.loses_next_loads = rank, kinds, False
        self.stage, tensor_rank = divmod(rank, config.parallel_config.tensor_parallel_size)
        self.lookahead = config.num_hash_lookahead_tokens
        self.layers = list(np.array_split(np.arange(len(LAYERS)), stages)[self.stage])
        own = [LAYERS[layer] for layer in self.layers]
        groups = [group.for_layers(own) for group in cache_config.kv_cache_groups]
        self.connector = KVConnectorFactory.create_connector(
            config, KVConnectorRole.WORKER, replace(cache_config, kv_cache_groups=groups)
        )
        # As in vLLM, the groups lie over each other, and a block is one group's at a time.
        self.memory = torch.zeros(len(LAYERS), cache_config.num_blocks, 1, BLOCK_SIZE, WIDTH).int()
        self.group = {name: i for i, group in enumerate(groups) for name in group.layer_names}
        self.kv = {n: self.memory[groups[self.group[n]].layer_names.index(n)] for n in own}
        with mock.patch.multiple(
            "kvdepot.vllm._connector",
            get_tensor_model_parallel_rank=lambda: tensor_rank,
            get_pp_group=lambda: SimpleNamespace(rank_in_group=self.stage),
        ):
            self.connector.register_kv_caches(self.kv)

    def begin(self, step):
        if self.loses_next_loads and (step.loads or step.background_loads):
            self.loses_next_loads = False
            lost = {
                kind: [replace(x, options={"salt": "lost"}) for x in getattr(step, kind)]
                for kind in ("loads", "background_loads")
            }
            step = replace(step, **lost)
        self.connector.handle_preemptions(step)
        self.connector.bind_connector_metadata(step)

    def forward(self, layer, rows):
        """Spoils each row for which any KV that it attends to is wrong."""
        memory, kind = self.kv[LAYERS[layer]].numpy().reshape(-1, WIDTH), self.kinds[layer]
        # The last layer is a draft's, which has seen the tokens after each.
        ahead = self.lookahead * (layer == len(LAYERS) - 1)
        work = [
            (
                row,
                row.slots[self.group[LAYERS[layer]]],
                kv_of(row.script[: row.end + ahead], layer, self.rank)[ahead:],
            )
            for row in rows
        ]
        if kind == STATE:
            for row, slots, kv in work:
                before, after = slots[(np.array([row.begin, row.end]) - 1) & -BLOCK_SIZE]
                row.sound &= row.begin == 0 or np.array_equal(memory[before], kv[row.begin - 1])
                memory[after] = kv[-1] * row.sound
            return
        for row, slots, kv in work:
            memory[slots[row.begin : row.end]] = kv[row.begin :] * row.sound
        for row, slots, kv in work:
            seen = slice(0 if kind == FULL else max(row.begin - kind + 1, 0), row.begin)
            row.sound &= np.array_equal(memory[slots[seen]], kv[seen])


class Engine:
    def __init__(
        self,
        socket,
        model,
        kind="plain",
        blocks=200,
        ranks=1,
        stages=1,
        graphs=False,
        lookahead=0,
        events=False,
        **arguments,
    ):
        transfer = KVTransferConfig(
            kv_connector="DepotConnector",
            kv_connector_module_path="kvdepot.vllm",
            kv_role="kv_both",
            kv_connector_extra_config={"socket": socket},
        )
        defaults = {"max_num_batched_tokens": 256, "max_num_seqs": 8, "async_scheduling": False}
        engine_arguments = EngineArgs(
            model=str(model),
            skip_tokenizer_init=True,
            block_size=BLOCK_SIZE,
            kv_transfer_config=transfer,
            **defaults | arguments,
        )
        # The platform would ask for kernels, and none is run.
        with mock.patch.object(type(current_platform), "check_and_update_config"):
            config = engine_arguments.create_engine_config()
        config.scheduler_config.async_scheduling = arguments.get("async_scheduling", False)
        config.cache_config.num_gpu_blocks = blocks
        config.parallel_config.tensor_parallel_size = ranks
        config.parallel_config.pipeline_parallel_size = stages
        config.num_hash_lookahead_tokens = lookahead
        if events:
            config.kv_events_config = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
        kinds, caching = MODELS[kind], config.cache_config.enable_prefix_caching
        groups = [
            group_of(one, [n for n, k in zip(LAYERS, kinds, strict=True) if k == one], caching)
            for one in dict.fromkeys(kinds)
        ]
        cache_config = KVCacheConfig(blocks, [], groups)

        self.ranks = [Rank(config, cache_config, kinds, i, stages) for i in range(ranks * stages)]
        self.scheduler = config.scheduler_config.get_scheduler_cls()(
            config, cache_config, StructuredOutputManager(config), BLOCK_SIZE
        )
        self.scheduler.connector.set_xfer_handshake_metadata_pp_aware(
            {
                divmod(rank.rank, ranks): rank.connector.get_handshake_metadata()
                for rank in self.ranks
            }
        )
        self.events = []
        self.scheduler.kv_event_publisher.publish = lambda batch: self.events.extend(batch.events)
        kv_cache_utils.init_none_hash(sha256)
        self.graphs, self.depth = graphs, 1 + config.scheduler_config.async_scheduling
        self.in_flight, self.aggregator = collections.deque(), KVOutputAggregator(len(self.ranks))
        self.requests, self.scripts = [], {}
        self.computed_tokens = self.spoilt_rows = 0
        self.before_forward = lambda step: None

    def add(self, prompt, count=4, **options):
        request = Request(
            str(len(self.requests)),
            list(map(int, prompt)),
            SamplingParams(max_tokens=count, temperature=0, ignore_eos=True),
            None,
            block_hasher=kv_cache_utils.get_request_block_hasher(
                BLOCK_SIZE, sha256, self.ranks[0].lookahead
            ),
            **options,
        )
        self.requests.append(request)
        self.scripts[request.request_id] = [*prompt, *continuation(prompt, count + 2)]
        self.scheduler.add_request(request)
        return request

    def step(self):
        output = self.scheduler.schedule()
        self.in_flight.append((output, self._execute(output)))
        if len(self.in_flight) == self.depth:
            self.scheduler.update_from_output(*self.in_flight.popleft())

    def run(self):
        """To the end. Checks every output, and returns the tokens computed since the last run."""
        while self.scheduler.requests:
            self.step()
        for request in self.requests:
            assert (
                request.all_token_ids[:] == self.scripts[request.request_id][: request.num_tokens]
            )
        pool = self.scheduler.kv_cache_manager.block_pool
        while pool.get_num_free_blocks() < pool.num_gpu_blocks - 1:
            self.step()
        computed, self.computed_tokens = self.computed_tokens, 0
        return computed

    def answer(self, prompt, count=1, **options):
        """The tokens that it computes for one request."""
        request = self.add(prompt, count, **options)
        computed = self.run()
        assert request.num_output_tokens == count
        return computed

    def close(self):
        for connector in self.scheduler.connector, *(rank.connector for rank in self.ranks):
            connector.shutdown()

    def _row_of(self, request_id, count):
        request = self.scheduler.requests[request_id]
        end = request.num_computed_tokens
        tables = map(np.array, self.scheduler.kv_cache_manager.get_block_ids(request_id))
        return SimpleNamespace(
            begin=end - count,
            end=end,
            script=self.scripts[request_id],
            slots=[
                (table[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)).ravel() for table in tables
            ],
            sampled=[] if request.is_prefill_chunk else [self.scripts[request_id][end]],
            sound=True,
        )

    def _execute(self, output):
        """In the order of vLLM's model runner."""
        rows = {name: self._row_of(name, n) for name, n in output.num_scheduled_tokens.items()}
        connectors = [rank.connector for rank in self.ranks]
        mode = CUDAGraphMode.FULL if self.graphs else CUDAGraphMode.NONE
        context = SimpleNamespace(attn_metadata={}, cudagraph_runtime_mode=mode)
        self.before_forward(output.kv_connector_metadata)
        for rank in self.ranks:
            rank.begin(output.kv_connector_metadata)
            if output.has_sync_kv_loads:
                rank.connector.start_load_kv(context)
        for layer, name in enumerate(LAYERS if rows else []):
            for rank in (rank for rank in self.ranks if layer in rank.layers):
                if not self.graphs:
                    rank.connector.wait_for_layer_load(name)
                rank.forward(layer, rows.values())
        self.computed_tokens += output.total_num_scheduled_tokens
        self.spoilt_rows += sum(not row.sound for row in rows.values())

        outputs = []
        for connector in connectors:
            if not output.has_sync_kv_loads:
                connector.start_load_kv(context)
            connector.wait_for_save()
            ended = connector.get_transfer_results(output.finished_req_ids)
            said = KVConnectorOutput(
                finished_sending=ended.finished_sending,
                finished_recving=ended.finished_recving,
                failed_recving=ended.failed_recving,
                invalid_block_ids=connector.get_block_ids_with_load_errors(),
                kv_connector_worker_meta=connector.build_connector_worker_meta(),
            )
            sampled = [[t * row.sound for t in row.sampled] for row in rows.values()]
            outputs.append(
                ModelRunnerOutput(
                    req_ids=list(rows), sampled_token_ids=sampled, kv_connector_output=said
                )
            )
            connector.clear_connector_metadata()
        return self.aggregator.aggregate(outputs)
