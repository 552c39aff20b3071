"""The connector for vLLM. docs/vllm.md has the flag that loads it."""

from kvdepot.vllm._connector import DepotConnector

__all__ = ["DepotConnector"]
