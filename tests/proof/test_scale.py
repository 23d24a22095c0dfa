"""Long queues and many shares on 16 GPUs, and what happens past the limits."""

import subprocess
import time
from collections import Counter

import pytest
from effort import LONG, lasting_litter, needs_root, sized
from rig import ALICE, BOB, GIB, until

pytestmark = pytest.mark.machine("four", "gpus 16")

MAX_WAITERS, MAX_LEASES_PER_GPU = 20_000, 256
PATIENCE_S = 900


class Stopwatch:
    """Prints figures, which no test asserts."""

    def __init__(self):
        self.since_s = time.monotonic()

    def lap(self, what):
        print(f"\n  {what}: {time.monotonic() - self.since_s:.3f} s", end="")
        self.since_s = time.monotonic()


def gather(machine, manner, count, *request, users=(None,)):
    """Makes `count` requests through the library, up to 500 to a process."""
    crowds = []
    for first in range(0, count, 500):
        arguments = ["proof_crowd", manner, min(500, count - first), *request]
        crowd = machine.spawn(
            *arguments, stdin=subprocess.PIPE, user=users[len(crowds) % len(users)]
        )
        until(lambda crowd=crowd: crowd.stdout or not crowd.running, "the requests", PATIENCE_S)
        assert crowd.stdout == "asked\n", crowd
        crowds.append(crowd)
    return crowds


def dismiss(crowds):
    for crowd in crowds:
        crowd.popen.stdin.close()
    assert [crowd.wait(PATIENCE_S) for crowd in crowds] == [0] * len(crowds), crowds


def block(machine):
    blocker = machine.job("--gpus=16")
    blocker.wait_started()
    return blocker


def assert_idle(machine):
    assert machine.run("run", "--gpus=16", "--wait=10", "true", timeout_s=60).returncode == 0
    assert lasting_litter(machine) == []


@needs_root
def test_a_long_queue_is_served_and_a_newcomer_need_not_wait_for_it(machine):
    count, blocker, watch = sized(2000, 10_000), block(machine), Stopwatch()
    crowds = gather(machine, "pass", count, users=[ALICE, BOB])
    watch.lap(f"{count} waiters queued through the library")
    assert len(machine.status()["queue"]) == count
    watch.lap("status")
    newcomer = machine.job()
    newcomer.wait_queued()
    newcomer.open_gate()
    watch = Stopwatch()
    blocker.finish()
    dismiss(crowds)
    watch.lap("all served")
    names = [start["name"] for start in machine.starts()]
    assert names.count("crowd") == count and names.index(newcomer.name) < count / 2
    assert newcomer.wait() == 0
    assert_idle(machine)


def test_a_long_queue_of_commands_is_served(machine):
    count, blocker, watch = sized(300, 10_000), block(machine), Stopwatch()
    script = (
        f"for i in $(seq {count}); do gpulease run simjob & [ $((i % 20)) = 0 ] && read _; done"
    )
    shell = machine.spawn("sh", "-c", script + "; wait", stdin=subprocess.PIPE, bufsize=0)
    for asked in range(20, count + 1, 20):
        until(lambda n=asked: shell.stderr.count("waiting as") >= n, "the requests", 60)
        shell.popen.stdin.write(b"\n")
    watch.lap(f"{count} commands queued")
    blocker.finish()
    assert shell.wait(PATIENCE_S) == 0
    watch.lap("all served")
    assert len(machine.starts()) == 1 + count
    assert_idle(machine)


def test_waiters_that_all_differ_are_served(machine):
    count, blocker, watch = sized(1500, 10_000), block(machine), Stopwatch()
    crowds = gather(machine, "rank", count)
    watch.lap(f"{count} waiters queued, each with its own priority")
    blocker.finish()
    dismiss(crowds)
    watch.lap("all served")
    assert len(machine.starts()) == 1 + count
    assert_idle(machine)


def test_a_long_queue_that_is_killed_is_swept(machine):
    count, blocker = sized(1000, 10_000), block(machine)
    for crowd in gather(machine, "pass", count):
        crowd.popen.kill()
        crowd.wait()
    watch = Stopwatch()
    blocker.finish()
    assert_idle(machine)
    watch.lap(f"{count} dead waiters swept")


def test_dead_waiters_whose_tickets_are_lost_are_swept(machine):
    blocker = block(machine)
    (crowd,) = gather(machine, "pass", 20)
    crowd.popen.kill()
    crowd.wait()
    (board,) = machine.state_dir.glob("v*/board")
    board.unlink()
    blocker.finish()
    assert_idle(machine)


def test_many_shares_fit_and_no_more_is_promised_than_there_is(machine):
    (count, each_gib), watch = sized((248, 4), (1000, 1)), Stopwatch()
    crowds = gather(machine, "stay", count, f"--vram={each_gib}G")
    watch.lap(f"{count} shares taken")
    status = machine.status()
    watch.lap("status")
    loads = Counter(uuid for lease in status["leases"] for uuid in lease["gpus"])
    assert sorted(loads.values()) == [count // 16] * 8 + [count // 16 + 1] * 8
    assert sum(gpu["promised_bytes"] for gpu in status["gpus"]) == count * each_gib * GIB
    assert machine.run("run", "--vram=10G", "--wait=0", "true").returncode == 0
    watch.lap("one more, through the command")
    assert machine.run("run", "--vram=20G", "--wait=0", "true").returncode == 75
    dismiss(crowds)
    assert_idle(machine)


def test_shares_past_the_limit_of_a_gpu_wait(machine):
    (crowd,) = gather(machine, "stay", MAX_LEASES_PER_GPU, "--share", "--on=0")
    assert len(machine.status()["leases"]) == MAX_LEASES_PER_GPU
    extra = machine.job("--share", "--on=0")
    assert extra.wait_queued()["reason"]
    crowd.popen.stdin.write(b"1")
    crowd.popen.stdin.flush()
    assert extra.wait_started() == [0]


@pytest.mark.skipif(not LONG, reason="takes 160,000 descriptors")
def test_a_waiter_past_the_limit_is_refused(machine):
    block(machine)
    crowds = gather(machine, "pass", MAX_WAITERS)
    watch = Stopwatch()
    refused = machine.run("run", "true")
    watch.lap(f"refused behind {MAX_WAITERS} waiters")
    assert refused.returncode == 125 and f"limit of {MAX_WAITERS} waiters" in refused.stderr
    assert len(machine.status()["queue"]) == MAX_WAITERS
    # The places of the dead are free again, wherever in the queue they are.
    crowds[-1].popen.kill()
    crowds[-1].wait()
    assert machine.job().wait_queued()
