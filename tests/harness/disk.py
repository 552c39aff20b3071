"""Disk tiers from outside: their files, the faults put under them, and real file systems."""

import contextlib
import fcntl
import os
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.daemon import wait_until

PAGE = 16 * 1024
DATA, INDEX = "kvdepot.data", "kvdepot.index"


@dataclass
class Put:
    """An entry of the index, as docs/disk-format.md describes it."""

    at: int
    tokens: int
    slices: list
    runs: list

    def offset(self, layer=0):
        """In the data file. One past the last layer is the table of checksums."""
        within = sum(self.slices[:layer])
        if layer == len(self.slices):
            within += -within % 4096
        for first, count in self.runs:
            if within < count * PAGE:
                return first * PAGE + within
            within -= count * PAGE
        raise ValueError(layer)


class Disk:
    def __init__(self, path, size="64MiB"):
        self.path, self.size = Path(path), size
        self.data, self.index = self.path / DATA, self.path / INDEX

    @property
    def arguments(self):
        return "--disk", str(self.path), "--disk-size", str(self.size)

    def contents(self):
        return {file.name: file.read_bytes() for file in self.path.iterdir()}

    def bytes_taken(self):
        return sum(max(s.st_size, s.st_blocks * 512) for s in map(os.stat, self.path.iterdir()))

    def puts(self):
        """The chunks that the index names, in the order of their entries."""
        log, at, puts = self.index.read_bytes(), 24, {}
        while at < len(log):
            kind, size = struct.unpack_from("<4sI", log, at + 8)
            body = log[at + 16 : at + 16 + size]
            if kind == b"kDEL":
                del puts[body]
            elif kind == b"kPUT":
                tokens, groups = struct.unpack_from("<II", body, 40)
                shape, runs = body[48 : 48 + 16 * groups], body[48 + 16 * groups :]
                slices = [s for _, n, s in struct.iter_unpack("<IIQ", shape) for _ in range(n)]
                puts[body[:16]] = Put(at, tokens, slices, list(struct.iter_unpack("<II", runs)))
            at += 16 + size
        return list(puts.values())

    def put_of(self, rows):
        """The chunk whose first token has the KV `rows[0]`, in a layout that has tokens first."""
        with open(self.data, "rb") as data:
            start = rows[0].tobytes()[:32]
            return next(p for p in self.puts() if os.pread(data.fileno(), 32, p.offset()) == start)

    def misbehave(self, *rules):
        """Sets the rules of kvdepotd_faulty: each is operation, file, effect and maybe a byte."""
        lines = [
            " ".join(map(str, [*rule[:3], *((rule[3], rule[3] + 1) if rule[3:] else (0, 1 << 60))]))
            for rule in rules
        ]
        self.path.with_suffix(".hits").unlink(missing_ok=True)
        self.path.with_suffix(".next").write_text("\n".join(lines))
        self.path.with_suffix(".next").rename(self.path.with_suffix(".rules"))

    def wait_for_fault(self):
        wait_until(self.path.with_suffix(".hits").exists)


def flip_bit(path, offset):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 16]), offset)
        os.fsync(file.fileno())


class CannotMountError(Exception):
    pass


class FileSystem:
    """A file system of its own, in a mount namespace that ends when this does. Needs root."""

    def __init__(self, folder, kind, mebibytes=32):
        point, image = folder / f"{kind}-mount", folder / f"{kind}.img"
        point.mkdir()
        mount = f'mount -t {kind} -o size={mebibytes}m none "$1"'
        if kind == "ext4":
            mount = f'mkfs.ext4 -q -m 0 -b 4096 "$2" {mebibytes}m >&2 && mount -o loop "$2" "$1"'
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", f"{mount} && echo && read _", "sh", point, image],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if not self.holder.stdout.readline():
            self.__exit__()
            raise CannotMountError(f"cannot mount {kind} here")
        self.path = Path(f"/proc/{self.holder.pid}/root{point}")
        assert self.path.stat().st_dev != folder.stat().st_dev

    def _ioctl(self, request, argument=0):
        fd = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(fd, request, struct.pack("I", argument))
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def frozen(self):
        """Every write to it hangs meanwhile."""
        self._ioctl(0xC0045877)  # FIFREEZE
        try:
            yield
        finally:
            self._ioctl(0xC0045878)  # FITHAW

    def break_down(self):
        """Every read and write fails from here on."""
        self._ioctl(0x8004587D, 2)  # EXT4_IOC_SHUTDOWN

    def fill(self):
        """Takes all the room that is left, and returns the file that has it."""
        with open(self.path / "filler", "wb", buffering=0) as filler:
            for size in 1 << 20, 4096:
                with contextlib.suppress(OSError):
                    while True:
                        filler.write(bytes(size))
                        os.fsync(filler.fileno())
        return self.path / "filler"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.holder.communicate()
