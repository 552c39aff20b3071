"""Nothing outlives its owner, but what it has committed."""

import os
import subprocess
import sys

import pytest

import kvdepot
from harness.daemon import wait_until
from harness.worker import prompt, start_victim

STATES = ["idle", "mid_store", "before_commit", "mid_retrieve", "mid_attach", "copying"]


@pytest.mark.parametrize("child", [[], ["fork"]], ids=["alone", "with_forked_child"])
@pytest.mark.parametrize("state", STATES)
def test_killed_worker_leaves_only_its_committed_chunks(daemon, device, new_worker, state, child):
    survivor = new_worker(daemon, device)
    assert survivor.retrieve(prompt(1, 100)) == 0
    baseline = daemon.holdings()

    with start_victim(daemon, device.kind, state, *child) as victim:
        assert survivor.client.status()["leases"] == 1
        victim.kill()

        def back_to_baseline():
            status = survivor.client.status()
            return (
                all(count <= baseline[name] for name, count in daemon.holdings().items())
                and len(status["attachments"]) == 1
                and status["pinned_chunks"] == status["leases"] == 0
            )

        wait_until(back_to_baseline)

    assert survivor.client.status()["host_pool"]["payload_bytes"] == 100 * survivor.kv.token_bytes
    assert survivor.retrieve(prompt(1, 100)) == 100
    assert survivor.cache.lookup(prompt(2, 100)) == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_is_told_why_and_leaves_its_parent_alone(daemon, new_worker):
    worker = new_worker(daemon)
    tokens = prompt(1, 100)
    worker.store(tokens)
    retrieve, slots = worker.start_retrieve(tokens, released=0)
    lease = worker.cache.lease(tokens)

    if (child := os.fork()) == 0:
        try:
            for call in lambda: worker.cache.lookup(tokens), lambda: kvdepot.connect(daemon.socket):
                with pytest.raises(kvdepot.Error, match="forked"):
                    call()
            del retrieve, lease
            worker.cache = worker.client = None
            os._exit(0)
        finally:
            os._exit(1)

    assert os.waitpid(child, 0)[1] == 0
    retrieve.release(3)
    assert worker.check_retrieve(retrieve, tokens, slots) == 100
    assert daemon.status()["leases"] == 1


def test_child_that_is_forked_after_its_parent_has_closed_can_connect(daemon):
    program = f"""
import os, kvdepot
with kvdepot.connect("{daemon.socket}") as client:
    client.status()
if os.fork() == 0:
    print(kvdepot.connect("{daemon.socket}").status()["pid"], flush=True)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == daemon.process.pid
