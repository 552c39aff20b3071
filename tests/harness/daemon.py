"""A real kvdepotd, watched from outside. Nothing here uses the kvdepot package."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness.process import Stoppable

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("KVDEPOT_BIN", ROOT / "build/release/bin"))
SIMULATED_DRIVER = BIN.parent / "lib/libkvdepot_sim_cuda.so"


def wait_until(condition, timeout=20):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)
    return value


def cli(*arguments, **options):
    return subprocess.run(
        [BIN / "kvdepot", *map(str, arguments)], capture_output=True, text=True, **options
    )


class Daemon(Stoppable):
    def __init__(self, *arguments, size="64MiB", env=None, faulty=False):
        # Not under pytest's folder, whose name is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="kvdepot-", dir="/tmp"))
        self.socket = str(self.folder / "sock")
        program = BIN / ("kvdepotd_faulty" if faulty else "kvdepotd")
        self.command = [program, "--socket", self.socket, "--host-size", str(size)]
        self.command += arguments
        self.env = env or {}
        self.process = None

    def spawn(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=os.environ | self.env)

    def start(self):
        self.spawn()
        wait_until(lambda: self.serving() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log()

    def restart(self, *workers):
        """Stops it if it runs, and starts it. Returns once `workers` can use it again."""
        if self.process.returncode is None:
            self.stop()
        self.start()
        wait_until(lambda: self.attached(workers))

    def attached(self, workers):
        return all(worker.is_served_by(self) for worker in workers)

    def serving(self):
        return cli("status", "--socket", self.socket).returncode == 0

    def status(self):
        return json.loads(cli("status", "--socket", self.socket, "--json", check=True).stdout)

    def log(self):
        return (self.folder / "log").read_text()

    def wait_until_grown(self):
        def grown():
            pool = self.status()["host_pool"]
            return pool["faulted_bytes"] == pool["size_bytes"]

        wait_until(grown, timeout=300)

    def wait_until_idle(self):
        """Until nothing is pinned, leased or in flight."""

        def idle():
            status = self.status()
            transfers = sum(worker["transfers"] for worker in status["attachments"])
            return status["pinned_chunks"] == status["leases"] == transfers == 0

        wait_until(idle)

    def holdings(self):
        """The descriptors, and the mappings of workers' memory, that the process has."""
        proc = Path(f"/proc/{self.process.pid}")
        maps = (proc / "maps").read_text()
        counter_pages = maps.count("/memfd:kvdepot-counters")
        return {
            "descriptors": len(os.listdir(proc / "fd")),
            "mappings": maps.count("/memfd:") - counter_pages,
            "counter_pages": counter_pages,
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Stops it, and fails unless it stops cleanly or the test has seen to its end."""
        try:
            if self.process and self.process.returncode is None:
                self.thaw()
                self.stop()
        finally:
            if self.process:
                self.kill()
            shutil.rmtree(self.folder)
