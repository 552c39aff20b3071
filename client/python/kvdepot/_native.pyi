from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, final, type_check_only

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self, Unpack

VERSION: str
BUILT_WITH_CUDA: bool

_Result_co = TypeVar("_Result_co", covariant=True)
_Name: TypeAlias = str | bytes | None
_Mask: TypeAlias = NDArray[np.bool_]

class Error(RuntimeError):
    """A call that cannot be made: the client is closed, or the daemon has refused an attach."""

class SlotsHeld(Error):
    """A wait ran out of time, and the daemon may still write the slots.

    Keep them out of use, and repeat the call until it returns.
    """

@final
class Transfer(Generic[_Result_co]):
    """A store or a retrieve under way. Dropping it cancels it.

    A `timeout` is in seconds; None stands for the client's `transfer_timeout`. When it runs out, a
    retrieve raises SlotsHeld and carries on, and a store is abandoned.
    """

    def wait(self, timeout: float | None = None) -> _Result_co:
        """Waits for the end.

        A store returns the leading tokens now held, or 0 if it did not go through. It becomes
        visible only through `wait` or `poll`. A retrieve returns, for each token, whether it was
        retrieved.
        """

    def poll(self) -> bool:
        """Whether it has ended, so that `wait` returns at once."""

    def cancel(self, timeout: float | None = None) -> None:
        """Ends it early. Once this returns, the slots are free."""

    def release(self, layers: int) -> None:
        """Lets the daemon touch the first `layers`, once the current CUDA stream gets here."""

    def wait_for_layers(self, layers: int, timeout: float | None = None) -> bool:
        """Waits until the first `layers` have landed. False if the transfer has failed."""

    def wait_for_accept(self, timeout: float | None = None) -> range:
        """The tokens that the daemon has set out to copy."""

@final
class Layerwise(Generic[_Result_co]):
    """Steps through a transfer of L layers. The last `next` gives its result, the others None.

    A store takes L + 1: call k releases layer k - 1, and the last waits until the store is
    visible. A retrieve takes L + 2: call k returns when layer k - 1 is in place or the retrieve has
    failed, and call L + 1 when it has ended. Dropping it half way cancels it.
    """

    @property
    def transfer(self) -> Transfer[_Result_co]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> _Result_co | None: ...
    def cancel(self, timeout: float | None = None) -> None: ...
    def close(self, timeout: float | None = None) -> None:
        """The same as `cancel`."""

@type_check_only
class _Held:
    @property
    def tokens(self) -> int:
        """Leading tokens held."""

    @property
    def host_tokens(self) -> int:
        """How many of them were in host memory."""

    @property
    def disk_tokens(self) -> int:
        """How many of them had yet to be read from disk."""

@final
class Hit(_Held):
    """What the cache holds of a prompt, and where."""

@final
class Lease(_Held):
    """A hit that is kept from eviction until a retrieve takes it, it is dropped, or it expires."""

    @property
    def id(self) -> int:
        """Stands for the lease in another process's retrieve."""

    def release(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@type_check_only
class _KeyOptions(TypedDict, total=False):
    salt: _Name
    adapter: _Name
    # For each image or other input, the position of its first token and a hash of its content.
    media: dict[int, str] | dict[int, bytes] | None

@type_check_only
class _PromptOptions(_KeyOptions, total=False):
    # The most leading tokens wanted. The others still help to find the last chunk.
    limit: int | None

@type_check_only
class _TransferOptions(_PromptOptions, total=False):
    # Stands in for slot_mapping.
    block_ids: ArrayLike | None
    lease: Lease | int | None
    # Layers released at the start: by default all, and for store_layer none.
    released: int | None

class Finder:
    """Looks up prompts. With no daemon, they miss."""

    @property
    def key_space(self) -> bytes:
        """Names the identity, for `Client.finder` in another process."""

    def lookup(self, tokens: ArrayLike, **options: Unpack[_PromptOptions]) -> int:
        """The number of leading tokens held."""

    def lookup_batch(
        self, prompts: Iterable[ArrayLike], *, salt: _Name = None, adapter: _Name = None
    ) -> list[int]:
        """`lookup` for many prompts, in one round trip."""

    def locate(self, tokens: ArrayLike, **options: Unpack[_PromptOptions]) -> Hit:
        """`lookup`, saying which tier holds how much."""

    def locate_batch(
        self, prompts: Iterable[ArrayLike], *, salt: _Name = None, adapter: _Name = None
    ) -> list[Hit]:
        """`locate` for many prompts, in one round trip."""

    def prefetch(self, tokens: ArrayLike, **options: Unpack[_PromptOptions]) -> Hit:
        """`locate`, and starts to read what is on disk into host memory. Does not wait for that."""

    def prefetch_batch(
        self, prompts: Iterable[ArrayLike], *, salt: _Name = None, adapter: _Name = None
    ) -> list[Hit]:
        """`prefetch` for many prompts, in one round trip."""

    def lease(
        self, tokens: ArrayLike, *, ttl: float | None = None, **options: Unpack[_PromptOptions]
    ) -> Lease:
        """`prefetch`, keeping the hit for up to `ttl` seconds (30)."""

    def lease_batch(
        self,
        prompts: Iterable[ArrayLike],
        *,
        salt: _Name = None,
        adapter: _Name = None,
        ttl: float | None = None,
    ) -> list[Lease]:
        """`lease` for many prompts, in one round trip."""

@final
class Cache(Finder):
    """A worker's KV memory, attached to the daemon.

    `slot_mapping` has a slot, block * block_size + offset, for each token. `mask` is False for
    leading tokens whose slots are to be neither read nor written. With several pools, give one
    mapping for all or a list with one for each.
    """

    @property
    def layers(self) -> int: ...
    def store(
        self,
        tokens: ArrayLike,
        slot_mapping: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        **options: Unpack[_TransferOptions],
    ) -> Transfer[int]:
        """Starts copying the tokens that are not yet held into the cache."""

    def retrieve(
        self,
        tokens: ArrayLike,
        slot_mapping: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        **options: Unpack[_TransferOptions],
    ) -> Transfer[_Mask]:
        """Starts copying the longest held prefix into the slots."""

    def store_layer(
        self,
        tokens: ArrayLike,
        slot_mapping: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        **options: Unpack[_TransferOptions],
    ) -> Layerwise[int]:
        """`store`, as each layer is computed."""

    def retrieve_layer(
        self,
        tokens: ArrayLike,
        slot_mapping: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        **options: Unpack[_TransferOptions],
    ) -> Layerwise[_Mask]:
        """`retrieve`, waiting for each layer as it is needed."""

    def detach(self) -> None:
        """Cancels the transfers in flight, and returns once the daemon has unmapped the memory."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class OutOfBlocks(Error):
    """A block manager has too few free blocks for a call, which has changed nothing."""

@type_check_only
class _SwapOptions(_KeyOptions, total=False):
    # For each beam's transfer.
    timeout: float | None

class BlockManager:
    """A sequence is named by an integer of the caller's, and has beams of one length.

    `sequences` picks some, in the order wanted. By default it is the batch. A call that raises
    ValueError or OutOfBlocks has changed nothing.
    """

    def __init__(
        self,
        pools: list[tuple[Any, list[list[Any]]]],
        zero: bool,
        current_stream: Callable[[], int] | None,
    ) -> None: ...
    @property
    def block_size(self) -> int: ...
    @property
    def blocks(self) -> int:
        """As many as the shortest pool has."""

    @property
    def free_blocks(self) -> int: ...
    @property
    def batch(self) -> list[int]:
        """All sequences, in the order that they came."""

    def add(self, sequence: int, context_length: int, beams: int = 1) -> None:
        """Puts a sequence at the end of the batch. Its beams share the blocks of the context."""

    def free(self, sequence: int) -> None: ...
    def step(
        self, finished: Iterable[int] = (), *, sequences: Iterable[int] | None = None
    ) -> NDArray[np.int64]:
        """Frees the `finished`, and grows each beam of the other `sequences` by a token.

        Returns the new tokens' slots as [sequence, beam], with -1 where there is no such beam.
        """

    def reorder(self, sequence: int, parents: Iterable[int]) -> None:
        """Makes beam i what beam `parents[i]` was. The number of beams may change."""

    def lengths(self, sequences: Iterable[int] | None = None) -> NDArray[np.int32]: ...
    def slot_mapping(self, sequence: int, beam: int = 0) -> NDArray[np.int64]:
        """A slot for each token of one beam."""

    def block_table(
        self, sequences: Iterable[int] | None = None, *, max_blocks: int | None = None
    ) -> NDArray[np.int32]:
        """Block ids as [sequence, beam, max_blocks], 0 where unused."""

    def pointer_table(
        self,
        sequences: Iterable[int] | None = None,
        *,
        pool: int = 0,
        layer: int = 0,
        max_blocks: int | None = None,
    ) -> NDArray[np.int64]:
        """Addresses of one layer's K and V as [sequence, beam, 2, max_blocks], 0 where unused."""

    def swap_out(
        self, cache: Cache, sequence: int, tokens: ArrayLike, **options: Unpack[_SwapOptions]
    ) -> list[int]:
        """Stores `tokens`, which has a row for each beam, and then frees the sequence.

        Returns the leading tokens that the cache holds of each beam.
        """

    def swap_in(
        self, cache: Cache, sequence: int, tokens: ArrayLike, **options: Unpack[_SwapOptions]
    ) -> list[int]:
        """Adds a sequence as long as `tokens`, and retrieves what the cache holds of it.

        Returns the leading tokens that came back in each beam. After SlotsHeld there is no such
        sequence, and its blocks become free once the daemon has answered or exited.
        """

@final
class Client:
    def attach(
        self,
        model: str,
        pools: list[tuple[Any, list[list[Any]]]],
        chunk_size: int,
        save_unfull_chunk: bool,
        revision: str,
        tensor_parallel: Sequence[int],
        pipeline_parallel: Sequence[int],
        replica: Sequence[int],
        current_stream: Callable[[], int] | None,
    ) -> Cache: ...
    def finder(self, key_space: bytes | Sequence[bytes]) -> Finder: ...
    def status_json(self) -> str: ...
    def clear(self, model: str | None) -> int: ...
    def flush(self, timeout: float | None) -> None: ...
    def close(self) -> None: ...

def connect(
    socket: bytes | None, call_timeout: float | None, transfer_timeout: float | None
) -> Client: ...
def shared_bytes(size: int) -> NDArray[np.uint8]: ...
