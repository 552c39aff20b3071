"""A cluster of three primaries, through every kind of trouble and under load."""

import concurrent.futures
import contextlib
import itertools
import socket
import subprocess
import threading

import numpy as np
import pytest

import kvdepot
from harness.daemon import ROOT, wait_until
from harness.redis import Cluster, Server, free_port
from harness.worker import prompt

LENGTH = 200
LOCAL = prompt(1, LENGTH)


class Fleet:
    """One daemon stores without end, and another retrieves. Every byte that comes is checked."""

    def __init__(self, cluster, start_daemon, new_worker):
        flags = "--remote", cluster.url, "--remote-timeout", "0.25"
        self.daemons = [start_daemon(*flags, size="2MiB") for _ in range(3)]
        self.writer, self.reader, self.checker = map(new_worker, self.daemons)
        self.local, self.prober = (new_worker(self.daemons[1]) for _ in range(2))
        self.local.store(LOCAL)
        self.lease = self.local.cache.lease(LOCAL, ttl=600)
        self.stored, self.hits, self.rounds = 10, 0, 0
        self.fresh = itertools.count(100_000)
        self.stopped = threading.Event()

    def write(self):
        while not self.stopped.is_set():
            self.writer.save(prompt(self.stored + 1, LENGTH))
            self.stored += 1

    def read(self):
        rng = np.random.default_rng(1)
        while not self.stopped.is_set():
            tokens = prompt(self.stored - min(rng.integers(40), self.stored - 10), LENGTH)
            retrieve, slots = self.reader.start_retrieve(tokens)
            if retrieve.wait().any():
                self.hits += self.reader.check_retrieve(retrieve, tokens, slots) == LENGTH
            assert self.local.retrieve(LOCAL) == LENGTH
            self.rounds += 1

    def go_on(self):
        """Until both have done some more."""
        stored, rounds = self.stored, self.rounds

        def gone_on():
            assert not any(task.done() and task.result() for task in self.tasks)
            return self.stored > stored + 3 and self.rounds > rounds + 10

        wait_until(gone_on, timeout=60)

    def states(self):
        return {daemon.status()["remotes"][0]["state"] for daemon in self.daemons[:2]}

    def wait_until_whole(self):
        """Until a new prompt, which has chunks on every node, gets from one daemon to another."""

        def crosses():
            tokens = prompt(next(self.fresh), 384)
            self.prober.save(tokens)
            return self.checker.cache.lookup(tokens) == 384 and self.checker.retrieve(tokens) == 384

        self.go_on()
        wait_until(lambda: self.states() == {"serving"} and crosses(), timeout=60)


@pytest.fixture
def start_fleet(stack, start_daemon, new_worker):
    def start_fleet(**options):
        cluster = stack.enter_context(Cluster(**options))
        fleet = Fleet(cluster, start_daemon, new_worker)
        threads = stack.enter_context(concurrent.futures.ThreadPoolExecutor())
        fleet.tasks = [threads.submit(fleet.write), threads.submit(fleet.read)]
        stack.callback(lambda: [task.result(60) for task in fleet.tasks])
        stack.callback(fleet.stopped.set)
        fleet.wait_until_whole()
        return cluster, fleet

    return start_fleet


def test_node_is_killed_and_its_replica_takes_over(start_fleet):
    cluster, fleet = start_fleet(replicas=1)
    assert all(node.chunks() for node in cluster.primaries)
    assert not any(node.info("errorstat_MOVED") for node in cluster.primaries)
    tokens = prompt(2, 384)
    fleet.prober.save(tokens)
    seed, replica = cluster.primaries[0], cluster.replicas[0]
    kept = set(seed.chunks())
    wait_until(lambda: kept <= set(replica.chunks()))

    seed.kill()
    fleet.go_on()
    wait_until(lambda: replica.info("role") == "master", timeout=60)
    fleet.wait_until_whole()
    assert fleet.checker.retrieve(tokens) == 384


@pytest.mark.parametrize("whole_or_nothing", [False, True])
def test_node_with_no_replica_is_killed_and_comes_back(start_fleet, whole_or_nothing):
    cluster, fleet = start_fleet(whole_or_nothing=whole_or_nothing)
    cluster.primaries[1].kill()
    wait_until(lambda: fleet.states() == {"down" if whole_or_nothing else "degraded"})
    fleet.go_on()
    if not whole_or_nothing:
        stored = len(cluster.primaries[2].chunks())
        wait_until(lambda: len(cluster.primaries[2].chunks()) > stored)
    cluster.primaries[1].start()
    fleet.wait_until_whole()


def test_node_freezes_and_thaws(start_fleet):
    cluster, fleet = start_fleet()
    cluster.primaries[2].freeze()
    wait_until(lambda: fleet.states() == {"degraded"})
    fleet.go_on()
    cluster.primaries[2].thaw()
    fleet.wait_until_whole()


def test_slots_move_and_their_chunks_still_hit(start_fleet):
    cluster, fleet = start_fleet()
    source, target = cluster.primaries[:2]
    tokens = prompt(2, 384)
    fleet.prober.save(tokens)
    for slot in {source("CLUSTER", "KEYSLOT", key) for key in source.chunks()}:
        with cluster.moving(slot, source, target):
            assert fleet.checker.cache.lookup(tokens) == 384
    assert fleet.checker.retrieve(tokens) == 384
    assert source.info("errorstat_ASK")
    assert source.info("errorstat_MOVED")
    fleet.wait_until_whole()

    fleet.stopped.set()
    concurrent.futures.wait(fleet.tasks)
    fleet.writer.client.clear()
    assert cluster.chunks() == []


def test_cluster_fills_up_and_values_are_corrupted(start_fleet):
    cluster, fleet = start_fleet()
    for node in cluster.primaries:
        node("CONFIG", "SET", "maxmemory", int(node.info("used_memory")) + 500_000)
    wait_until(lambda: all(int(n.info("evicted_keys")) > 20 for n in cluster.primaries), timeout=60)

    def lost_chunks():
        return fleet.daemons[1].status()["remotes"][0]["lost_chunks"]

    def corrupt():
        for node in cluster.primaries:
            for key in node.chunks():
                if value := node("HGET", key, 2):
                    node("HSET", key, 2, value[::-1])
        fleet.go_on()
        return lost_chunks() > lost

    for node in cluster.primaries:
        node("CONFIG", "SET", "maxmemory", 0)
    lost = lost_chunks()
    wait_until(corrupt, timeout=60)
    fleet.wait_until_whole()
    assert fleet.hits > 0


def test_clear_does_the_nodes_that_it_can_once_and_waits_for_the_rest(
    stack, start_daemon, new_worker
):
    cluster = stack.enter_context(Cluster())
    flags = "--remote", cluster.url, "--remote-timeout", "1"
    a, b = (new_worker(start_daemon(*flags)) for _ in range(2))
    first, lost, last = cluster.primaries
    a.save(prompt(1, 384))
    lost.kill()
    with pytest.raises(kvdepot.Error, match=str(lost.port)):
        a.client.clear()
    assert first.chunks() == last.chunks() == []

    for number in range(2, 20):
        b.save(prompt(number, 32))
    kept = {*first.chunks(), *last.chunks()}
    with pytest.raises(kvdepot.Error):
        a.client.flush()
    lost.start()
    wait_until(lambda: a.client.status()["remotes"][0]["state"] == "serving")
    a.client.flush()
    assert set(cluster.chunks()) == kept != set()


def test_seed_with_no_slots_is_passed_over_and_cleared_once_it_has_keys(
    stack, start_daemon, new_worker
):
    cluster, bus = stack.enter_context(Cluster()), free_port()
    new = stack.enter_context(Server("--cluster-enabled", "yes", "--cluster-port", bus))
    url = f"{new.url},127.0.0.1:{cluster.primaries[0].port}"
    worker = new_worker(start_daemon("--remote", url, "--remote-timeout", "1"))
    worker.save(LOCAL)
    source, new.id = (
        next(node for node in cluster.primaries if node.chunks()),
        new("CLUSTER", "MYID"),
    )
    source("CLUSTER", "MEET", "127.0.0.1", new.port, bus)
    wait_until(lambda: all(new.id in node("CLUSTER", "NODES") for node in cluster.primaries))
    wait_until(
        lambda: b"cluster_state:ok" in new("CLUSTER", "INFO") and len(new("CLUSTER", "SLOTS")) == 3
    )
    with cluster.moving(source("CLUSTER", "KEYSLOT", source.chunks()[0]), source, new):
        assert new.chunks()
        worker.client.clear()
        assert new.chunks() == cluster.chunks() == []


def test_example_deployment_shares_chunks(stack, start_daemon, new_worker, tmp_path):
    password = tmp_path / "password"
    password.write_text('a "pass" word\n')
    ports = []
    for port in range(20_000, 22_000):  # a node also listens 10,000 above its port
        with contextlib.suppress(OSError):
            for one in port, port + 10_000:
                socket.create_server(("127.0.0.1", one)).close()
            ports.append(str(port))
        if len(ports) == 3:
            break
    command = [ROOT / "deploy/shared-tier/local-cluster.sh", password, *ports]
    script = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(script.terminate)
    url = script.stdout.readline().strip()
    flags = "--remote", url, "--remote-password-file", password, "--remote-timeout", "1"
    a, b = (new_worker(start_daemon(*flags)) for _ in range(2))
    a.save(LOCAL)
    assert b.retrieve(LOCAL) == LENGTH
    assert b.client.status()["remotes"][0]["serving_nodes"] == 3
