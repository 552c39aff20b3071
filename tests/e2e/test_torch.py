"""The package beside torch and grpcio, as engines use it."""

import gc
import itertools
import subprocess
import sys

import pytest
import torch

import kvdepot


def empty(shape, dtype, device):
    if device == "cpu":
        return kvdepot.shared_empty(shape, dtype)
    return torch.empty(shape, dtype=dtype, device=device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int8])
def test_tensors_round_trip(daemon, connect, torch_device, dtype):
    torch.manual_seed(0)
    kv = [empty((2, 40, 16, 4, 64), dtype, torch_device) for _ in range(4)]
    rows = [layer.view(torch.uint8).flatten(1, 2).random_(256) for layer in kv]
    tokens = torch.randint(50_000, (300,), device=torch_device)
    source, target = torch.randperm(640, device=torch_device)[:600].split(300)
    expected = [layer.clone() for layer in rows]
    for layer in expected:
        layer[:, target] = layer[:, source]

    cache = connect(daemon).attach("model", kv)
    assert cache.store(tokens, source).wait() == cache.lookup(tokens) == 300
    assert cache.retrieve(tokens, target, torch.ones(300, dtype=torch.bool)).wait().all()
    assert all(map(torch.equal, rows, expected))


@pytest.mark.parametrize(
    "pair", [(torch.float16, torch.bfloat16), (torch.float8_e5m2, torch.float8_e4m3fn)]
)
def test_dtypes_of_one_width_do_not_share(daemon, connect, pair):
    client = connect(daemon)
    first, second = (
        client.attach("m", [empty((1, 8, 8), t, "cpu")], "block token dim") for t in pair
    )
    assert first.store([1, 2], [0, 1]).wait() == 2
    assert second.lookup([1, 2]) == 0


def test_cache_keeps_its_tensors_alive(daemon, connect, torch_device):
    kv = empty((3, 2, 8, 16, 1, 64), torch.float32, torch_device).fill_(7)
    client = connect(daemon)
    cache = client.attach("model", kv)
    del kv
    gc.collect()
    reader = empty((3, 2, 8, 16, 1, 64), torch.float32, torch_device).zero_()
    assert cache.store(range(128), range(128)).wait() == 128
    assert client.attach("model", reader).retrieve(range(128), range(128)).wait().all()
    assert (reader == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize("torch_device", ["gpu"], indirect=True)
def test_transfers_follow_torchs_current_stream(daemon, connect, torch_device):
    kv = [torch.zeros((2, 8, 16, 1, 64), device=torch_device)]
    cache = connect(daemon).attach("model", kv)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        kv[0].fill_(1)
        assert cache.store(range(128), range(128)).wait() == 128
        torch.cuda._sleep(200_000_000)
        kv[0].fill_(2)
        assert cache.retrieve(range(128), range(128)).wait().all()
        assert (kv[0] == 1).all()


@pytest.mark.parametrize("order", list(itertools.permutations(["kvdepot", "grpc", "torch"]))[::2])
def test_package_shares_a_process_with_torch_and_grpcio_and_exits_cleanly(daemon, order):
    pytest.importorskip("grpc")
    program = f"""
import threading, {", ".join(order)}
channel = grpc.insecure_channel("unix:{daemon.socket}")
status = channel.unary_unary("/kvdepot.v1.Depot/Status")
kv = [kvdepot.shared_empty((2, 4, 16, 1, 8), torch.bfloat16)]
cache = kvdepot.connect("{daemon.socket}").attach("side by side", kv)
assert b"side by side" in status(b"")
assert cache.store(range(40), range(40)).wait() == 40
unfinished = cache.retrieve_layer(range(40), range(40), released=0)
def look():
    while True:
        cache.lookup(range(40))
threading.Thread(target=look, daemon=True).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
