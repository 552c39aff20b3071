"""Ties a model's forward passes to the daemon."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from transformers.cache_utils import Cache

import kvdepot
from kvdepot._waiting import patiently
from kvdepot.transformers import _inputs, _model
from kvdepot.transformers._layer import FixedLayer

_T = TypeVar("_T")
_CHUNK_SIZE = 256
_log = logging.getLogger("kvdepot")


class DepotCache(Cache):
    """A cache for `model.generate` that restores the longest held prefix, and stores what is new.

    Hooks on the model show it each pass's tokens. In the first pass it cuts the held ones off the
    input, and each layer then waits for its own KV only.

    Args:
        model: A decoder on one device. Make a new cache if its weights change.
        max_tokens: Room for the longest prompt plus what is generated after it.
        batch_size: Room for this many rows, beams included.
        revision: Names the weights, in place of the checksum that is otherwise made of them.
        salt: As for `kvdepot.Cache.store`. It may be changed after a `reset`.
        adapter: Likewise. Name the active adapter here, if the model can switch.

    Attributes:
        restored_tokens: The leading positions that the last prompt did not compute.
        keyword: The name to pass it under: `cache`, or in older Transformers `past_key_values`.
    """

    def __init__(
        self,
        model: Any,
        client: kvdepot.Client,
        max_tokens: int,
        *,
        batch_size: int = 1,
        revision: str | None = None,
        salt: str | bytes | None = None,
        adapter: str | bytes | None = None,
    ) -> None:
        if max_tokens < 1 or batch_size < 1:
            raise ValueError("max_tokens and batch_size must be above 0")
        # With rows of whole chunks, caches of any size share what they store.
        self._row_slots = -(-max_tokens // _CHUNK_SIZE) * _CHUNK_SIZE
        self._max_rows = batch_size
        self._fixed = [
            FixedLayer(kv, batch_size, self._row_slots) for kv in _model.sample_kv(model)
        ]
        super().__init__(layers=list(self._fixed))
        self.salt, self.adapter = salt, adapter
        self.keyword = _model.cache_argument(model)
        self.restored_tokens = 0
        self._depot = client.attach(
            model.config.name_or_path or type(model).__name__,
            [layer.memory for layer in self._fixed],
            "batch head seq dim",
            chunk_size=_CHUNK_SIZE,
            revision=revision or _model.fingerprint(model),
        )
        # The tokens of the KV in memory, for as far as they are known.
        self._rows: _inputs.Rows | None = None
        self._pass: _Pass | None = None
        self._unhook = weakref.finalize(self, _hook(model, weakref.ref(self)))

    def save(self) -> None:
        """Stores all that is in memory, generated tokens included, for the next turn of a chat."""
        self._drop_pass()  # no hook runs after a KeyboardInterrupt
        if self._rows is not None:
            for store in self._start(self._depot.store, self._rows):
                store.wait()

    def reset(self) -> None:
        """Saves, and empties the memory for another prompt."""
        self.save()
        self._rows = None
        self._set_length(0)

    def close(self) -> None:
        """Saves, and lets go of the model and the daemon."""
        with contextlib.suppress(kvdepot.Error):  # the client may be closed already
            self.reset()
        self._unhook()
        self._depot.detach()

    def __enter__(self) -> DepotCache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        layer, current = self._fixed[layer_idx], self._pass
        self._check_room(key_states.shape[0], layer.length + key_states.shape[2])
        for load in current.loads if current else ():
            patiently(load.wait_for_layers, layer_idx + 1)
        states = layer.update(key_states, value_states)
        for store in current.stores if current else ():
            store.release(layer_idx + 1)
        return states

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        for layer in self._fixed:
            layer.reorder_cache(beam_idx)
        if self._rows is not None:
            self._rows = self._rows.select(beam_idx.tolist())

    def crop(self, tokens_to_remove: int) -> None:
        """Drops the last tokens for a negative number, and keeps the first for a positive one."""
        self._set_length(len(range(self.get_seq_length())[: tokens_to_remove or None]))

    def _set_length(self, length: int) -> None:
        for layer in self._fixed:
            layer.set_length(length)
        if self._rows is not None:
            self._rows = _inputs.Rows(self._rows.ids[:, :length], self._rows.padding)

    def _check_room(self, rows: int, tokens: int) -> None:
        if rows > self._max_rows or tokens > self._row_slots:
            raise ValueError(
                f"{rows} rows of {tokens} tokens do not fit in a DepotCache with "
                f"batch_size={self._max_rows} and max_tokens={self._row_slots}"
            )

    def _start(self, start: Callable[..., _T], rows: _inputs.Rows, **options: Any) -> list[_T]:
        return [
            start(
                rows.tokens(row),
                row * self._row_slots + np.arange(padding, rows.ids.shape[1]),
                salt=self.salt,
                adapter=self.adapter,
                **options,
            )
            for row, padding in enumerate(rows.padding)
        ]

    def _before(self, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        self._drop_pass()
        length = self.get_seq_length()
        earlier = self._rows if length else None
        known = length == (earlier.ids.shape[1] if earlier else 0) and not model.training
        rows = _inputs.extend(earlier, arguments) if known else None
        self._pass = current = _Pass(arguments, length, rows)
        if length > 0:
            return arguments
        self._rows, self.restored_tokens = None, 0
        if rows is None:
            return arguments

        self._check_room(*rows.ids.shape)
        # Positions whose outputs the caller wants must be computed, so all of them by default.
        wanted = arguments.get("logits_to_keep")
        if wanted and not (
            arguments.get("output_hidden_states") or arguments.get("output_attentions")
        ):
            current.loads = self._start(self._depot.retrieve, rows)
            held = [len(patiently(load.wait_for_accept)) for load in current.loads]
            ends = [padding + tokens for padding, tokens in zip(rows.padding, held, strict=True)]
            self.restored_tokens = max(0, min(*ends, rows.ids.shape[1] - wanted))
            current.held = held
            self._set_length(self.restored_tokens)
        current.stores = self._start(self._depot.store, rows, released=0)
        return _inputs.skip(arguments, self.restored_tokens)

    def _after(self, model: Any, output: Any) -> Any:
        current = self._pass
        if current is None or output is None:  # the pass raised
            self._drop_pass()
            return output
        loaded = [int(patiently(load.wait).sum()) for load in current.loads]
        if loaded == current.held:
            for store in current.stores:
                store.wait()
        else:
            # All that this pass computed rests on a bad load, so none of it may be stored.
            _log.warning("a load from kvdepot failed, so the prompt is computed afresh")
            self._drop_pass()
            self.restored_tokens = 0
            output = model.forward(**current.arguments)
        self._pass = None
        self._rows = current.rows or self._rows
        return output

    def _drop_pass(self) -> None:
        """Ends the transfers of an unfinished pass, and takes back what it wrote."""
        current, self._pass = self._pass, None
        if current is not None:
            for transfer in (*current.stores, *current.loads):
                patiently(transfer.cancel)
            self._set_length(current.length_before)


class _Pass:
    """One forward pass, from the hook before it to the hook after."""

    def __init__(self, arguments: dict[str, Any], length: int, rows: _inputs.Rows | None) -> None:
        self.arguments = arguments
        self.length_before = length
        self.rows = rows
        self.loads: list[kvdepot.Transfer[Any]] = []
        self.held: list[int] = []  # the tokens that each load has promised
        self.stores: list[kvdepot.Transfer[int]] = []


def _hook(model: Any, reference: weakref.ref[DepotCache]) -> Callable[[], None]:
    """Hooks the passes that are given the cache, and returns a function that unhooks them."""

    def cache_in(kwargs: dict[str, Any]) -> DepotCache | None:
        cache = reference()
        return cache if any(value is cache for value in kwargs.values()) else None

    def before(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cache = cache_in(kwargs)
        if cache is None or len(args) > 1:
            return None
        return (), cache._before(module, {"input_ids": args[0], **kwargs} if args else kwargs)

    def after(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        cache = cache_in(kwargs)
        return None if cache is None else cache._after(module, output)

    handles = [
        model.register_forward_pre_hook(before, with_kwargs=True),
        model.register_forward_hook(after, with_kwargs=True, always_call=True),
    ]

    def unhook() -> None:
        for handle in handles:
            handle.remove()

    return unhook
