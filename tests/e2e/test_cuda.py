"""What only the CUDA device has: its ways of copying, its errors, and several GPUs."""

import numpy as np
import pytest

import kvdepot
from harness import cuda
from harness.daemon import wait_until
from harness.kv import Shape
from harness.worker import prompt

TOKENS = prompt(1, 300)
WIDE = Shape(heads=8, dim=256)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--cuda-dma-min", "0"],
        ["--cuda-dma-min", "1GiB"],
        ["--cuda-dma-min", "1GiB", "--cuda-kernel-blocks", "1"],
    ],
    ids=["dma_only", "kernel_only", "one_thread_block"],
)
def test_each_way_of_copying_is_exact(start_daemon, cuda_device, new_worker, arguments):
    daemon = start_daemon(*arguments)
    for shape in WIDE, Shape("block kv head token dim", heads=40, dim=3, block_size=7):
        worker = new_worker(daemon, cuda_device, shape)
        slots = worker.kv.scattered(worker.rng, 300)
        worker.kv.write(slots, worker.kv.rows_of(TOKENS))
        assert worker.cache.store(TOKENS, slots).wait() == worker.retrieve(TOKENS) == 300


def test_pool_is_pinned_in_the_background_once_a_worker_needs_it(
    start_daemon, cuda_device, new_worker
):
    daemon = start_daemon(size="300MiB")
    assert daemon.status()["devices"] == []
    new_worker(daemon, cuda_device)
    wait_until(lambda: daemon.status()["devices"][0]["pinned_bytes"] == 300 << 20)


def test_memory_that_ipc_cannot_share_is_refused_with_the_remedy(daemon, cuda_device, connect):
    like = np.empty((4, 8, 32), np.uint8)
    with cuda_device.current():
        managed = cuda.GpuTensor(cuda.make("MemAllocManaged", like.nbytes, 1), like)
    with pytest.raises(ValueError, match="expandable_segments"):
        connect(daemon).attach("model", [managed], "block token dim")


def test_tensor_that_runs_past_its_allocation_is_refused(daemon, cuda_device, connect):
    too_long = cuda.GpuTensor(
        cuda_device.allocate(1024).address, np.empty((4096, 8, 128), np.uint8)
    )
    with pytest.raises(ValueError, match="past the end"):
        connect(daemon).attach("model", [too_long], "block token dim")


def test_two_devices_share_one_pool(daemon, simulated, new_worker):
    first, second = new_worker(daemon, simulated, WIDE), new_worker(daemon, cuda.Gpu(1), WIDE)
    assert first.store(TOKENS) == second.retrieve(TOKENS) == 300
    mixed = [first.kv.tensors[0], second.kv.tensors[0]]
    with pytest.raises(ValueError, match="different GPUs"):
        first.client.attach("model", mixed)


def test_old_driver_is_served_by_plain_dma(start_daemon, simulated, new_worker):
    daemon = start_daemon(env={"KVDEPOT_SIM_VERSION": "12000", "KVDEPOT_SIM_DELAY_US": "0"})
    worker = new_worker(daemon, simulated)
    assert worker.store(TOKENS) == worker.retrieve(TOKENS) == 300


def test_daemon_without_a_driver_says_so_and_serves_the_cpu(start_daemon, simulated, new_worker):
    daemon = start_daemon(env={"KVDEPOT_CUDA_DRIVER": "/no/such/libcuda.so"})
    with pytest.raises(kvdepot.Error, match="cannot load the CUDA driver"):
        new_worker(daemon, simulated)
    assert new_worker(daemon).store(TOKENS) == 300


def test_daemon_exits_on_a_sticky_error_and_workers_miss(start_daemon, simulated, new_worker):
    daemon = start_daemon(env={"KVDEPOT_SIM_FAULT_AFTER": "0"})
    new_worker(daemon).store(TOKENS)
    worker = new_worker(daemon, simulated)
    assert worker.retrieve(TOKENS) == 0
    assert daemon.process.wait() == 1
    assert "can no longer be used" in daemon.log()
