"""Order, turns, keeping and nesting, with real processes. tests/unit has the rules in detail."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from rig import ALICE, BOB, until

ROOT = Path(__file__).resolve().parents[1]


def running(machine, count, *request, **options):
    jobs = [machine.job(*request, **options) for _ in range(count)]
    return [job for job in jobs if job.wait_started()]


def queued(machine, *request, **options):
    job = machine.job(*request, **options)
    job.wait_queued()
    return job


def crowd(machine, count, *request, **options):
    """Queues many jobs that never end."""
    before = len(machine.status()["queue"])
    script = f'for i in $(seq {count}); do gpulease run -q "$@" sleep 1000 & done'
    machine.spawn("sh", "-c", script, "sh", *request, **options)
    until(lambda: len(machine.status()["queue"]) == before + count, timeout_s=180)


def order_of_starts(machine, holder, jobs):
    for job in (*jobs, holder):
        job.open_gate()
    assert all(job.wait() == 0 for job in jobs)
    names = [job.name for job in jobs]
    return [names.index(start["name"]) for start in machine.starts() if start["name"] in names]


@pytest.mark.machine("one")
def test_waiters_start_in_order_of_arrival(machine):
    (holder,) = running(machine, 1)
    requests = [[], ["--on", 0], ["--vram", "70G"], [], ["--vram", "70G"], []]
    jobs = [queued(machine, *request) for request in requests]
    assert order_of_starts(machine, holder, jobs) == [0, 1, 2, 3, 4, 5]


@pytest.mark.machine("one")
def test_priority_orders_only_ones_own(machine):
    (holder,) = running(machine, 1, user=ALICE)
    jobs = [queued(machine, "--priority", number, user=ALICE) for number in (0, 9)]
    jobs.append(queued(machine, "--priority", -9, user=BOB))
    assert order_of_starts(machine, holder, jobs) == [2, 1, 0]


@pytest.mark.machine("one")
def test_users_take_turns(machine):
    (holder,) = running(machine, 1, user=ALICE)
    jobs = [queued(machine, user=user) for user in (ALICE, ALICE, BOB, BOB)]
    assert order_of_starts(machine, holder, jobs) == [2, 0, 3, 1]


def test_one_users_thousand_jobs_do_not_bury_anothers_one(machine):
    holders = running(machine, 4, user=ALICE)
    crowd(machine, 1000, user=ALICE)
    job = queued(machine, user=BOB)
    holders[2].finish()
    assert job.wait_started() == holders[2].wait_started()


def test_a_request_passes_waiters_who_cannot_use_its_gpu(machine):
    running(machine, 1, "--on", 0)
    crowd(machine, 100, "--on", 0)
    assert machine.run("run", "--wait", 0, "true").returncode == 0


def test_a_large_request_keeps_gpus_from_a_stream_of_small_ones(machine):
    holders = running(machine, 4)
    large, small = queued(machine, "-n", 4), queued(machine)
    holders.pop().finish()
    assert "kept for an earlier request" in small.wait_queued()["reason"]
    for holder in holders:
        holder.finish()
    assert large.wait_started() == [0, 1, 2, 3] and not small.started


@pytest.mark.machine("one")
def test_a_whole_request_closes_its_gpu_to_new_shares(machine):
    (share,) = running(machine, 1, "--share")
    whole, later = queued(machine), queued(machine, "--share")
    assert order_of_starts(machine, share, [whole, later]) == [0, 1]


def test_a_request_that_a_lasting_lease_blocks_lets_others_pass(machine):
    machine.configure("keep = 200ms")
    (server,) = running(machine, 1)
    large = queued(machine, "-n", 4)
    others = running(machine, 3)
    assert large.wait_queued()["reason"].startswith("lets others pass")
    for job in (server, *others):
        job.finish()
    assert large.wait_started() == [0, 1, 2, 3]


def test_nothing_is_kept_while_outside_use_stands_in_the_way(machine):
    machine.outsider(0)
    queued(machine, "-n", 4)
    assert machine.run("run", "--wait", 0, "-n", 3, "true").returncode == 0


def test_a_range_takes_what_is_free(machine):
    running(machine, 1, "--on", 1)
    assert machine.job("-n", "2-8").wait_started() == [0, 2, 3]


def test_many_stopped_waiters_are_passed(machine):
    (holder,) = running(machine, 1, "-n", 4)
    script = "for i in $(seq 30); do gpulease run -q true & done; wait"
    stopped = machine.spawn("sh", "-c", script)
    until(lambda: len(machine.status()["queue"]) == 30)
    last = queued(machine)
    stopped.signal_group(signal.SIGSTOP)
    holder.finish()
    assert len(last.wait_started()) == 1


def test_a_waiter_who_sees_a_gpu_as_busy_does_not_keep_it_from_others(machine):
    # From another PID namespace, the desktop's memory has no visible owner.
    machine.load("one", "gpu 0 process graphics 900 900")
    queued(
        machine,
        prefix=["unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc"],
    )
    assert machine.job().wait_started() == [0]


def inside(job):
    """The environment of a process within the job's lease."""
    return {"GPULEASE_ID": job.lease()["id"]}


def test_a_nested_request_queues_for_its_parents_gpus_only(machine):
    (parent,) = running(
        machine, 1, "--on", "1,2", "-n", 2, job_options=["--no-context", "--outsider"]
    )
    first, second = running(machine, 2, env=inside(parent))
    third = queued(machine, env=inside(parent))
    assert sorted(first.wait_started() + second.wait_started()) == [1, 2]
    second.finish()
    assert third.wait_started() == second.wait_started()


@pytest.mark.parametrize(
    ("outer", "inner", "message"),
    [
        (["-n", 2], ["-n", 3], "the enclosing lease"),
        (["--vram", "8G"], ["--vram", "9G"], "the enclosing lease can promise at most 8 GiB"),
    ],
)
def test_a_nested_request_that_is_larger_is_refused(machine, outer, inner, message):
    result = machine.run("run", *outer, "gpulease", "run", *inner, "true")
    assert result.returncode == 125 and message in result.stderr


@pytest.mark.machine("one")
def test_a_nested_request_passes_the_machines_queue(machine):
    (parent,) = running(machine, 1, job_options=["--outsider"])
    queued(machine)
    assert machine.run("run", "--wait", 0, "true", env=inside(parent)).returncode == 0


@pytest.mark.machine("one")
def test_a_nested_lease_that_outlives_its_parent_keeps_the_gpu(machine):
    (parent,) = running(machine, 1, job_options=["--outsider"])
    running(machine, 1, "--in", parent.lease()["id"], job_options=["--no-context"])
    parent.finish()
    assert machine.run("run", "--wait", 0, "true").returncode == 75


def stop_a_crowd(machine, count, request, number, prefix=()):
    """Queues jobs from one script. Returns a way to stop them all, as Ctrl-Z or SIGSTOP would."""
    before = len(machine.status()["queue"])
    script = f"for i in $(seq {count}); do gpulease run -q {request} true & done; wait"
    shell = machine.spawn(*prefix, "sh", "-c", script)
    until(lambda: len(machine.status()["queue"]) == before + count, timeout_s=120)
    # The kernel ignores SIGTSTP in a group that has no terminal's shell above it.
    keepers = {pid for pid in shell.descendants() if name_of(pid).startswith("gpu-")}

    def stop():
        for pid in set(shell.descendants()) - (keepers if number == signal.SIGTSTP else set()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)

    return shell, stop


def name_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text()
    return ""


CONTAINER = ["unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc"]


@pytest.mark.machine("one")
@pytest.mark.parametrize(
    ("request_text", "number", "prefix", "ending"),
    [
        ("--vram ${i}G", signal.SIGTSTP, [], "finish"),
        ("--priority $i", signal.SIGSTOP, [], "kill"),
        ("", signal.SIGSTOP, [], "finish"),
        ("--priority $i", signal.SIGSTOP, CONTAINER, "finish"),
    ],
)
def test_stopped_waiters_are_passed_together(machine, request_text, number, prefix, ending):
    """At one a second, the wait for the start would time out."""
    (holder,) = running(machine, 1)
    shell, stop = stop_a_crowd(machine, 60, request_text, number, prefix)
    last = queued(machine)
    stop()
    getattr(holder, ending)()
    assert last.wait_started() == [0]
    last.finish()
    shell.signal_group(signal.SIGCONT)
    assert shell.wait() == 0 and machine.status()["queue"] == []


@pytest.mark.machine("one")
@pytest.mark.parametrize("index", [None, b"", os.urandom(4096)], ids=["kept", "empty", "damaged"])
def test_many_priorities_start_in_their_order(machine, index):
    (holder,) = running(machine, 1)
    priorities = [number * 7 % 20 for number in range(24)]
    jobs = [queued(machine, "--priority", priority) for priority in priorities]
    if index is not None:
        (file,) = machine.state_dir.glob("v*/index")
        file.write_bytes(index)
    expected = sorted(range(24), key=lambda at: -priorities[at])
    assert order_of_starts(machine, holder, jobs) == expected


@pytest.mark.machine("one")
@pytest.mark.parametrize(("unit", "large"), [("G", 50), ("%", 60)])
def test_a_small_share_is_found_behind_many_that_do_not_fit(machine, unit, large):
    machine.configure("keep = 0")
    running(machine, 1, "--vram", "40G")
    (holder,) = running(machine, 1, "--vram", "38G")
    for size in range(large + 20, large, -1):
        queued(machine, "--vram", f"{size}{unit}")
    first, second = (queued(machine, "--vram", f"{size}{unit}") for size in (30, 29))
    holder.finish()
    assert first.wait_started() == [0] and not second.started


def test_a_reservation_holds_among_many_priorities(machine):
    holders = running(machine, 4)
    large = queued(machine, "-n", 4)
    holders.pop().finish()
    until(lambda: "kept for it" in large.wait_queued()["reason"])
    later = [queued(machine, "-n", 4, "--priority", number) for number in range(1, 21)]
    for holder in holders:
        holder.finish()
    assert large.wait_started() == [0, 1, 2, 3] and not any(job.started for job in later)


POOL = """
import gpulease, multiprocessing, time

def work(_):
    gpulease.use()
    time.sleep(1000)

multiprocessing.get_context("fork").Pool(6).map(work, range(6), 1)
"""


def test_pool_workers_that_wait_for_their_siblings_say_so(machine):
    pool = machine.spawn(sys.executable, "-c", POOL, env={"PYTHONPATH": ROOT / "python"})
    until(lambda: pool.stderr.count("until they exit") == 2)
    assert pool.stderr.count("acquire()") == 2
    stranger = queued(machine)
    assert "sibling" not in until(lambda: stranger.stderr)
