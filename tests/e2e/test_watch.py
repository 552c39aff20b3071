"""Following which tiers hold a prompt's chunks."""

from harness.daemon import wait_until
from harness.kv import Shape
from harness.worker import prompt

TOKENS = prompt(1, 100)


class Picture:
    """What a router would know."""

    def __init__(self, finder):
        self.watch, self.ends, self.held = finder.watch(), {}, set()

    def add(self, tokens, **options):
        added = self.watch.add(tokens, **options)
        self.ends |= {number: end for number, _, end in added}
        return [(begin, end) for _, begin, end in added]

    def ends_in(self, tier):
        for number, where, held in self.watch.poll()[0]:
            assert ((number, where) in self.held) != held
            self.held ^= {(number, where)}
        return sorted(self.ends[number] for number, where in self.held if where == tier)


def test_chunks_are_seen_to_come_and_go_in_each_tier(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments)
    worker = new_worker(daemon)
    worker.save(TOKENS[:32])
    picture = Picture(worker.cache)
    assert picture.add(TOKENS[:70]) == [(0, 32), (32, 64)]
    assert picture.add(TOKENS) == [(64, 96)]
    assert picture.ends_in("host") == picture.ends_in("disk") == [32]

    worker.save(TOKENS), worker.save(TOKENS, salt="other")
    assert picture.ends_in("host") == picture.ends_in("disk") == [32, 64, 96]
    daemon.restart(worker)
    assert (picture.ends_in("host"), picture.ends_in("disk")) == ([], [32, 64, 96])
    worker.retrieve(TOKENS[:64])
    assert picture.ends_in("host") == [32, 64]
    worker.client.clear()
    assert picture.ends_in("host") == picture.ends_in("disk") == []


def test_group_holds_a_chunk_once_every_shard_does(daemon, new_worker):
    ranks = [new_worker(daemon, tensor_parallel=(rank, 2)) for rank in range(2)]
    picture = Picture(ranks[0].client.finder([rank.cache.key_space for rank in ranks]))
    picture.add(TOKENS)
    ranks[0].store(TOKENS)
    assert picture.ends_in("host") == []
    ranks[1].store(TOKENS[:70])
    assert picture.ends_in("host") == [32, 64]


def test_watch_that_has_missed_events_catches_up(start_daemon, new_worker):
    daemon = start_daemon(size="32MiB")
    worker = new_worker(daemon, shape=Shape(blocks=128, layers=1, heads=1, dim=1), chunk_size=1)
    picture = Picture(worker.cache)
    picture.add(TOKENS[:3]), picture.add(prompt(2, 2))
    worker.store(TOKENS[:3])
    assert picture.ends_in("host") == [1, 2, 3]
    worker.client.clear()
    worker.store(prompt(2, 2))
    with worker.cache.lease(prompt(2, 2)):
        for number in range(3, 43):
            worker.store(prompt(number, 1000))
        wait_until(lambda: picture.ends_in("host") == [1, 2])
