"""When to store a model with windows or recurrent states, whose blocks vLLM lets go as it runs.

A store is planned with the step that computes its last token, and takes references to its blocks
then. It goes to the workers with the next step. Loads of such a model end before any step uses
them, so nothing computed rests on a bad one.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from vllm.v1.core.kv_cache_utils import get_block_hash

from kvdepot.vllm._groups import Rule, cell_size_of
from kvdepot.vllm._messages import Copy, Report, Step
from kvdepot.vllm._tracked import Tracked

# For each recurrent group, the blocks that have the state after so many tokens.
_States = dict[int, dict[int, int]]


class HybridStores:
    def __init__(self, rules: list[Rule], chunk_size: int, block_pool: Any, workers: int) -> None:
        self._rules, self._pool, self._workers = rules, block_pool, workers
        self._chunk_size, self._cell_size = chunk_size, cell_size_of(rules)
        self._tickets = itertools.count()
        self._held: dict[int, list[Any]] = {}
        self._ended: Counter[int] = Counter()
        self._unsent: list[Copy] = []
        self._finished: list[tuple[Tracked, Copy]] = []

    @property
    def holds_blocks(self) -> bool:
        return bool(self._held)

    def plan(
        self, output: Any, tracked: dict[str, Tracked], step: Step
    ) -> list[tuple[Tracked, int]]:
        """Adds to `step`. Returns the requests that are being stored, and how far."""
        step.stores, self._unsent = self._unsent, []
        for one, store in self._finished:
            self._add_states(store, self._cached_states(one.request, store.end))
            self._unsent.append(store)
        self._finished.clear()

        planned = []
        blocks = output.kv_connector_block_state
        scheduled, offers = output.num_scheduled_tokens, blocks.boundary_state_offloads
        for request_id in (scheduled.keys() | offers.keys()) & tracked.keys():
            one = tracked[request_id]
            reach = one.request.num_computed_tokens + scheduled.get(request_id, 0)
            end = one.keyed(reach) // self._cell_size * self._cell_size
            states = self._offered_states(one.request, offers)
            prompt_end = one.keyed(one.request.num_prompt_tokens) // self._cell_size
            prefilled = one.stored < prompt_end * self._cell_size <= end
            due = states or prefilled or end // self._chunk_size > one.stored // self._chunk_size
            if due and end and not one.tainted:
                self._unsent.append(self._hold(one, blocks.get_block_ids(request_id), end))
                self._add_states(self._unsent[-1], states)
                planned.append((one, end))
        return planned

    def finish(self, one: Tracked, block_ids: tuple[list[int], ...]) -> bool:
        """vLLM may free the request. Only then does it cache the last state that was decoded."""
        end = one.confirmed() // self._cell_size * self._cell_size
        recurrent = any(rule.recurrent for rule in self._rules)
        decoded = recurrent and end > one.request.num_prompt_tokens
        if (end > one.stored or decoded) and not one.tainted:
            self._finished.append((one, self._hold(one, block_ids, end)))
        return False

    def drop_unsent(self) -> None:
        for store in [*self._unsent, *(store for _, store in self._finished)]:
            self._let_go(store.ticket)
        self._unsent, self._finished = [], []

    def note(self, report: Report) -> None:
        self._ended += report.tickets
        for ticket in report.tickets:
            if self._ended[ticket] == self._workers:
                self._let_go(ticket)
                del self._ended[ticket]

    def _hold(self, one: Tracked, block_ids: Sequence[Sequence[int]], end: int) -> Copy:
        """A store with no states. Those in a block table may still be changing."""
        tables = [
            [-1] * (end // rule.block_size) if rule.recurrent else table[: end // rule.block_size]
            for rule, table in zip(self._rules, mark_absent(self._pool, block_ids), strict=True)
        ]
        store = one.store(tables, end)
        store.ticket = next(self._tickets)
        self._touch(store, [block for table in tables for block in table if block >= 0])
        return store

    def _add_states(self, store: Copy, states: _States) -> None:
        for group, by_end in states.items():
            for end, block in by_end.items():
                if end <= store.end:
                    store.block_ids[group][end // self._rules[group].block_size - 1] = block
                    self._touch(store, [block])

    def _touch(self, store: Copy, block_ids: list[int]) -> None:
        assert store.ticket is not None
        blocks = [self._pool.blocks[block] for block in block_ids]
        self._pool.touch(blocks)
        self._held.setdefault(store.ticket, []).extend(blocks)

    def _let_go(self, ticket: int | None) -> None:
        assert ticket is not None
        self._pool.free_blocks(reversed(self._held.pop(ticket)))

    def _hash_at(self, request: Any, end: int) -> Any:
        """vLLM's hash of the first `end` tokens, or None if a hit cannot end there."""
        index = end // self._pool.hash_block_size - 1
        fits = end % self._cell_size == 0 and index < len(request.block_hashes)
        return request.block_hashes[index] if fits else None

    def _offered_states(self, request: Any, offers: dict[str, Any]) -> _States:
        states: _States = {}
        for group, block, end in offers.get(request.request_id, ()):
            # Since the offer, the block may have gone to another request.
            held = self._pool.blocks[block].block_hash
            if held is not None and get_block_hash(held) == self._hash_at(request, end):
                states.setdefault(group, {})[end] = block
        return states

    def _cached_states(self, request: Any, end: int) -> _States:
        groups = [group for group, rule in enumerate(self._rules) if rule.recurrent]
        wanted = self._hash_at(request, end) if groups else None
        blocks = self._pool.get_cached_block(wanted, groups) if wanted else None
        return {g: {end: b.block_id} for g, b in zip(groups, blocks or (), strict=False)}


def mark_absent(block_pool: Any, block_ids: Sequence[Sequence[int]]) -> list[list[int]]:
    """Puts -1 where vLLM has its null block."""
    null = block_pool.null_block.block_id
    return [[-1 if block == null else block for block in table] for table in block_ids]
