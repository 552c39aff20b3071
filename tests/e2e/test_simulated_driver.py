"""The simulated driver refuses what the real one would, or the tests on it would prove little."""

import ctypes as c
import os

import pytest

from harness import cuda


@pytest.fixture
def buffer(simulated):
    buffer = simulated.allocate(4096)
    yield buffer
    buffer.free()


def refused(code):
    return pytest.raises(cuda.CudaError, match=f"^{code}$")


def test_host_cannot_read_a_device_pointer(buffer):
    reader, writer = os.pipe()
    with pytest.raises(OSError, match="Bad address"):
        os.write(writer, (c.c_char * 1).from_address(buffer.address))
    os.close(reader), os.close(writer)


def test_process_cannot_open_its_own_handle(simulated, buffer):
    handle = cuda.IpcHandle()
    with simulated.current():
        cuda.call("IpcGetMemHandle", c.byref(handle), buffer.address)
        with refused(201):
            cuda.make("IpcOpenMemHandle", handle, 1)


def test_calls_need_the_right_current_context(simulated):
    with refused(201):
        cuda.make("MemAlloc", 16)
    with cuda.Gpu(1).current(), refused(400):
        cuda.call("StreamSynchronize", simulated.stream)


def test_copy_must_stay_in_bounds_and_in_registered_memory(simulated, buffer):
    pageable = c.create_string_buffer(16)
    with simulated.current():
        with refused(1):
            cuda.call("MemcpyAsync", buffer.address + 1, buffer.host.ctypes.data, 4096, None)
        with refused(1):
            cuda.call("MemcpyAsync", buffer.address, c.addressof(pageable), 16, None)


def test_batch_is_refused_on_the_default_stream(simulated):
    with simulated.current(), refused(1):
        cuda.call("MemcpyBatchAsync", *[None] * 9)


def test_copy_runs_when_its_stream_gets_to_it(simulated, buffer):
    buffer.host[:] = 1
    with simulated.busy():
        buffer.push(wait=False)
        buffer.host[:] = 2
    buffer.pull()
    assert (buffer.host == 2).all()
