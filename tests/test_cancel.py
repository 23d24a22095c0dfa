"""gpulease cancel."""

import ctypes
import os
import signal

import pytest
from rig import ALICE, BOB, until
from rig.detached import ids, keeper_of, states, submit

pytestmark = pytest.mark.machine("one")

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 17, 0x4206, 0x40


def running_job(machine, *request, **options):
    job = machine.job(*request, **options)
    job.wait_started()
    return job, job.lease()["id"]


def library_holder(machine, *prefix, **options):
    holder = machine.spawn(*prefix, "cancellable", **options)
    return holder, until(lambda: holder.stdout.strip())


def test_a_job_ends_and_the_next_one_starts(machine):
    job, lease = running_job(machine)
    waiter = machine.job()
    waiter.wait_queued()
    assert machine.run("cancel", lease.upper()).returncode == 0
    assert lease not in ids(machine, "leases")
    assert job.wait() == -signal.SIGTERM and "was cancelled" in job.stderr
    assert waiter.wait_started() == [0]


def test_a_waiter_leaves_and_the_holder_stays(machine):
    job, _ = running_job(machine)
    waiter = machine.job()
    assert machine.run("cancel", waiter.wait_queued()["id"]).returncode == 0
    assert waiter.wait() == 125 and "was cancelled" in waiter.stderr
    assert job.finish() == 0 and not waiter.started


def test_a_stopped_waiter_is_out_at_once_and_ends_when_continued(machine):
    running_job(machine)
    waiter = machine.job()
    place = waiter.wait_queued()["id"]
    waiter.signal_group(signal.SIGSTOP)
    result = machine.run("cancel", place)
    assert result.returncode == 0 and "is stopped" in result.stderr
    assert ids(machine, "queue") == []
    waiter.signal_group(signal.SIGCONT)
    assert waiter.wait() == 125


def test_a_stopped_job_ends(machine):
    job, lease = running_job(machine)
    job.signal_group(signal.SIGSTOP)
    assert machine.run("cancel", lease).returncode == 0
    assert ids(machine, "leases") == []


def test_a_library_waiter_gets_an_error_and_a_library_holder_a_signal(machine):
    holder, lease = library_holder(machine)
    waiter = machine.spawn("cancellable")
    assert machine.run("cancel", *until(lambda: ids(machine, "queue"))).returncode == 0
    assert waiter.wait() == 3 and "was cancelled" in waiter.stdout
    assert machine.run("cancel", lease).returncode == 0
    assert holder.wait() == -signal.SIGTERM


def test_a_job_whose_keeper_was_killed_ends(machine):
    _, lease = running_job(machine)
    os.kill(keeper_of(machine, lease), signal.SIGKILL)
    assert machine.run("cancel", lease).returncode == 0
    assert ids(machine, "leases") == []


def test_a_job_gets_sigterm_once(machine):
    script = "trap 'echo term; n=1' TERM; echo up; until [ $n ]; do :; done; sleep 0.3"
    job = machine.start("run", "sh", "-c", script)
    until(lambda: job.stdout)
    assert machine.run("cancel", *ids(machine, "leases")).returncode == 0
    assert job.stdout == "up\nterm\n"


def test_it_needs_no_driver(machine):
    job, lease = running_job(machine)
    machine.set("fault nvml hang")
    assert machine.run("cancel", lease).returncode == 0
    assert job.wait() == -signal.SIGTERM


@pytest.mark.machine("four")
def test_bad_ids_and_other_users_ids_are_named_and_the_rest_cancelled(machine):
    mine, my_lease = running_job(machine, user=ALICE)
    theirs, their_lease = running_job(machine, user=BOB)
    result = machine.run("cancel", "17u", "00000001", their_lease, my_lease, user=ALICE)
    assert result.returncode == 125
    not_id, unknown, foreign = result.stderr.splitlines()
    assert "'17u' is not an id" in not_id and "00000001 is not waiting or running" in unknown
    assert f"{their_lease} belongs to {BOB}" in foreign
    assert mine.wait() == -signal.SIGTERM and theirs.finish() == 0
    assert "needs ids" in machine.run("cancel").stderr


@pytest.mark.machine("four")
def test_root_cancels_anyones(machine):
    holder, lease = library_holder(machine, user=ALICE)
    job = submit(machine, "sleep", "600", user=BOB)
    assert machine.run("cancel", lease, job).returncode == 0
    assert holder.wait() == -signal.SIGTERM
    assert machine.run("wait", job, user=BOB).returncode == 128 + signal.SIGTERM
    assert states(machine, user=BOB) == {job: "cancelled"}


def test_mine_takes_everything_of_one_user_and_starts_none_of_it(machine):
    running_job(machine, user=ALICE)
    jobs = [submit(machine, "touch", "ran", user=ALICE) for _ in range(20)]
    jobs.append(submit(machine, "--after", jobs[0], "touch", "ran", user=ALICE))
    other = machine.job(user=BOB)
    other.wait_queued()
    assert machine.run("cancel", "--mine", user=ALICE).returncode == 0
    assert states(machine, user=ALICE) == dict.fromkeys(jobs, "cancelled")
    assert other.finish() == 0 and not (machine.work_dir / "ran").exists()


def test_only_the_owners_processes_that_hold_the_lock_are_signalled(machine):
    """The record's PID is not the lock's holder, and a bystander has the file open."""
    holder, lease = library_holder(machine, user=ALICE)
    record = next(machine.state_dir.glob(f"v*/held/{lease}"))
    holder.signal(signal.SIGKILL)
    holder.wait()
    with record.open() as file:
        bystander = machine.spawn("sleep", "600", stdin=file, user=ALICE)
    forger = machine.spawn("flock", "-F", record, "sh", "-c", "echo; exec sleep 600", user=ALICE)
    until(lambda: forger.stdout)
    assert machine.run("cancel", lease).returncode == 0
    assert forger.wait() == -signal.SIGTERM and bystander.running


@pytest.mark.machine("four")
def test_sigkill_follows_and_a_process_that_survives_it_is_named(machine):
    """A tracer that keeps a killed process from exiting stands for the driver."""
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    deaf = ["sh", "-c", "trap '' TERM; exec \"$@\"", "sh"]
    stuck, stuck_lease = running_job(machine, "--on", "0")
    holder, held = library_holder(machine, *deaf)
    detached = submit(machine, *deaf, "sh", "-c", "echo deaf; exec sleep 600")
    until(lambda: machine.run("logs", detached).stdout, "it to ignore SIGTERM")
    assert ptrace(PTRACE_SEIZE, stuck.job_pid, 0, PTRACE_O_TRACEEXIT) == 0
    try:
        result = machine.run("cancel", stuck_lease, held, detached, timeout_s=40)
        assert result.returncode == 125
        (message,) = result.stderr.splitlines()
        assert f"{stuck_lease} is cancelled, but pid {stuck.job_pid} survives SIGKILL" in message
        assert holder.wait() == -signal.SIGKILL
        assert machine.run("wait", detached).returncode == 128 + signal.SIGKILL
        assert machine.run("run", "--on", "0", "--wait", "0", "true").returncode == 75
        assert machine.run("run", "-n", "3", "true").returncode == 0
    finally:
        os.kill(stuck.job_pid, signal.SIGKILL)
        until(lambda: ptrace(PTRACE_DETACH, stuck.job_pid, 0, 0) == 0)
    assert machine.run("run", "--on", "0", "true").returncode == 0
