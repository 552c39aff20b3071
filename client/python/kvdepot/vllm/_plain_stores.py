"""When to store a model with full attention alone, whose requests keep their blocks.

Its loads may run during the forward pass. So tokens are stored only once the scheduler has seen
their step end with no failed load on any worker. A worker cannot know that of the others. Thus no
KV that rests on a bad load enters the cache, and decoded tokens go the same way as a prompt's.
"""

from __future__ import annotations

from typing import Any

from kvdepot.vllm._messages import Copy, Report, Step
from kvdepot.vllm._tracked import Tracked

# A request that runs on is stored again after so many more tokens.
_STORE_INTERVAL = 2048


class PlainStores:
    holds_blocks = False

    def __init__(self) -> None:
        self._last_stores: list[Copy] = []
        self._finished: set[str] = set()

    def plan(
        self, output: Any, tracked: dict[str, Tracked], step: Step
    ) -> list[tuple[Tracked, int]]:
        """Adds to `step`. Returns the requests that are being stored, and how far."""
        step.stores, self._last_stores = self._last_stores, []
        step.finished, self._finished = self._finished, set()
        step.preempted = set(output.preempted_req_ids or ())
        planned = []
        for request_id in output.num_scheduled_tokens.keys() & tracked.keys():
            one = tracked[request_id]
            confirmed = one.confirmed()
            prefilled = one.stored < one.request.num_prompt_tokens <= confirmed
            if (prefilled or confirmed >= one.stored + _STORE_INTERVAL) and not one.tainted:
                block_ids = output.kv_connector_block_state.get_block_ids(request_id)
                step.stores.append(one.store(block_ids, confirmed))
                planned.append((one, confirmed))
        return planned

    def finish(self, one: Tracked, block_ids: tuple[list[int], ...]) -> bool:
        """Whether vLLM must keep its blocks until the workers say that they are done."""
        confirmed = one.confirmed()
        if confirmed > one.stored and not one.tainted:
            self._last_stores.append(one.store(block_ids, confirmed))
        if one.stored:
            self._finished.add(one.request.request_id)
        return one.stored > 0

    def drop_unsent(self) -> None:
        self._last_stores.clear()

    def note(self, report: Report) -> None:
        """Its stores have no tickets."""
