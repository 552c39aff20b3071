"""Starting and stopping kvdepotd, and the command line."""

import json
import os
import shutil
import socket
import stat
import subprocess

import pytest

from harness.daemon import BIN, Daemon, cli, wait_until
from harness.worker import prompt


def run_daemon(*arguments):
    return subprocess.run(
        [BIN / "kvdepotd", *arguments], capture_output=True, text=True, timeout=30
    )


def test_sockets_are_for_the_group_whatever_the_umask_and_go_on_sigterm(start_daemon, new_worker):
    umask = os.umask(0)
    daemon = start_daemon()
    os.umask(umask)
    paths = [daemon.socket, daemon.socket + ".fd"]
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in paths] == [0o660, 0o660]
    assert new_worker(daemon).store(prompt(1, 100)) == 100
    daemon.process.terminate()
    assert daemon.process.wait() == 0
    assert not any(map(os.path.exists, paths))


def test_stale_socket_is_replaced(start_daemon):
    daemon = start_daemon()
    daemon.kill()
    assert os.path.exists(daemon.socket)
    assert daemon.start().status()["pid"] == daemon.process.pid


def test_live_daemon_keeps_its_socket(daemon):
    second = run_daemon("--socket", daemon.socket, "--host-size", "1MiB")
    assert second.returncode == 1
    assert "already running" in second.stderr
    assert daemon.status()["pid"] == daemon.process.pid


def test_another_programs_socket_or_file_is_left_alone(stack):
    path = stack.enter_context(Daemon()).socket
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(path)
        other.listen(1000)
        assert run_daemon("--socket", path, "--host-size", "1MiB").returncode == 1
        assert stat.S_ISSOCK(os.stat(path).st_mode)
    os.remove(path)
    with open(path, "w") as file:
        file.write("precious")
    assert "not a socket" in run_daemon("--socket", path, "--host-size", "1MiB").stderr
    assert os.path.getsize(path) == len("precious")


@pytest.mark.parametrize(
    ("size", "expected"),
    [("1.5MiB", 3 << 19), ("2Mi", 2 << 20), ("1 mb", 30 << 15), ("65536", 65536)],
)
def test_sizes_are_read_as_people_write_them(start_daemon, size, expected):
    assert start_daemon(size=size).status()["host_pool"]["size_bytes"] == expected


@pytest.mark.parametrize("size", ["lots", "4 parsecs", "-1GiB", "0", "1000TiB", "nan"])
def test_bad_size_is_refused(stack, size):
    result = run_daemon("--socket", stack.enter_context(Daemon()).socket, "--host-size", size)
    assert result.returncode in (1, 2)
    assert "--host-size" in result.stderr


def test_store_succeeds_while_the_pool_is_still_growing(start_daemon, new_worker):
    worker = new_worker(start_daemon(size="2GiB"))
    assert worker.store(prompt(1, 300)) == worker.retrieve(prompt(1, 300)) == 300


def test_variable_stands_in_for_the_socket_everywhere(stack, monkeypatch):
    daemon = stack.enter_context(Daemon())
    daemon.command = [BIN / "kvdepotd", "--host-size", "8MiB"]
    monkeypatch.setenv("KVDEPOT_SOCKET", daemon.socket)
    assert "no daemon serves" in cli("status").stderr
    daemon.spawn()
    wait_until(lambda: cli("status").returncode == 0)
    example = subprocess.run([BIN / "kvdepot_example"], capture_output=True, text=True, check=True)
    assert example.stdout == "stored 32 tokens\nretrieved 32 tokens\n"


def test_status_counts_what_happened_and_prints_names_as_text(start_daemon, new_worker):
    daemon = start_daemon()
    name = "evil\x1b[2J\nmodel"
    worker = new_worker(daemon, model=name)
    worker.store(prompt(1, 100))
    worker.retrieve(prompt(1, 64))
    worker.cache.lookup(prompt(1, 150))

    status = daemon.status()
    totals = status["totals"]
    assert (totals["stored_tokens"], totals["retrieved_tokens"]) == (100, 64)
    assert (totals["asked_tokens"], totals["hit_tokens"]) == (150, 100)
    assert totals["stored_bytes"] == status["host_pool"]["payload_bytes"] == 100 * 768
    assert status["attachments"][0]["model"] == name
    for text in cli("status", "--socket", daemon.socket).stdout, daemon.log():
        assert r'"evil\x1b[2J\nmodel"' in text


def test_bench_verifies_and_reports_every_row(device):
    result = cli("bench", "--device", device.kind, "--layers", 1, "--rounds", 1, "--json")
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["rows"]
    tests = ["store", "retrieve"] * 4 + ["lookup"] * 2
    assert [row["test"] for row in rows] == tests * 2 + ["retrieve"] * 2
    assert [row["tier"] for row in rows] == ["host"] * 10 + ["disk"] * 10 + ["host"] * 2
    assert all(("of_ceiling" in row) == bool(shutil.which("fio")) for row in rows[10:18])
    assert {row["bytes"] for row in rows[:8]} == {4 * 2000 * 4096, 4 * 1792 * 4096}


def test_bench_fails_when_a_store_is_dropped(start_daemon):
    result = cli(
        "bench", "--socket", start_daemon(size="8MiB").socket, "--layers", 1, "--device", "cpu"
    )
    assert result.returncode == 1
    assert "larger --host-size" in result.stderr
