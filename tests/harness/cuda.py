"""GPU memory and streams through the driver API, for a real driver or the simulated one."""

import contextlib
import ctypes as c
import os
import threading

import numpy as np

_VERSIONS = {
    "CtxPushCurrent": 4000,
    "CtxPopCurrent": 4000,
    "DevicePrimaryCtxRetain": 7000,
    "DeviceGetUuid": 11040,
    "IpcGetMemHandle": 4010,
    "IpcOpenMemHandle": 11000,
    "LaunchHostFunc": 10000,
    "MemAlloc": 3020,
    "MemAllocManaged": 6000,
    "MemFree": 3020,
    "MemHostAlloc": 2020,
    "MemcpyAsync": 4000,
    "MemcpyBatchAsync": 12080,
}
_HOST_FUNCTION = c.CFUNCTYPE(None, c.c_void_p)


class CudaError(Exception):
    pass


class IpcHandle(c.Structure):
    _fields_ = [("reserved", c.c_ubyte * 64)]


def call(name, *arguments):
    """Calls cu`name`. Integers are passed as 64 bits."""
    library = c.CDLL(os.environ.get("KVDEPOT_CUDA_DRIVER", "libcuda.so.1"))
    address = c.c_void_p()
    version = _VERSIONS.get(name, 2000)
    library.cuGetProcAddress_v2(
        f"cu{name}".encode(), c.byref(address), version, c.c_uint64(0), None
    )
    arguments = [c.c_uint64(a) if isinstance(a, int) else a for a in arguments]
    if error := c.CFUNCTYPE(c.c_int)(address.value)(*arguments):
        raise CudaError(error)


def make(name, *arguments):
    """For a call that returns a handle or an address through its first argument."""
    result = c.c_uint64()
    call(name, c.byref(result), *arguments)
    return result.value


class Gpu:
    kind = "cuda"

    def __init__(self, ordinal=0):
        call("Init", 0)
        self.ordinal = ordinal
        self.context = make("DevicePrimaryCtxRetain", ordinal)
        # What the code under test takes for the engine's current stream.
        self.stream = self.new_stream()

    @contextlib.contextmanager
    def current(self):
        call("CtxPushCurrent", self.context)
        try:
            yield
        finally:
            make("CtxPopCurrent")

    def new_stream(self):
        with self.current():
            return make("StreamCreate", 1)

    def synchronize(self):
        with self.current():
            call("StreamSynchronize", self.stream)

    @contextlib.contextmanager
    def busy(self):
        """Holds up the current stream, as a long kernel would, until the block ends."""
        finish, stream = threading.Event(), self.stream
        function = _HOST_FUNCTION(lambda _: finish.wait())
        with self.current():
            call("LaunchHostFunc", stream, function, None)
            try:
                yield
            finally:
                finish.set()
                call("StreamSynchronize", stream)

    def allocate(self, size):
        return GpuBuffer(self, size)

    def attach_options(self):
        return {"stream": lambda: self.stream}


class GpuBuffer:
    """Device memory, and `host`, a pinned array of the same size."""

    def __init__(self, gpu, size):
        self.gpu, self.size = gpu, size
        with gpu.current():
            self.address = make("MemAlloc", size)
            self._pinned = make("MemHostAlloc", size, 0)
        self.host = np.ctypeslib.as_array((c.c_uint8 * size).from_address(self._pinned))

    def push(self, wait=True):
        self._copy(self.address, self._pinned, wait)

    def pull(self):
        self._copy(self._pinned, self.address, True)

    def _copy(self, to, source, wait):
        with self.gpu.current():
            call("MemcpyAsync", to, source, self.size, self.gpu.stream)
        if wait:
            self.gpu.synchronize()

    def tensor(self, view):
        """The device's counterpart of a view of `host`."""
        return GpuTensor(self.address + view.ctypes.data - self._pinned, view, self.gpu.ordinal)

    def free(self):
        self.host = None
        with self.gpu.current():
            call("MemFree", self.address)
            call("MemFreeHost", self._pinned)


class GpuTensor:
    """A DLPack tensor at a device address, with the type, shape and strides of `like`."""

    def __init__(self, address, like, ordinal=0):
        self.address, self.like, self.ordinal = address, like, ordinal

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, **unused):
        # NumPy builds the capsule. A DLTensor begins with its address and its device.
        capsule = self.like.__dlpack__()
        pointer_of = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
            ("PyCapsule_GetPointer", c.pythonapi)
        )
        tensor = pointer_of(capsule, b"dltensor")
        c.c_uint64.from_address(tensor).value = self.address
        (c.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule
