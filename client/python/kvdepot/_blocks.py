"""The paged block manager."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kvdepot import _native
from kvdepot._client import Pool, _layers_of
from kvdepot._memory import current_stream_of


class BlockManager(_native.BlockManager):
    """Hands out the blocks of a worker's pools to sequences and their beams.

    It needs no daemon, except to swap. It keeps the tensors alive.

    Args:
        pools: As for `Client.attach`, with one block size, and no window or recurrent state.
        zero: Whether to zero every new block.
        stream: As for `Client.attach`. Zeroing and copying are queued on it.
    """

    def __init__(
        self,
        pools: Pool | Sequence[Pool],
        *,
        zero: bool = False,
        stream: Callable[[], int] | None = None,
    ) -> None:
        listed = pools if isinstance(pools, Sequence) else [pools]
        if not listed or not all(isinstance(pool, Pool) for pool in listed):
            raise ValueError("pools must be a kvdepot.Pool, or a list of them")
        if stream is not None and not callable(stream):
            raise ValueError("stream must be a function that gives the current CUDA stream")
        read = [(pool, _layers_of(pool.kv, str(pool.layout))) for pool in listed]
        streams = (current_stream_of(tensor) for layer in read[0][1] for tensor in layer)
        super().__init__(read, bool(zero), stream or next(streams, None))
