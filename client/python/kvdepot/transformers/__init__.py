"""A Transformers cache whose prompts outlive the process. docs/transformers.md is its manual."""

from kvdepot.transformers._cache import DepotCache

__all__ = ["DepotCache"]
