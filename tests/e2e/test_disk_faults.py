"""Disks that fail, fill up and hang: through the file interface, and for real."""

import contextlib
import os

import pytest

import kvdepot
from harness.daemon import cli, wait_until
from harness.disk import DATA, INDEX, flip_bit
from harness.kv import Shape
from harness.worker import prompt

TOKENS, OTHER = prompt(1, 128), prompt(2, 128)
# Slices that share their first and last I/O blocks, and chunks of 240 KiB.
ODD = Shape(layers=8, heads=2, dim=117)
MOSTLY_STAGED = "512KiB"


def state(daemon, disk=0):
    return daemon.status()["disks"][disk]["state"]


def fails(worker, tokens):
    """Whether a retrieve of what a lookup finds gives nothing."""
    held = worker.cache.lookup(tokens)
    return held > 0 and not worker.start_retrieve(tokens)[0].wait().any()


@pytest.mark.parametrize("pool", ["64MiB", MOSTLY_STAGED])
@pytest.mark.parametrize("layer", [0, 5, 8], ids=["first_layer", "middle_layer", "checksums"])
@pytest.mark.parametrize("fault", ["eio", "flip", "short", "real_flip"])
def test_chunk_that_cannot_be_read_fails_once_and_then_misses(
    start_daemon, disk, new_worker, fault, layer, pool
):
    daemon = start_daemon(*disk.arguments, "--disk-only", size=pool, faulty=fault != "real_flip")
    worker = new_worker(daemon, shape=ODD)
    worker.save(TOKENS, step=32), worker.save(OTHER, step=32)
    # The second byte of a slice is in a block that the slice before is read from too.
    offset = disk.put_of(worker.kv.rows_of(TOKENS)[64:]).offset(layer) + 1
    if fault == "real_flip":
        flip_bit(disk.data, offset)
    else:
        disk.misbehave(("read", DATA, fault, offset))

    transfer, _ = worker.start_retrieve(TOKENS)
    assert not transfer.wait_for_layers(layer % 8 + 1)
    assert not transfer.wait().any()
    assert worker.cache.lookup(TOKENS) == worker.retrieve(TOKENS) == 64
    assert worker.retrieve(OTHER) == 128
    status = daemon.status()
    assert (status["disks"][0]["damaged_chunks"], status["totals"]["failed_tokens"]) == (1, 128)

    worker.client.flush()
    daemon.kill()
    daemon.restart(worker)
    assert worker.retrieve(TOKENS) == 64
    disk.misbehave()
    worker.save(TOKENS)
    assert worker.retrieve(TOKENS) == 128


def test_damage_that_a_lease_finds_is_a_miss_for_its_retrieve(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, "--disk-only")
    worker = new_worker(daemon, shape=ODD)
    worker.save(TOKENS)
    flip_bit(disk.data, disk.put_of(worker.kv.rows_of(TOKENS)[96:]).offset(7))
    lease = worker.cache.lease(TOKENS)
    wait_until(lambda: worker.cache.lookup(TOKENS) == 96)
    assert worker.retrieve(TOKENS, lease=lease) == 96


@pytest.mark.parametrize("running", [False, True])
def test_truncated_data_file_costs_only_the_chunks_past_the_cut(
    start_daemon, disk, new_worker, running
):
    daemon = start_daemon(*disk.arguments, "--disk-only")
    worker = new_worker(daemon, shape=ODD)
    long = prompt(2, 384)
    worker.save(TOKENS, step=32), worker.save(long, step=32), worker.save(prompt(3, 384))
    cut = disk.put_of(worker.kv.rows_of(long)[32:]).offset(3) + 7
    if not running:
        daemon.stop()
    os.truncate(disk.data, cut)
    if running:
        assert fails(worker, prompt(3, 384))
        assert sum(fails(worker, long) for _ in range(12)) >= 1
    else:
        daemon.restart(worker)
        assert worker.cache.lookup(prompt(3, 384)) == 0
    assert (worker.retrieve(TOKENS), worker.retrieve(long)) == (128, 32)
    worker.save(prompt(4, 384))
    assert worker.retrieve(prompt(4, 384)) == 384


@pytest.mark.parametrize(
    "damage", ["cut", "entry", "length", "header", "data_header", "no_index", "no_data"]
)
def test_damaged_index_costs_only_the_entries_touched(start_daemon, disk, new_worker, damage):
    daemon = start_daemon(*disk.arguments)
    worker = new_worker(daemon)
    prompts = [prompt(number, 32) for number in range(5)]
    for tokens in prompts:
        worker.save(tokens)
    daemon.stop()
    entry = disk.puts()[2].at
    harm, hits = {
        "cut": (lambda: os.truncate(disk.index, entry + 20), [1, 1, 0, 0, 0]),
        "entry": (lambda: flip_bit(disk.index, entry + 80), [1, 1, 0, 1, 1]),
        "length": (lambda: flip_bit(disk.index, entry + 12), [1, 1, 0, 1, 1]),
        "header": (lambda: flip_bit(disk.index, 3), [1] * 5),
        "data_header": (lambda: flip_bit(disk.data, 3), [1] * 5),
        "no_index": (disk.index.unlink, [0] * 5),
        "no_data": (disk.data.unlink, [0] * 5),
    }[damage]
    harm()
    assert cli("disk", "verify", disk.path).returncode == 1
    daemon.restart(worker)
    assert [worker.retrieve(tokens) // 32 for tokens in prompts] == hits
    worker.save(prompt(9, 100))
    daemon.kill()
    assert cli("disk", "verify", disk.path).returncode == 0
    daemon.restart(worker)
    assert worker.retrieve(prompt(9, 100)) == 100


@pytest.mark.parametrize("file", [DATA, INDEX])
def test_kill_in_mid_write_leaves_the_earlier_chunks(start_daemon, disk, new_worker, file):
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon, shape=ODD)
    worker.save(TOKENS)
    disk.misbehave(("write", file, "kill"))
    worker.store(OTHER[:32])
    assert daemon.process.wait() == -9
    disk.misbehave()
    daemon.restart(worker)
    assert (worker.retrieve(TOKENS), worker.cache.lookup(OTHER)) == (128, 0)


@pytest.mark.parametrize(
    "rule",
    [("write", DATA, "enospc"), ("write", DATA, "short"), ("resize", DATA, "enospc")],
    ids="-".join,
)
def test_writes_that_a_full_disk_refuses_go_to_another(start_daemon, new_disk, new_worker, rule):
    full, other = new_disk(), new_disk()
    daemon = start_daemon(*full.arguments, *other.arguments, "--disk-only", faulty=True)
    worker = new_worker(daemon, shape=ODD)
    full.misbehave(rule)
    for number in range(10):
        worker.save(prompt(number, 128))
    assert [disk["chunks"] for disk in daemon.status()["disks"]] == [0, 40]
    full.misbehave()
    worker.save(prompt(10, 128), step=32)
    assert daemon.status()["disks"][0]["chunks"] > 0
    assert all(worker.retrieve(prompt(number, 128)) == 128 for number in range(11))


def test_index_that_had_no_room_catches_up(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon)
    disk.misbehave(("write", INDEX, "enospc"))
    with pytest.raises(kvdepot.Error, match="No space"):
        worker.save(TOKENS)
    status = daemon.status()
    assert (status["disks"][0]["chunks"], status["unwritten_chunks"]) == (0, 4)
    disk.misbehave()
    wait_until(lambda: daemon.status()["disks"][0]["chunks"] == 4)
    daemon.kill()
    daemon.restart(worker)
    assert worker.retrieve(TOKENS) == 128


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_file_system_smaller_than_the_cap_is_used_as_far_as_it_goes(
    start_daemon, new_disk, mount, new_worker, kind
):
    system = mount(kind, 16)
    disk = new_disk("1GiB", on=system)
    daemon = start_daemon(*disk.arguments, "--disk-only")
    workers = [new_worker(daemon, shape=ODD, model=name) for name in "ab"]
    for number in range(30):
        workers[number % 2].save(prompt(number, 128))
    assert (workers[0].retrieve(prompt(0, 128)), workers[0].retrieve(prompt(28, 128))) == (0, 128)

    # With not one block left, chunks still turn over, and a clear is still recorded.
    system.fill()
    for number in range(30, 60):
        workers[number % 2].save(prompt(number, 128))
    workers[0].client.clear("a")
    daemon.kill()
    daemon.restart(*workers)
    assert (workers[0].retrieve(prompt(58, 128)), workers[1].retrieve(prompt(59, 128))) == (0, 128)
    assert sorted(os.listdir(disk.path)) == [DATA, INDEX]


@pytest.mark.parametrize("fault", ["read eio", "write eio", "write flip", "sync eio", "real"])
def test_disk_that_keeps_failing_is_taken_out_of_service(
    start_daemon, new_disk, mount, new_worker, fault
):
    system = mount("ext4") if fault == "real" else None
    bad, good = new_disk("16MiB", on=system), new_disk("16MiB")
    daemon = start_daemon(*bad.arguments, *good.arguments, "--disk-only", faulty=not system)
    worker = new_worker(daemon)
    worker.save(TOKENS)
    if system:
        system.break_down()
    else:
        bad.misbehave((fault.split()[0], DATA, fault.split()[1]))

    for number in range(10, 100):
        with contextlib.suppress(kvdepot.Error):
            worker.save(prompt(number, 128))
        fails(worker, prompt(number, 128))
        if state(daemon) == "failed":
            break
    assert [state(daemon, 0), state(daemon, 1)] == ["failed", "serving"]
    assert "FAILED" in cli("status", "--socket", daemon.socket).stdout
    worker.save(prompt(100, 384))
    assert worker.retrieve(prompt(100, 384)) == 384


def test_much_old_damage_does_not_take_a_disk_out_of_service(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, "--disk-only")
    worker = new_worker(daemon)
    for number in range(40):
        worker.save(prompt(number, 32))
    for put in disk.puts():
        flip_bit(disk.data, put.offset())
    assert all(fails(worker, prompt(number, 32)) for number in range(40))
    assert state(daemon) == "serving"


@pytest.mark.parametrize("pool", ["64MiB", "1MiB"])
def test_hung_reads_fail_their_retrieve_and_hold_up_nothing_else(
    start_daemon, new_disk, new_worker, pool
):
    hung, good = new_disk(), new_disk()
    daemon = start_daemon(*hung.arguments, "--disk-timeout", "0.5", size=pool, faulty=True)
    victim, bystander = new_worker(daemon, shape=ODD), new_worker(daemon)
    long = prompt(1, 384)
    victim.save(long, step=32)
    daemon.command += good.arguments
    daemon.restart(victim, bystander)
    hung.misbehave(("read", DATA, "hang"))

    transfer, _ = victim.start_retrieve(long)
    hung.wait_for_fault()
    assert bystander.store(OTHER) == bystander.retrieve(OTHER) == 128
    assert not transfer.wait().any()
    assert [state(daemon, 0), state(daemon, 1)] == ["stalled", "serving"]
    assert victim.cache.lookup(long) == 0
    daemon.wait_until_idle()
    bystander.save(prompt(3, 128))
    assert daemon.status()["disks"][1]["chunks"] >= 4

    victim.kv.poison()
    hung.misbehave()
    wait_until(lambda: state(daemon) == "serving")
    victim.kv.assert_only()
    assert victim.retrieve(long) == 384


@pytest.mark.parametrize("fault", ["write", "sync", "real"])
def test_hung_writes_hold_up_no_worker_and_no_other_disk(
    start_daemon, new_disk, mount, new_worker, fault
):
    system = mount("ext4") if fault == "real" else None
    hung, good = new_disk("16MiB", on=system), new_disk("16MiB")
    daemon = start_daemon(
        *hung.arguments, *good.arguments, "--disk-timeout", "0.5", faulty=not system
    )
    worker = new_worker(daemon)
    with system.frozen() if system else contextlib.nullcontext():
        if not system:
            hung.misbehave((fault, DATA, "hang"))
        assert worker.store(TOKENS) == worker.retrieve(TOKENS) == 128
        wait_until(lambda: state(daemon) == "stalled")
        assert worker.store(prompt(2, 384)) == worker.retrieve(prompt(2, 384)) == 384
        wait_until(lambda: daemon.status()["disks"][1]["chunks"] >= 12)
        if fault != "write":
            with pytest.raises(kvdepot.Error, match="did not answer"):
                worker.client.clear("another model")
    if not system:
        hung.misbehave()
    wait_until(lambda: state(daemon) == "serving")
    daemon.restart(worker)
    assert worker.retrieve(TOKENS) == 128


@pytest.mark.parametrize("pool", ["2MiB", MOSTLY_STAGED])
def test_hung_gpu_holds_up_no_other_device(
    start_daemon, disk, simulated, new_worker, scratch, pool
):
    flag, long = scratch / "hang", prompt(1, 384)
    daemon = start_daemon(
        *disk.arguments,
        "--disk-only",
        "--disk-timeout",
        "1",
        size=pool,
        env={"KVDEPOT_SIM_HANG_WHILE": flag},
    )
    victim, bystander = new_worker(daemon, simulated, ODD), new_worker(daemon, shape=ODD)
    victim.save(long, step=32), bystander.save(OTHER, step=32)
    flag.touch()
    transfer, _ = victim.start_retrieve(long)
    with pytest.raises(kvdepot.SlotsHeld):
        transfer.wait(0.05)
    # In the smaller pool one slice takes all of the staging pages, and so the wait runs out.
    mask = bystander.start_retrieve(OTHER)[0].wait()
    assert mask.all() or pool == MOSTLY_STAGED
    assert sorted(worker["transfers"] for worker in daemon.status()["attachments"]) == [0, 1]
    flag.unlink()
    transfer.wait()
    assert (victim.retrieve(long), bystander.retrieve(OTHER)) == (384, 128)


def test_chunk_that_only_a_stalled_disk_could_take_does_not_block_the_queue(
    start_daemon, new_disk, new_worker
):
    hung, good = new_disk(), new_disk()
    daemon = start_daemon(*hung.arguments, *good.arguments, "--disk-timeout", "0.2", faulty=True)
    worker = new_worker(daemon)
    hung.misbehave(("write", DATA, "hang"))
    worker.store(prompt(1, 32))
    wait_until(lambda: state(daemon) == "stalled")
    good.misbehave(("write", DATA, "eio"))
    worker.store(prompt(2, 32))
    wait_until(lambda: daemon.status()["totals"]["dropped_writes"] == 1)
    good.misbehave()
    worker.store(prompt(3, 128))
    wait_until(lambda: daemon.status()["disks"][1]["chunks"] == 4)
    hung.misbehave()


@pytest.mark.parametrize("file", [DATA, INDEX])
def test_header_that_cannot_be_read_does_not_stop_the_daemon(start_daemon, disk, new_worker, file):
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon, chunk_size=4)
    worker.save(prompt(1, 384)), worker.save(OTHER)
    disk.misbehave(("read", file, "eio", 0))
    daemon.restart(worker)
    assert worker.retrieve(OTHER) == 128
