"""The client of kvdepotd, a daemon that holds the KV cache of LLM inference workers."""

from kvdepot._blocks import BlockManager
from kvdepot._client import Client, Pool, connect
from kvdepot._memory import shared_empty
from kvdepot._native import (
    BUILT_WITH_CUDA,
    VERSION,
    Cache,
    Error,
    Finder,
    Hit,
    Layerwise,
    Lease,
    OutOfBlocks,
    SlotsHeld,
    Transfer,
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
    "Layerwise",
    "Lease",
    "OutOfBlocks",
    "Pool",
    "SlotsHeld",
    "Transfer",
    "connect",
    "shared_empty",
]
