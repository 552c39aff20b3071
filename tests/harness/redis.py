"""Real Redis servers on loopback, alone or as a cluster."""

import contextlib
import socket
import subprocess
import tempfile

from harness.daemon import wait_until
from harness.process import Stoppable


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RefusedError(Exception):
    pass


def _read(stream):
    kind, line = stream.read(1), stream.readline()[:-2]
    if kind == b"-":
        raise RefusedError(line)
    if kind == b"*":
        return [_read(stream) for _ in range(int(line))]
    if kind == b"$":
        return None if line == b"-1" else stream.read(int(line) + 2)[:-2]
    return int(line) if kind == b":" else line


class Server(Stoppable):
    def __init__(self, *arguments, password=None):
        self.port, self.password = free_port(), password
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = tempfile.TemporaryDirectory(prefix="kvdepot-")
        self.command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self.command += ["--dir", self.folder.name, "--maxmemory-policy", "allkeys-lru", *arguments]
        self.command += ["--requirepass", password] if password else []

    def start(self):
        self.process = subprocess.Popen(list(map(str, self.command)), stdout=subprocess.DEVNULL)
        wait_until(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None
        with contextlib.suppress(OSError, RefusedError):
            return self("PING")

    def __call__(self, *words):
        with socket.create_connection(("127.0.0.1", self.port), 20) as connection:
            stream = connection.makefile("rb")
            for command in [("AUTH", self.password)] * bool(self.password) + [words]:
                parts = [w if isinstance(w, bytes) else str(w).encode() for w in command]
                framed = b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)
                connection.sendall(b"*%d\r\n%s" % (len(parts), framed))
                reply = _read(stream)
            return reply

    def info(self, name):
        fields = dict(line.partition(":")[::2] for line in self("INFO", "all").decode().split())
        return fields.get(name)

    def chunks(self):
        return self("KEYS", "*:c:*")

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
        self.folder.cleanup()


class Cluster(contextlib.ExitStack):
    """Three primaries, the first `replicas` of which have a replica."""

    def __init__(self, replicas=0, whole_or_nothing=False):
        super().__init__()
        self.nodes = []
        for _ in range(3 + replicas):
            bus = free_port()
            options = {
                "cluster-enabled": "yes",
                "cluster-port": bus,
                "cluster-node-timeout": 1500,
                "cluster-require-full-coverage": "yes" if whole_or_nothing else "no",
                "repl-diskless-sync-delay": 0,
            }
            node = Server(*(word for key, value in options.items() for word in (f"--{key}", value)))
            self.nodes.append(self.enter_context(node))
            node.id = node("CLUSTER", "MYID")
            node("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes))
            for other in self.nodes[:-1]:
                other("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        self.primaries, self.replicas = self.nodes[:3], self.nodes[3:]
        self.url = self.primaries[0].url
        for i, node in enumerate(self.primaries):
            node("CLUSTER", "ADDSLOTSRANGE", 16384 * i // 3, 16384 * (i + 1) // 3 - 1)
        wait_until(lambda: all(len(node("CLUSTER", "SLOTS")) == 3 for node in self.nodes))
        for replica, primary in zip(self.replicas, self.primaries, strict=False):
            replica("CLUSTER", "REPLICATE", primary.id)
            wait_until(lambda replica=replica: replica.info("master_link_status") == "up")
        for node in self.nodes:
            wait_until(lambda node=node: b"cluster_state:ok" in node("CLUSTER", "INFO"))
            wait_until(lambda node=node: node("CLUSTER", "NODES").count(b"slave") == replicas)

    def chunks(self):
        return [key for node in self.primaries for key in node.chunks()]

    @contextlib.contextmanager
    def moving(self, slot, source, target):
        """Inside, the slot's keys have moved, and it is still the source's."""
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source("MIGRATE", "127.0.0.1", target.port, "", 0, 20_000, "REPLACE", "KEYS", *keys)
        yield
        for node in target, source:
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
