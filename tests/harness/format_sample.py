"""What the sample stores in tests/data hold. Run it with a file name to write one.

It has its own tensors and bytes, so that no change to the other tests can change a sample.
"""

import hashlib
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import kvdepot
from harness.daemon import Daemon

# Model, layout, the shape of each layer, and what else is given to attach and to each call.
CONTENTS = [
    ("plain", "kv block token head dim", [(2, 5, 8, 2, 9)] * 3, {}, {}),
    (
        "head first",
        "block kv head token dim",
        [(5, 2, 2, 8, 16), (5, 2, 1, 8, 5)],
        {"revision": "r", "tensor_parallel": (1, 2), "pipeline_parallel": (2, 3)},
        {"salt": "s", "adapter": "a", "media": {3: "cat"}},
    ),
]
TOKENS = range(100, 140)


def _caches(client):
    for model, layout, shapes, identity, call in CONTENTS:
        kv = [kvdepot.shared_empty(shape, np.uint16) for shape in shapes]
        wanted = [
            np.frombuffer(hashlib.shake_128(f"{model}{i}".encode()).digest(a.nbytes), a.dtype)
            for i, a in enumerate(kv)
        ]
        with client.attach(model, kv, layout, chunk_size=16, **identity) as cache:
            yield cache, [layer.reshape(-1) for layer in kv], wanted, call


def check(client):
    for cache, kv, wanted, call in _caches(client):
        assert cache.retrieve([*TOKENS, 7], [*range(40), 0], **call).wait().sum() == 40
        assert all(map(np.array_equal, kv, wanted))
    assert client.clear("plain") == 3


def write(path):
    """Killed and not stopped, so that the index has every kind of entry."""
    with tempfile.TemporaryDirectory() as folder:
        options = "--disk", folder, "--disk-size", "1MiB", "--disk-write-budget", "1GiB"
        with Daemon(*options) as daemon, kvdepot.connect(daemon.start().socket) as client:
            with client.attach(
                "evicted", [kvdepot.shared_empty(1 << 19, np.uint8)[None]], "token dim"
            ) as big:
                for token in 1, 2:
                    big.store([token], [0]).wait()
                    client.flush()
            for cache, kv, wanted, call in _caches(client):
                for layer, values in zip(kv, wanted, strict=True):
                    layer[:] = values
                assert cache.store(TOKENS, range(40), **call).wait() == 40
            client.flush()
            daemon.kill()
        with tarfile.open(path, "w:gz") as archive:
            for file in sorted(Path(folder).iterdir()):
                entry = tarfile.TarInfo(file.name)
                entry.size = file.stat().st_size
                with open(file, "rb") as contents:
                    archive.addfile(entry, contents)


if __name__ == "__main__":
    write(sys.argv[1])
