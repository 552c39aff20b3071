"""What a store keeps from one run of the daemon to the next, and what it refuses."""

import json
import os
import pty
import shutil
import stat
import struct
import subprocess
import tarfile

import pytest

import kvdepot
from harness import format_sample
from harness.daemon import BIN, ROOT, Daemon, cli, wait_until
from harness.disk import DATA, INDEX, flip_bit
from harness.kv import Shape
from harness.worker import prompt

TOKENS = prompt(1, 100)
WIDE = Shape(layers=8, heads=2, dim=128)


def refusal(*arguments):
    with Daemon(*arguments) as daemon:
        daemon.spawn()
        assert daemon.process.wait(30) in (1, 2)
        return daemon.log()


def test_sigterm_drains_what_is_unwritten(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon)
    disk.misbehave(("write", DATA, "hang"))
    assert worker.store(prompt(1, 384)) == 384
    daemon.process.terminate()
    wait_until(lambda: not os.path.exists(daemon.socket))
    disk.misbehave()
    assert daemon.process.wait() == 0
    daemon.restart(worker)
    assert worker.retrieve(prompt(1, 384)) == 384


@pytest.mark.parametrize("operation", ["write", "sync"])
def test_sigterm_gives_up_on_a_hung_disk(start_daemon, disk, new_worker, operation):
    daemon = start_daemon(*disk.arguments, "--drain-timeout", "0.2", faulty=True)
    worker = new_worker(daemon)
    worker.save(TOKENS)
    disk.misbehave((operation, DATA, "hang"))
    worker.store(prompt(2, 384))
    disk.wait_for_fault()
    daemon.stop()
    assert "without waiting" in daemon.log()
    disk.misbehave()
    daemon.restart(worker)
    assert [worker.retrieve(TOKENS), worker.retrieve(prompt(2, 384))] == [100, 0]


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_full_tier_comes_back_with_its_accounting_and_its_cap(
    start_daemon, new_disk, new_worker, stop, faulty
):
    disk = new_disk(4 << 20)
    daemon = start_daemon(*disk.arguments, faulty=faulty)
    workers = [new_worker(daemon, shape=WIDE), new_worker(daemon, shape=Shape(dim=37))]
    for run in range(3):
        prompts = [(workers[n % 2], prompt(100 * run + n, 17 + 3 * n)) for n in range(30)]
        for worker, tokens in prompts:
            worker.save(tokens)
            assert disk.bytes_taken() <= disk.size
        before = daemon.status()["disks"][0]
        assert before["evicted_chunks"] > 0
        assert before["used_bytes"] > 0.8 * disk.size

        getattr(daemon, stop)()
        daemon.restart(*workers)
        after = daemon.status()["disks"][0]
        assert [after[k] for k in ("chunks", "used_bytes")] == [
            before[k] for k in ("chunks", "used_bytes")
        ]
        assert all(worker.retrieve(tokens) == len(tokens) for worker, tokens in prompts[-4:])
        assert sorted(os.listdir(disk.path)) == [DATA, INDEX]


def test_index_stays_within_the_cap_however_many_chunks_come_and_go(
    start_daemon, new_disk, new_worker
):
    disk = new_disk(1 << 20)
    daemon = start_daemon(*disk.arguments)
    worker = new_worker(daemon, chunk_size=4)
    for number in range(60):
        worker.save(prompt(number, 80))
        assert disk.bytes_taken() <= disk.size
    daemon.kill()
    daemon.restart(worker)
    assert worker.retrieve(prompt(59, 80)) == 80


def test_smaller_size_keeps_the_latest_used_and_larger_keeps_all(
    start_daemon, new_disk, new_worker
):
    disk = new_disk(16 << 20)
    daemon = start_daemon(*disk.arguments)
    worker = new_worker(daemon, shape=WIDE)
    prompts = [prompt(number, 128) for number in range(12)]
    for tokens in prompts:
        worker.save(tokens)
    worker.cache.lookup(prompts[0])

    kept = [128] + [0] * 8 + [64, 128, 128]
    for size in 4 << 20, 32 << 20:
        daemon.command[-1] = str(size)
        daemon.restart(worker)
        assert [worker.retrieve(tokens) for tokens in prompts] == kept
        assert disk.bytes_taken() <= size
    for tokens in prompts:
        worker.save(tokens)
    daemon.restart(worker)
    assert [worker.retrieve(tokens) for tokens in prompts] == [128] * 12


def test_kill_while_shrinking_loses_nothing_that_fits(start_daemon, new_disk, new_worker):
    disk = new_disk(16 << 20)
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon, shape=WIDE)
    for number in range(12):
        worker.save(prompt(number, 128))
    daemon.stop()
    daemon.command[-1] = "4MiB"
    disk.misbehave(("write", DATA, "kill"))
    daemon.spawn()
    assert daemon.process.wait() == -9
    disk.misbehave()
    daemon.restart(worker)
    assert [worker.retrieve(prompt(n, 128)) for n in range(7, 12)] == [0, 64, 128, 128, 128]


def test_chunks_too_large_for_a_smaller_pool_miss(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments)
    worker = new_worker(daemon, shape=WIDE)
    worker.save(TOKENS)
    daemon.command[daemon.command.index("--host-size") + 1] = "128KiB"
    daemon.restart(worker)
    assert worker.cache.lookup(TOKENS) == worker.retrieve(TOKENS) == 0


@pytest.mark.parametrize("model", ["a", None])
def test_clear_reaches_every_disk_and_survives_a_crash(start_daemon, new_disk, new_worker, model):
    daemon = start_daemon(*new_disk().arguments, *new_disk().arguments)
    cleared, other = new_worker(daemon, model="a"), new_worker(daemon, model="b")
    cleared.save(TOKENS), other.save(TOKENS)
    daemon.restart(cleared, other)
    assert cleared.retrieve(TOKENS[:32]) == 32
    assert cleared.client.clear(model) == (4 if model else 8)
    daemon.kill()
    daemon.restart(cleared, other)
    assert (cleared.retrieve(TOKENS), other.retrieve(TOKENS)) == (0, 100 if model else 0)


def test_write_that_a_clear_overtakes_never_brings_old_bytes_back(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon)
    disk.misbehave(("write", DATA, "hang"))
    worker.kv.randomize(worker.rng)  # as from other weights
    assert worker.cache.store(TOKENS, range(100)).wait() == 100
    disk.wait_for_fault()
    worker.client.clear()
    assert worker.store(TOKENS[:64]) == 64
    disk.misbehave()
    daemon.restart(worker)
    assert worker.retrieve(TOKENS) == 64


@pytest.mark.parametrize("pool", ["64MiB", "1MiB"])
def test_retrieve_that_a_clear_overtakes_is_exact_and_leaves_nothing(
    start_daemon, new_disk, new_worker, pool
):
    disk = new_disk("4MiB")
    daemon = start_daemon(*disk.arguments, size=pool, faulty=True)
    reader, writer = new_worker(daemon, shape=WIDE), new_worker(daemon, shape=WIDE)
    tokens = prompt(1, 256)
    reader.save(tokens, step=32)
    daemon.restart(reader, writer)
    disk.misbehave(("read", DATA, "hang"))
    transfer, slots = reader.start_retrieve(tokens)
    disk.wait_for_fault()
    writer.client.clear()
    for number in range(2, 30):
        writer.save(prompt(number, 32))
    disk.misbehave()
    assert reader.check_retrieve(transfer, tokens, slots) == 256
    assert reader.cache.lookup(tokens) == 0


def test_clear_that_a_disk_does_not_take_says_so(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments, faulty=True)
    worker = new_worker(daemon)
    worker.save(TOKENS)
    disk.misbehave(("sync", INDEX, "eio"))
    with pytest.raises(kvdepot.Error, match=f"may bring them back.*{disk.path}"):
        worker.client.clear()
    assert worker.cache.lookup(TOKENS) == 0


def test_second_daemon_is_kept_out(start_daemon, disk):
    start_daemon(*disk.arguments)
    assert "in use" in refusal(*disk.arguments)


def test_files_are_for_the_daemons_user_alone_and_others_are_left_alone(
    start_daemon, disk, new_worker
):
    umask = os.umask(0)
    daemon = start_daemon(*disk.arguments)
    os.umask(umask)
    new_worker(daemon).save(TOKENS)
    (disk.path / "notes").write_text("mine")
    disk.data.chmod(0o666)
    daemon.restart()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (disk.path, disk.data, disk.index)]
    assert modes == [0o700, 0o600, 0o600]
    assert (disk.path / "notes").read_text() == "mine"


@pytest.mark.parametrize("kind", ["newer data", "newer index", "foreign", "foreign index", "link"])
def test_newer_or_foreign_format_is_refused_and_left_untouched(start_daemon, disk, kind):
    start_daemon(*disk.arguments).stop()
    if kind.startswith("newer"):
        with open(disk.data if kind == "newer data" else disk.index, "r+b") as file:
            os.pwrite(file.fileno(), struct.pack("<I", 2), 16)
    else:
        disk.data.unlink()
        disk.index.write_text("a library's card index")
        if kind == "foreign":
            disk.data.write_bytes(b"SQLite format 3\0" * 1000)
        elif kind == "link":
            disk.data.symlink_to(disk.index)
    before = disk.contents()
    cause = {"n": "is in format 2", "f": "not in kvdepot's format", "l": "symbolic link"}[kind[0]]
    assert cause in refusal(*disk.arguments)
    assert cause in cli("disk", "verify", disk.path).stdout
    assert disk.contents() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--disk A", "requires --disk-size"),
        ("--disk-size 1GiB", "requires --disk"),
        ("--disk-only", "requires --disk"),
        ("--disk A --disk-size 1KiB", "at least 1.00 MiB"),
        ("--disk A --disk-size 99TiB", "32.00 TiB"),
        ("--disk A --disk A/ --disk-size 1GiB", "given twice"),
        ("--disk A --disk-size 1GiB --disk-size 2GiB", "once for each"),
        ("--disk A --disk-size 1GiB --disk-timeout nan", "--disk-timeout"),
        ("--disk /dev/null --disk-size 1GiB", '"/dev/null": cannot create'),
    ],
)
def test_bad_disk_options_are_refused_with_the_cause(disk, arguments, cause):
    assert cause in refusal(*arguments.replace("A", str(disk.path)).split())
    assert not disk.path.exists()


@pytest.mark.parametrize(
    "sample", sorted((ROOT / "tests/data").glob("store-*")), ids=os.path.basename
)
def test_store_of_each_released_format_opens_whole(start_daemon, disk, connect, sample):
    with tarfile.open(sample) as archive:
        disk.path.mkdir()
        for name in archive.getnames():
            with open(disk.path / name, "wb") as file:
                shutil.copyfileobj(archive.extractfile(name), file)
    assert cli("disk", "verify", disk.path).returncode == 0
    format_sample.check(connect(start_daemon(*disk.arguments)))


def test_verify_counts_damage_and_changes_nothing(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments)
    new_worker(daemon).save(TOKENS)
    assert "in use" in cli("disk", "verify", disk.path).stdout
    daemon.stop()
    sound = cli("disk", "verify", disk.path)
    assert (sound.returncode, sound.stderr) == (0, "")
    assert "4 chunks, 75.00 KiB, all sound" in sound.stdout

    puts = disk.puts()
    flip_bit(disk.data, puts[0].offset(layer=2) + 5)
    flip_bit(disk.data, puts[1].offset(layer=3))
    flip_bit(disk.index, puts[2].at + 30)
    before = disk.contents()
    damaged = cli("disk", "verify", "--json", disk.path, disk.path / "missing", disk.path.parent)
    store, missing, empty = json.loads(damaged.stdout)
    assert damaged.returncode == 1
    assert (store["chunks"], store["damaged_chunks"], store["damaged_metadata_bytes"]) == (3, 2, 88)
    assert "No such file" in missing["error"]
    assert "no store" in empty["error"]
    assert disk.contents() == before


def test_verify_draws_a_bar_on_a_terminal(start_daemon, disk, new_worker):
    daemon = start_daemon(*disk.arguments)
    new_worker(daemon).save(TOKENS)
    daemon.stop()
    screen, terminal = pty.openpty()
    subprocess.run([BIN / "kvdepot", "disk", "verify", disk.path], stderr=terminal, check=True)
    assert b"####] 100%" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)
