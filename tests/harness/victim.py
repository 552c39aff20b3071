"""A worker that gets as far as it is told, says so, and waits to be killed.

Arguments: socket, cpu or cuda, the state to stop in, and optionally "fork".
"""

import os
import sys
import threading

import numpy as np

import kvdepot
from harness.cpu import Cpu
from harness.cuda import Gpu
from harness.kv import Shape
from harness.worker import Worker, prompt

socket, device, state, *fork = sys.argv[1:]
client = kvdepot.connect(socket)
worker = Worker(client, Cpu() if device == "cpu" else Gpu(), Shape())
committed = prompt(1, 100)
assert worker.store(committed) == 100
lease = worker.cache.lease(committed, ttl=600)

if state == "mid_store":
    transfer = worker.cache.store(prompt(2, 100), np.arange(100), released=2)
    assert transfer.wait_for_layers(2)
elif state == "before_commit":
    transfer = worker.cache.store(prompt(2, 100), np.arange(100))
    assert transfer.wait_for_layers(3)
elif state == "mid_retrieve":
    transfer = worker.cache.retrieve(committed, np.arange(100), released=1)
    assert transfer.wait_for_layers(1)
elif state == "named":
    worker.cache.sequences.create(kvdepot.prefix("kept"), committed, limit=32)
    worker.cache.sequences.create(kvdepot.conversation("chat"), committed)
    worker.cache.sequences.fetch(kvdepot.conversation("chat"))
    pages = worker.kv.attach(client, host_pages=40)
    tokens, name = prompt(2, 100), kvdepot.handoff("half")
    transfer = worker.cache.store(tokens, worker.compute(tokens), released=2, name=name)
    assert transfer.wait_for_layers(2)

if fork and os.fork() == 0:
    os.read(0, 1)  # keeps every descriptor open until the test is over
    os._exit(0)


def repeat(work):
    started = threading.Event()

    def loop():
        while True:
            work()
            started.set()

    threading.Thread(target=loop, daemon=True).start()
    started.wait()


if state == "mid_attach":
    repeat(lambda: worker.kv.attach(client).detach())
elif state == "copying":
    repeat(
        lambda: [t.wait() for t in [worker.cache.retrieve(committed, range(100)) for _ in range(8)]]
    )

print("ready", flush=True)
os.read(0, 1)
