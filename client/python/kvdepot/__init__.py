"""The client of kvdepotd, a daemon that holds the KV cache of LLM inference workers."""

from kvdepot._blocks import BlockManager
from kvdepot._client import Client, Pool, connect
from kvdepot._memory import shared_empty
from kvdepot._names import Name, conversation, handoff, prefix
from kvdepot._native import (
    BUILT_WITH_CUDA,
    VERSION,
    Cache,
    Error,
    Finder,
    Hit,
    LayerCounter,
    Layerwise,
    Lease,
    NotFound,
    OutOfBlocks,
    ResourceExhausted,
    Sequence,
    Sequences,
    SlotsHeld,
    Transfer,
    Watch,
)

__version__ = VERSION

__all__ = [
    "BUILT_WITH_CUDA",
    "BlockManager",
    "Cache",
    "Client",
    "Error",
    "Finder",
    "Hit",
    "LayerCounter",
    "Layerwise",
    "Lease",
    "Name",
    "NotFound",
    "OutOfBlocks",
    "Pool",
    "ResourceExhausted",
    "Sequence",
    "Sequences",
    "SlotsHeld",
    "Transfer",
    "Watch",
    "connect",
    "conversation",
    "handoff",
    "prefix",
    "shared_empty",
]
