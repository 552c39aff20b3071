"""`./dev test vllm` runs these, each file in the environment that it needs."""

import contextlib
import tempfile

import pytest

from harness.daemon import Daemon
from harness.disk import Disk


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_daemon(stack):
    return lambda *arguments, **options: stack.enter_context(Daemon(*arguments, **options)).start()


@pytest.fixture
def disk(stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kvdepot-", dir="/var/tmp"))
    return Disk(f"{folder}/disk", "1GiB")
