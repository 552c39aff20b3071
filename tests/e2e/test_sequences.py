"""Handoffs, named prefixes, conversations and forks, through a real daemon."""

import concurrent.futures
import json

import numpy as np
import pytest

import kvdepot
from harness.daemon import cli, wait_until
from harness.kv import LAYOUTS, Shape
from harness.model import Model, Part, Rank
from harness.worker import prompt, start_victim
from kvdepot import NotFound, ResourceExhausted, conversation, handoff, prefix

TOKENS = prompt(1, 100)
REQUEST, SYSTEM, CHAT = handoff("request"), prefix("system"), conversation("chat")
# A chunk of 32 tokens takes one page, so a pool of 1 MiB has 32, and names may pin 16.
PAGE = 32 << 10


@pytest.fixture
def small(start_daemon):
    return start_daemon(size="1MiB")


@pytest.fixture
def threads(stack):
    return stack.enter_context(concurrent.futures.ThreadPoolExecutor())


def pinned_pages(daemon):
    return daemon.status()["names"]["pinned_bytes"] // PAGE


def flood(worker):
    """Evicts all that can be."""
    worker.kv.attach(worker.client, host_pages=room_for_pages(worker)).detach()


def room_for_pages(worker):
    status = worker.client.status()
    free = status["host_pool"]["size_bytes"] - status["host_pool"]["staging_bytes"]
    return (free - status["pinned_chunks"] * PAGE) // (worker.kv.token_bytes * 8)


@pytest.mark.parametrize("layout", ["kv_first", "head_before_token", "mla", "unpaged"])
def test_batch_is_handed_off_to_the_exact_token(daemon, device, new_worker, layout):
    shape = LAYOUTS[layout]
    prefill = new_worker(daemon, device, shape, save_unfull_chunk=False)
    decode = new_worker(daemon, device, shape, save_unfull_chunk=False)
    batch = {handoff(f"request {n}"): prompt(n, n) for n in (1, 45, 64)}
    slots = dict(zip(batch, prefill.kv.scattered(prefill.rng, 192).reshape(3, -1), strict=True))
    storers = []
    for name, tokens in batch.items():
        prefill.kv.write(slots[name][: len(tokens)], prefill.kv.rows_of(tokens))
    for name, tokens in batch.items():
        storers.append(prefill.cache.store_layer(tokens, slots[name][: len(tokens)], name=name))
    assert list(zip(*storers, strict=True))[-1] == (1, 45, 64)

    for name, tokens in batch.items():
        sequence = decode.cache.sequences.fetch(name)
        assert (sequence.tokens.tolist(), sequence.cached_tokens) == (list(tokens), len(tokens))
        assert decode.retrieve(sequence.tokens, name=name) == len(tokens)
        decode.cache.sequences.release(name)
        assert name not in decode.cache.sequences
    daemon.wait_until_idle()


@pytest.mark.parametrize("ending", ["committed", "cancelled", "detached", "released"])
def test_decode_waits_for_the_name_and_starts_on_early_layers(
    daemon, device, new_worker, threads, ending
):
    prefill, decode = new_worker(daemon, device), new_worker(daemon, device)
    prefill.store(TOKENS[:40])
    waiting = threads.submit(decode.cache.sequences.fetch, REQUEST, timeout=60)
    store = prefill.cache.store(TOKENS, prefill.compute(TOKENS), released=0, name=REQUEST)
    sequence = waiting.result()
    assert (sequence.cached_tokens, sequence.storing) == (100, True)

    retrieve, slots = decode.start_retrieve(sequence.tokens, name=REQUEST)
    layer_width = decode.kv.width // 3
    for layers in 1, 2:
        with pytest.raises(kvdepot.SlotsHeld):
            retrieve.wait_for_layers(layers, timeout=0.05)
        store.release(layers)
        assert retrieve.wait_for_layers(layers)
        decode.kv.pull()
        landed = np.s_[:, : layers * layer_width]
        assert np.array_equal(decode.kv.get(slots)[landed], decode.kv.rows_of(TOKENS)[landed])
    store.release(3)
    assert store.wait_for_layers(3)
    with pytest.raises(kvdepot.SlotsHeld):
        retrieve.wait(timeout=0.05)
    assert decode.cache.lookup(TOKENS) == 40

    if ending in ("cancelled", "detached"):
        store.cancel() if ending == "cancelled" else prefill.cache.detach()
        assert not retrieve.wait().any()
    else:
        if ending == "released":
            decode.cache.sequences.release(REQUEST)
        assert store.wait() == decode.check_retrieve(retrieve, TOKENS, slots) == 100
    assert (REQUEST in decode.cache.sequences) == (ending == "committed")
    decode.client.release_sequences()
    daemon.wait_until_idle()


@pytest.mark.parametrize("flags", [[], ["--disk-only"]], ids=["host", "disk_only"])
def test_handoff_in_progress_may_start_with_chunks_on_disk(start_daemon, disk, new_worker, flags):
    daemon = start_daemon(*disk.arguments, *flags)
    prefill, decode = new_worker(daemon), new_worker(daemon)
    prefill.save(TOKENS[:64])
    store = prefill.cache.store(TOKENS, prefill.compute(TOKENS), released=1, name=REQUEST)
    assert decode.cache.sequences.fetch(REQUEST, timeout=60).storing
    retrieve, slots = decode.start_retrieve(TOKENS, name=REQUEST)
    assert retrieve.wait_for_layers(1)
    store.release(3)
    assert store.wait() == decode.check_retrieve(retrieve, TOKENS, slots) == 100


def test_unknown_name_is_not_found_by_any_call(daemon, new_worker):
    worker = new_worker(daemon)
    names = worker.cache.sequences
    worker.store(TOKENS, name=prefix("request"))
    for call in [
        lambda: names.fetch(REQUEST),
        lambda: names.fetch(REQUEST, timeout=0.15),
        lambda: names.update(CHAT, TOKENS),
        lambda: names.shrink(SYSTEM, 1),
        lambda: names.fork(SYSTEM, CHAT),
        lambda: names.end_use(CHAT),
        lambda: names.release(REQUEST),
        lambda: worker.retrieve(TOKENS, name=REQUEST),
        lambda: new_worker(daemon, model="other").cache.sequences.fetch(prefix("request")),
        lambda: new_worker(daemon, shape=LAYOUTS["mla"]).cache.sequences.fetch(prefix("request")),
    ]:
        with pytest.raises(NotFound):
            call()
    assert [row["id"] for row in worker.client.sequences()] == ["request"]


def test_retrieve_by_name_gives_only_what_the_prompt_has_in_common(daemon, new_worker):
    worker = new_worker(daemon)
    options = {"salt": "s", "adapter": "a", "media": {50: "cat"}}
    worker.store(TOKENS, name=SYSTEM, **options)
    sequence = worker.cache.sequences.fetch(SYSTEM)
    assert worker.retrieve(sequence.tokens, name=SYSTEM, **sequence.options) == 100
    assert worker.retrieve(prompt(1, 120), name=SYSTEM, **options) == 100
    assert worker.retrieve(np.r_[TOKENS[:70], 1, 2], name=SYSTEM, **options) == 70
    for other in {"salt": "t"}, {"adapter": "b"}, {"media": {50: "dog"}}:
        assert worker.retrieve(TOKENS, name=SYSTEM, **options | other) == 0


def test_shared_memory_is_pinned_once_and_goes_with_the_last_release(small, new_worker):
    worker, other = new_worker(small), new_worker(small, model="other")
    longer = np.r_[TOKENS[:96], prompt(2, 32)]
    worker.store(TOKENS, name=handoff("a"))
    worker.store(longer, name=handoff("b"))
    for name in "a", "b":
        other.store(TOKENS[:10], name=handoff(name))
    assert pinned_pages(small) == 3 + 1 + 1 + 1

    assert worker.client.release_sequences("a", model="model") == 1
    flood(worker)
    assert worker.retrieve(longer, name=handoff("b")) == 128
    assert pinned_pages(small) == 3 + 1 + 1
    assert worker.client.release_sequences("b") == 2
    assert pinned_pages(small) == 1
    flood(worker)
    assert worker.cache.lookup(longer) == 0
    assert other.retrieve(TOKENS[:10], name=handoff("a")) == 10


def test_store_with_no_room_says_so_and_loses_nothing(small, new_worker):
    worker = new_worker(small)
    worker.store(prompt(2, 384), name=REQUEST)
    worker.store(prompt(3, 384))
    evicted = small.status()["totals"]["evicted_chunks"]
    for name in REQUEST, handoff("second"), SYSTEM:
        with pytest.raises(ResourceExhausted, match="--pin-size"):
            worker.store(prompt(4, 320), name=name)
    with pytest.raises(ResourceExhausted, match="--pin-size"):
        worker.cache.sequences.create(SYSTEM, prompt(3, 384))
    assert small.status()["totals"]["evicted_chunks"] == evicted

    # The budget has room for this, but the pool is leased.
    worker.store(prompt(5, 224))
    leases = worker.cache.lease_batch([prompt(3, 384), prompt(5, 224)])
    with pytest.raises(ResourceExhausted):
        worker.store(TOKENS, name=SYSTEM)
    assert sum(lease.tokens for lease in leases) == 608
    assert worker.retrieve(prompt(2, 384), name=REQUEST) == 384
    names = small.status()["names"]
    assert (names["handoffs"], names["prefixes"], names["refused"]) == (1, 0, 5)
    assert worker.store(TOKENS, name=CHAT) == 32


def test_abandoned_store_leaves_the_name_as_it_was(daemon, new_worker):
    worker = new_worker(daemon)
    worker.store(TOKENS, name=SYSTEM)
    stores = [worker.cache.store(prompt(n, 50), range(50), released=1, name=SYSTEM) for n in (2, 3)]
    assert all(store.wait_for_layers(1) for store in stores)
    with pytest.raises(kvdepot.Error, match="still being stored"):
        worker.cache.sequences.fork(SYSTEM, CHAT)
    for store in stores:
        store.cancel()
    wait_until(lambda: not worker.client.sequences()[0]["storing"])
    assert worker.retrieve(TOKENS, name=SYSTEM) == 100
    assert pinned_pages(daemon) == 4


@pytest.mark.parametrize("padding", ["left", "right"])
def test_prefix_from_a_padded_batch_keeps_its_own_tokens_and_shrinks(small, new_worker, padding):
    shape = LAYOUTS["unpaged"]
    worker = new_worker(small, shape=shape)
    names = worker.cache.sequences
    row = np.arange(shape.block_size) + shape.block_size
    own = row[-100:] if padding == "left" else row[:100]
    worker.kv.randomize(worker.rng)
    worker.kv.write(own, worker.kv.rows_of(TOKENS))
    if padding == "left":
        store = worker.cache.store(TOKENS, own, name=SYSTEM)
    else:
        store = worker.cache.store(np.r_[TOKENS, [0] * 50], row, limit=100, name=SYSTEM)
    assert store.wait() == 100
    assert names.fetch(SYSTEM).tokens.tolist() == list(TOKENS)
    flood(new_worker(small))
    assert worker.retrieve(prompt(1, 130)) == 100

    assert names.shrink(SYSTEM, 45) == 45
    assert pinned_pages(small) == 2
    flood(new_worker(small))
    assert names.fetch(SYSTEM).tokens.tolist() == list(TOKENS[:45])
    assert worker.retrieve(np.r_[TOKENS[:45], 7, 8], name=SYSTEM) == 45
    assert worker.retrieve(TOKENS, name=SYSTEM) == 45
    with pytest.raises(ValueError, match="length is 46"):
        names.shrink(SYSTEM, 46)
    names.release(SYSTEM)
    small.wait_until_idle()


def test_conversation_is_held_while_in_use_and_keeps_its_tokens_when_evicted(small, new_worker):
    worker = new_worker(small)
    names = worker.cache.sequences
    assert names.create(CHAT) == 0
    assert CHAT in names
    assert len(names.fetch(CHAT).tokens) == 0
    assert worker.store(TOKENS, name=CHAT) == 100
    assert pinned_pages(small) == 0

    for _ in range(3):
        assert names.fetch(CHAT).cached_tokens == 100
    flood(worker)
    assert worker.retrieve(TOKENS, name=CHAT) == 100
    assert names.update(CHAT, prompt(1, 110)) == 100
    with worker.cache.lease(TOKENS, limit=64):
        flood(worker)
    assert names.fetch(CHAT).cached_tokens == 64
    names.end_use(CHAT)
    flood(worker)
    chat = names.fetch(CHAT)
    assert (chat.tokens.tolist(), chat.cached_tokens) == (list(prompt(1, 110)), 0)

    names.create(CHAT, [1, 2, 3])
    assert names.fetch(CHAT).tokens.tolist() == [1, 2, 3]
    names.release(CHAT)
    assert CHAT not in names
    small.wait_until_idle()


def test_kv_of_the_least_recently_used_conversation_goes_first(small, new_worker):
    worker = new_worker(small)
    names, chats = worker.cache.sequences, [conversation(str(n)) for n in range(5)]
    for number in range(4):
        worker.store(prompt(number, 256), name=chats[number])
    names.fetch(chats[0])
    names.update(chats[0], prompt(0, 256))
    worker.store(prompt(4, 256), name=chats[4])
    assert [worker.cache.lookup(prompt(n, 256)) for n in range(5)] == [256, 0, 256, 256, 256]


def test_fetch_of_a_conversation_waits_for_its_store(daemon, new_worker, threads):
    worker = new_worker(daemon)
    store = worker.cache.store(TOKENS, worker.compute(TOKENS), name=CHAT)
    assert store.wait_for_layers(3)
    now = worker.cache.sequences.fetch(CHAT)
    assert (now.storing, now.cached_tokens) == (True, 0)
    waiting = threads.submit(worker.cache.sequences.fetch, CHAT, timeout=60)
    store.wait()
    assert waiting.result().cached_tokens == 100


@pytest.mark.parametrize("limit", [["--max-names", "3"], ["--name-size", "1400"]], ids=str)
def test_idle_conversations_make_way_until_all_are_in_use(start_daemon, new_worker, limit):
    daemon = start_daemon(*limit)
    worker = new_worker(daemon)
    names, (a, b, c, d, e) = worker.cache.sequences, map(conversation, "abcde")
    for chat in a, b, c:
        names.create(chat, TOKENS)
    names.update(a, TOKENS)
    names.create(d, TOKENS)
    assert [chat in names for chat in (a, b, c, d)] == [True, False, True, True]

    for chat in a, c, d:
        names.fetch(chat)
    for call in lambda: names.create(e, TOKENS), lambda: worker.store(TOKENS, name=REQUEST):
        with pytest.raises(ResourceExhausted, match=limit[0]):
            call()
    names.update(c, TOKENS)
    assert worker.store(TOKENS, name=REQUEST) == 100
    assert [row["id"] for row in worker.client.sequences()] == ["a", "d", "request"]
    assert daemon.status()["names"]["evicted"] == 2


def test_conversations_in_use_cannot_pin_more_than_their_share(small, new_worker):
    worker = new_worker(small)
    for number in range(2):
        worker.store(prompt(number, 288), name=conversation(str(number)))
    worker.cache.sequences.fetch(conversation("0"))
    with pytest.raises(ResourceExhausted):
        worker.cache.sequences.fetch(conversation("1"))
    assert worker.store(prompt(5, 384)) == 384


def test_fork_copies_nothing_and_goes_its_own_way(small, new_worker):
    worker = new_worker(small)
    names = worker.cache.sequences
    worker.store(TOKENS, name=SYSTEM, salt="s")
    before = small.status()
    beams = [handoff(f"beam {n}") for n in range(50)]
    assert [names.fork(SYSTEM, beam) for beam in [*beams, CHAT]] == [100] * 51
    after = small.status()
    assert after["totals"]["stored_bytes"] == before["totals"]["stored_bytes"]
    assert after["host_pool"]["used_bytes"] == before["host_pool"]["used_bytes"]
    assert pinned_pages(small) == 4

    branch = np.r_[TOKENS, 7, 8, 9]
    assert worker.store(branch, name=beams[0], salt="s") == 103
    names.release(SYSTEM)
    flood(worker)
    assert worker.retrieve(branch, name=beams[0], salt="s") == 103
    assert worker.retrieve(branch, name=beams[1], salt="s") == 100


def test_name_expires_unless_it_is_in_use(daemon, new_worker):
    worker = new_worker(daemon)
    names, expired = worker.cache.sequences, daemon.status()["names"]["expired"]
    names.create(CHAT, TOKENS)
    names.fetch(conversation("chat", ttl=0.01))
    worker.store(TOKENS, name=SYSTEM)
    worker.store(prompt(2, 50), name=handoff("request", ttl=0.05))
    wait_until(lambda: REQUEST not in names)
    assert CHAT in names
    names.end_use(CHAT)
    wait_until(lambda: CHAT not in names)
    assert daemon.status()["names"]["expired"] == expired + 2
    assert pinned_pages(daemon) == 4


def test_many_names_in_use_with_a_short_ttl_hold_nothing_up(start_daemon, new_worker):
    daemon = start_daemon()
    worker = new_worker(daemon)
    for number in map(str, range(8000)):
        worker.cache.sequences.create(conversation(number))
        worker.cache.sequences.fetch(conversation(number, ttl=0.001))
    assert daemon.status()["names"]["conversations"] == 8000
    worker.client.close()
    wait_until(lambda: daemon.status()["names"]["expired"] == 8000)


def test_key_space_with_another_chunk_size_finds_no_name(daemon, new_worker):
    worker = new_worker(daemon)
    worker.store(TOKENS, name=SYSTEM)
    altered = bytearray(worker.cache.key_space)
    assert altered[16] == 32
    altered[16] = 1
    assert SYSTEM not in worker.client.finder(bytes(altered)).sequences


def test_rows_that_differ_only_past_the_limit_keep_the_tail(small, new_worker):
    worker = new_worker(small)
    rows = [np.r_[TOKENS[:40], prompt(n, 30)] for n in (2, 3)]
    for keep in (
        worker.store,
        lambda row, name, limit: worker.cache.sequences.create(name, row, limit=limit),
    ):
        for row in rows:
            worker.store(row)
            assert keep(row, name=SYSTEM, limit=40) == 40
        flood(worker)
        assert worker.retrieve(TOKENS, name=SYSTEM) == 40
        worker.client.clear()


def test_name_goes_back_to_the_latest_store_that_was_committed(daemon, new_worker):
    worker, other = new_worker(daemon), new_worker(daemon)
    worker.store(prompt(2, 50), name=REQUEST)
    slots = worker.compute(TOKENS)
    twins = [worker.cache.store(TOKENS, slots, name=REQUEST) for _ in range(2)]
    assert all(store.wait_for_layers(3) for store in twins)
    last = other.cache.store(prompt(3, 50), range(50), name=REQUEST)
    assert last.wait_for_layers(3)
    assert [store.wait() for store in twins] == [100, 100]
    last.cancel()
    wait_until(lambda: not worker.client.sequences()[0]["storing"])
    assert worker.client.sequences()[0]["pinned_bytes"] == 4 * PAGE
    assert worker.retrieve(TOKENS, name=REQUEST) == 100


def test_whole_handoff_does_not_wait_for_a_slower_replica(daemon, new_worker):
    fast, slow, decode = (new_worker(daemon, replica=(rank, 3)) for rank in range(3))
    unfinished = slow.cache.store(TOKENS, range(100), released=1, name=REQUEST)
    assert unfinished.wait_for_layers(1)
    assert fast.store(TOKENS, name=REQUEST) == 100
    assert decode.retrieve(TOKENS, name=REQUEST) == 100


def test_one_shards_update_leaves_another_shards_use(daemon, new_worker):
    ranks = [new_worker(daemon, tensor_parallel=(rank, 2)) for rank in range(2)]
    for rank in ranks:
        rank.store(TOKENS, name=CHAT)
    for rank in ranks:
        rank.cache.sequences.fetch(CHAT)
    ranks[0].store(prompt(1, 120), name=CHAT)
    assert pinned_pages(daemon) == 4
    ranks[1].store(prompt(1, 120), name=CHAT)
    assert pinned_pages(daemon) == 0


def test_restart_forgets_names_but_their_chunks_still_hit(start_daemon, disk, new_worker, threads):
    daemon = start_daemon(*disk.arguments)
    worker, waiter = new_worker(daemon), new_worker(daemon)
    names = worker.cache.sequences
    worker.store(TOKENS, name=SYSTEM)
    waiting = threads.submit(waiter.cache.sequences.fetch, REQUEST, timeout=60)
    daemon.stop()
    assert SYSTEM not in names
    assert worker.store(TOKENS, name=REQUEST) == 0
    with pytest.raises(kvdepot.Error, match="cannot connect"):
        names.create(CHAT)

    daemon.restart(worker)
    with pytest.raises(NotFound):
        names.fetch(SYSTEM)
    assert worker.retrieve(TOKENS) == names.create(REQUEST, TOKENS) == 100
    assert waiting.result().cached_tokens == 100


def test_calls_go_on_after_a_stall(start_daemon, connect, new_worker):
    daemon = start_daemon()
    worker = new_worker(daemon, client=connect(daemon, call_timeout=0.1))
    names = worker.cache.sequences
    names.create(CHAT, [1, 2])
    daemon.freeze()
    with pytest.raises(kvdepot.Error, match="did not answer"):
        names.fetch(SYSTEM)
    with pytest.raises(kvdepot.Error, match="did not answer"):
        assert CHAT not in names
    daemon.thaw()
    wait_until(lambda: worker.store(TOKENS))
    assert names.fetch(CHAT).tokens.tolist() == [1, 2]


@pytest.mark.parametrize("fork", [[], ["fork"]], ids=["alone", "forked"])
def test_killed_worker_leaves_only_what_it_had_committed(start_daemon, new_worker, stack, fork):
    daemon = start_daemon()
    victim = stack.enter_context(start_victim(daemon, "cpu", "named", *fork))
    decode = new_worker(daemon)
    retrieve, _ = decode.start_retrieve(prompt(2, 100), name=handoff("half"))
    assert retrieve.wait_for_layers(2)
    victim.kill()
    assert not retrieve.wait().any()
    wait_until(lambda: pinned_pages(daemon) == 1)
    wait_until(lambda: daemon.status()["host_pool"]["used_bytes"] == 4 * PAGE)
    rows = decode.client.sequences()
    assert [(row["id"], row["in_use"]) for row in rows] == [("kept", False), ("chat", False)]


def test_name_covers_every_shard_and_every_pool(small, stack, connect):
    window = Part(Shape(layers=1), window=20)
    parts = [Part(Shape(layers=1)), window]
    ranks = [Rank(small.socket, "cpu", parts, r, tensor_parallel=(r, 2)) for r in range(2)]
    for rank in ranks:
        stack.callback(rank.close)
    scheduler = connect(small).finder([rank.key_space() for rank in ranks]).sequences
    assert ranks[0].store(TOKENS, name=REQUEST) == 100
    with pytest.raises(NotFound, match="not yet stored"):
        scheduler.fetch(REQUEST)
    assert ranks[1].store(TOKENS, name=REQUEST) == 100
    assert scheduler.fetch(REQUEST).cached_tokens == 100
    assert pinned_pages(small) == 2 * (4 + 2)

    assert scheduler.fork(REQUEST, SYSTEM) == 100
    scheduler.release(REQUEST)
    assert [rank.retrieve(TOKENS, name=SYSTEM) for rank in ranks] == [100, 100]
    assert pinned_pages(small) == 2 * (4 + 2)


def test_hybrid_handoff_is_read_while_it_is_stored(daemon, stack):
    state = Part(Shape("block token dim", blocks=24, block_size=16, opaque=True), recurrent=True)
    parts = [Part(Shape()), Part(Shape(), window=20), state]
    prefill, decode = (Model(daemon.socket, "cpu", parts) for _ in range(2))
    stack.callback(prefill.close), stack.callback(decode.close)
    store = prefill.start_store(TOKENS, snapshots=[48, 96], name=REQUEST)
    assert decode.cache.sequences.fetch(REQUEST, timeout=60).cached_tokens == 96
    with concurrent.futures.ThreadPoolExecutor() as threads:
        retrieving = threads.submit(decode.retrieve, TOKENS, name=REQUEST)
        wait_until(lambda: sum(w["transfers"] for w in daemon.status()["attachments"]) == 2)
        assert store.wait() == retrieving.result() == 96


def test_names_are_counted_listed_and_released_by_kind(small, new_worker):
    worker, other = new_worker(small), new_worker(small, model="other")
    shifty = "\x1b[2J\n"
    worker.store(TOKENS, name=handoff(shifty))
    worker.store(TOKENS[:40], name=SYSTEM)
    other.store(TOKENS, name=SYSTEM)
    other.cache.sequences.create(CHAT, TOKENS)
    counts = small.status()["names"]
    assert (counts["handoffs"], counts["prefixes"], counts["conversations"]) == (1, 2, 1)

    def run(*arguments):
        return cli("sequences", *arguments, "--socket", small.socket)

    header, *lines = run().stdout.splitlines()
    assert header.split()[:8] == [
        "KIND",
        "ID",
        "MODEL",
        "OWNER",
        "TOKENS",
        "PINNED",
        "STATE",
        "AGE",
    ]
    assert [line.split()[0] for line in lines] == ["handoff", "prefix", "prefix", "conversation"]
    assert "\x1b" not in lines[0]
    assert ("128.00 KiB" in lines[0], "evictable" in lines[3]) == (True, True)
    (row,) = json.loads(run("--json", "--kind", "prefix", "--model", "model").stdout)
    assert row["owner"].startswith("pid ")
    assert (row["id"], row["tokens"], row["pinned_bytes"]) == ("system", 40, 2 * PAGE)

    assert (run("release").returncode, run("release", "--id", "none").returncode) == (2, 1)
    assert run("release", "--id", shifty).stdout == "released 1\n"
    assert json.loads(run("release", "--kind", "conversation", "--json").stdout) == {"released": 1}
    worker.client.clear("other")
    assert [row["model"] for row in worker.client.sequences(kind="prefix")] == ["model"]
    assert run("release", "--all").stdout == "released 1\n"
    small.wait_until_idle()


def test_bad_name_is_refused_before_anything_is_copied(daemon, new_worker):
    worker = new_worker(daemon)
    for name, message in [
        ("request", "name must come from"),
        (handoff(""), "id has 0 bytes"),
        (handoff("x" * 1025), "id has 1025 bytes"),
        (handoff(17), "id must be"),
        (handoff("a", ttl=0), "ttl"),
        (handoff("a", ttl=1e9), "ttl"),
        (kvdepot.Name("beam", "a"), "kind"),
    ]:
        with pytest.raises(ValueError, match=message):
            worker.store(TOKENS, name=name)
        with pytest.raises(ValueError, match=message):
            worker.cache.sequences.create(name, TOKENS)
    with pytest.raises(ValueError, match="kind"):
        worker.client.sequences(kind="beam")
    assert worker.cache.lookup(TOKENS) == 0


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_agree_with_a_simple_model(small, new_worker, seed):
    worker, rng = new_worker(small), np.random.default_rng(seed)
    names, model = worker.cache.sequences, {}
    everyone = [kind(str(n)) for kind in (handoff, prefix, conversation) for n in range(2)]
    for _ in range(300):
        name, parent = (everyone[i] for i in rng.integers(len(everyone), size=2))
        tokens = np.r_[TOKENS[: rng.choice([0, 32, 70])], prompt(rng.integers(2, 9), 99)]
        tokens = tokens[: rng.integers(1, 150)]
        # For each name: its tokens, and how many of them are sure to be cached.
        pins, action = name.kind != "conversation", rng.integers(7)
        try:
            if action < 2:
                held = worker.store(tokens, name=name)
                assert held == len(tokens)
                model[name] = tokens, held * pins
            elif action == 2:
                cached = names.fork(parent, name)
                assert cached >= model[parent][1]
                model[name] = model[parent][0], cached * pins
            elif action == 3 and name in model:
                length = rng.integers(len(model[name][0]) + 1)
                cached = names.shrink(name, length)
                assert cached >= min(length, model[name][1])
                model[name] = model[name][0][:length], cached * pins
            elif action == 4:
                names.release(name)
                del model[name]
            elif action == 5:
                worker.store(prompt(rng.integers(100, 200), 384))
            elif name in model:
                sequence = names.fetch(name)
                assert np.array_equal(sequence.tokens, model[name][0])
                assert sequence.cached_tokens >= model[name][1]
                assert worker.retrieve(sequence.tokens, name=name) == sequence.cached_tokens
                model[name] = (
                    sequence.tokens,
                    max(model[name][1], sequence.cached_tokens * (not pins)),
                )
        except NotFound:
            assert (parent if action == 2 else name) not in model
        except ResourceExhausted:
            pass
        assert {kvdepot.Name(r["kind"], r["id"]) for r in worker.client.sequences()} == set(model)
    worker.client.release_sequences()
    small.wait_until_idle()
    assert pinned_pages(small) == 0
