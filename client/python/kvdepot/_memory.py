"""Tensors that the daemon can map. torch is used only if the caller has imported it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kvdepot import _native


def shared_empty(shape: int | Sequence[int], dtype: Any) -> Any:
    """Allocates host memory that can be attached: KV memory for a worker on the CPU.

    Returns a torch tensor for a torch dtype, and an ndarray for a NumPy dtype.
    """
    sizes = tuple(np.atleast_1d(shape).tolist())
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(f"shape is {shape!r}, but must be integers above 0")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        memory = _native.shared_bytes(math.prod(sizes) * dtype.itemsize)
        return torch.from_numpy(memory).view(dtype).view(sizes)
    try:
        element = np.dtype(dtype)
    except TypeError:
        raise ValueError(f"dtype is {dtype!r}, but must be a torch or NumPy dtype") from None
    return _native.shared_bytes(math.prod(sizes) * element.itemsize).view(element).reshape(sizes)


def current_stream_of(tensor: Any) -> Callable[[], int] | None:
    """For a torch CUDA tensor, a function that gives its device's current stream."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor) or not tensor.is_cuda:
        return None
    device = tensor.device
    return lambda: int(torch.cuda.current_stream(device).cuda_stream)
