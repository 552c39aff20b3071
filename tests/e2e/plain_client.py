"""A client written from the .proto and docs/protocol.md alone, with no kvdepot library.

As a script, it does a round trip. Arguments: the folder of the generated stubs, and the socket.
"""

import contextlib
import fcntl
import importlib
import mmap
import os
import queue
import socket
import sys

import grpc


class Stream:
    def __init__(self, method, request_type):
        self.requests, self.request_type = queue.SimpleQueue(), request_type
        self.responses = method(iter(self.requests.get, None), timeout=60)

    def send(self, **fields):
        self.requests.put(self.request_type(**fields))
        return self

    def receive(self):
        return next(self.responses)

    def until(self, kind, value=None):
        """Reads on to the first response of that kind, and value if one is given."""
        for response in self.responses:
            if response.WhichOneof("response") == kind and value in (None, getattr(response, kind)):
                return getattr(response, kind)
        raise AssertionError(f"the stream ended before {kind}")


class PlainClient(contextlib.ExitStack):
    """Its KV is pools of [layer, slot, 64 bytes], in blocks of 4, one after another in a memfd."""

    SLOTS, WIDTH = 64, 64

    def __init__(self, stubs, path):
        super().__init__()
        sys.path.insert(0, str(stubs))
        self.pb = importlib.import_module("depot_pb2")
        self.channel = self.enter_context(grpc.insecure_channel(f"unix:{path}"))
        self.stub = importlib.import_module("depot_pb2_grpc").DepotStub(self.channel)

        self.descriptors = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.descriptors.connect(f"{path}.fd")
        own_pidfd = os.pidfd_open(os.getpid())
        socket.send_fds(self.descriptors, [b"H"], [own_pidfd])
        ticket, (daemon_pidfd,), _, _ = socket.recv_fds(self.descriptors, 8, 1)
        self.ticket = int.from_bytes(ticket, "little")
        os.close(own_pidfd), os.close(daemon_pidfd)

    def stream(self, name, request=None):
        request = request or ("TransferRequest" if name.endswith("Layer") else f"{name}Request")
        stream = Stream(getattr(self.stub, name), getattr(self.pb, request))
        self.callback(stream.requests.put, None)
        return stream

    def describe(self, pool_layers=(3,), seals=fcntl.F_SEAL_SHRINK):
        """Makes the memory, sends its descriptor, and returns the Attach message for it."""
        layer_bytes = self.SLOTS * self.WIDTH
        memfd = os.memfd_create("kv", os.MFD_ALLOW_SEALING)
        os.ftruncate(memfd, sum(pool_layers) * layer_bytes)
        fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, seals)
        self.memory = mmap.mmap(memfd, 0)
        socket.send_fds(self.descriptors, [b"M"], [memfd])
        assert self.descriptors.recv(1) == b"M"
        os.close(memfd)

        axes = [
            {"name": "BLOCK", "size": self.SLOTS // 4, "stride": 4 * self.WIDTH},
            {"name": "TOKEN", "size": 4, "stride": self.WIDTH},
            {"name": "DIM", "size": self.WIDTH, "stride": 1},
        ]
        views = (
            {"offset": offset, "dtype": "uint8", "element_bytes": 1, "axes": axes}
            for offset in range(0, len(self.memory), layer_bytes)
        )
        return self.pb.Attach(
            identity={"model": "plain", "chunk_size": 8},
            ticket=self.ticket,
            allocations=[{"descriptor_index": 0}],
            pools=[{"layers": [{"views": [next(views)]} for _ in range(n)]} for n in pool_layers],
        )

    def attach(self, message):
        self.attach_stream = self.stream("Attach")
        self.attached = self.attach_stream.send(attach=message).receive().attached

    def start(self, tokens, *slot_mappings, **fields):
        return self.pb.Start(
            attachment=self.attached.attachment,
            prompt={"tokens": tokens},
            slots=[{"slot_mapping": slots} for slots in slot_mappings],
            **fields,
        )

    def lookup(self, tokens):
        lookups = self.stream("Lookup")
        lookups.send(key_space=[self.attached.key_space], prompts=[{"tokens": tokens}])
        return lookups.receive().hits[0].tokens

    def store(self, tokens, *slot_mappings):
        stream = self.stream("StoreLayer").send(start=self.start(tokens, *slot_mappings))
        for step in range(1, self.attached.steps + 1):
            stream.send(released=step).until("done", step)
        assert self.lookup(tokens) == 0
        return stream.send(commit={}).until("ended").held_tokens

    def rows(self, layer, slots):
        starts = ((layer * self.SLOTS + slot) * self.WIDTH for slot in slots)
        return b"".join(self.memory[start : start + self.WIDTH] for start in starts)


def round_trip(stubs, path):
    with PlainClient(stubs, path) as client:
        client.attach(client.describe())
        client.memory[:] = os.urandom(len(client.memory))
        tokens, source, target = range(20), range(40, 0, -2), range(44, 64)
        assert client.store(tokens, source) == client.lookup(tokens) == 20

        stream = client.stream("RetrieveLayer").send(start=client.start(tokens, target))
        assert stream.receive().accepted == client.pb.TokenRange(begin=0, end=20)
        for layer in range(3):
            assert client.rows(layer, target) != client.rows(layer, source)
            stream.send(released=layer + 1).until("done", layer + 1)
            assert client.rows(layer, target) == client.rows(layer, source)
        assert stream.receive().ended.outcome == client.pb.Ended.DONE
        assert client.attach_stream.send(detach={}).receive().HasField("detached")
    assert "kvdepot" not in sys.modules


if __name__ == "__main__":
    round_trip(*sys.argv[1:])
