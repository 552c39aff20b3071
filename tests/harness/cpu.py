"""Shared host memory behind the same interface as harness.cuda."""

import numpy as np

import kvdepot


class Cpu:
    kind = "cpu"

    def allocate(self, size):
        return CpuBuffer(size)

    def attach_options(self):
        return {}


class CpuBuffer:
    def __init__(self, size):
        self.memory = kvdepot.shared_empty(size, np.uint8)
        self.host = np.zeros(size, np.uint8)

    def push(self, wait=True):
        self.memory[:] = self.host

    def pull(self):
        self.host[:] = self.memory

    def tensor(self, view):
        offset = view.ctypes.data - self.host.ctypes.data
        return np.ndarray(view.shape, view.dtype, self.memory, offset, view.strides)

    def free(self):
        self.memory = None
