"""The fixtures that every suite has. Nothing here uses the kvdepot package."""

import contextlib
import itertools
import tempfile
from pathlib import Path

import pytest

from harness.daemon import Daemon
from harness.disk import CannotMountError, Disk, FileSystem


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_daemon(stack):
    return lambda *arguments, **options: stack.enter_context(Daemon(*arguments, **options)).start()


@pytest.fixture
def scratch(stack):
    """Not under /tmp, which may be in memory and so take any alignment."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kvdepot-", dir="/var/tmp")))


@pytest.fixture
def mount(stack, scratch):
    def mount(*arguments):
        try:
            return stack.enter_context(FileSystem(scratch, *arguments))
        except CannotMountError as error:
            pytest.skip(str(error))

    return mount


@pytest.fixture
def new_disk(scratch):
    numbers = itertools.count()
    return lambda size="64MiB", on=None: Disk(
        (on.path if on else scratch) / f"disk{next(numbers)}", size
    )


@pytest.fixture
def disk(new_disk):
    return new_disk()
