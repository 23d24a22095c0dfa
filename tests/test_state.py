"""The state folder, shared by several users, and accidents to it."""

import fcntl
import os
import shutil
import signal
import struct

import pytest
from rig import ALICE, BOB, Machine, until
from rig.python import Script

pytestmark = pytest.mark.machine("one")


def live_folder(machine):
    (folder,) = machine.state_dir.glob("v1-*")
    return folder


def test_a_second_user_works_after_one_with_umask_077(machine):
    first = machine.job(user=ALICE, umask=0o077)
    first.wait_started()
    second, third = machine.job(user=ALICE, umask=0o077), machine.job(user=BOB, umask=0o077)
    assert second.wait_queued() and third.wait_queued()
    first.kill()
    assert third.wait_started() == [0]
    third.finish()
    assert second.wait_started() == [0]


def test_an_unwritable_folder_is_named(machine):
    machine.state_dir.mkdir(mode=0o755)
    result = machine.run("run", "true", user=ALICE)
    assert result.returncode == 125
    assert f"{machine.state_dir}: Permission denied" in result.stderr


def test_a_relative_folder_is_refused(machine):
    assert "not an absolute path" in machine.run("run", "true", env={"GPULEASE_DIR": "x"}).stderr


def test_a_full_disk_is_named_and_disturbs_no_job(machine):
    script = """mkdir $GPULEASE_DIR; mount -t tmpfs -o size=256k none $GPULEASE_DIR
        gpulease run --share sh -c 'cat /dev/zero >$GPULEASE_DIR/fill
                                    env -u GPULEASE_ID gpulease run --share true; echo $?'
        echo $?; rm $GPULEASE_DIR/fill; gpulease run --wait 0 true; echo $?"""
    result = machine.execute("unshare", "--map-root-user", "--mount", "sh", "-c", script)
    assert result.stdout.split() == ["125", "0", "0"]
    assert f"{machine.state_dir}: No space left on device" in result.stderr


def test_deleting_the_folder_loses_no_lease_and_no_waiter(machine):
    holder = machine.job(job_options=["--no-context"])
    holder.wait_started()
    waiters = [machine.job() for _ in range(3)]
    assert all(waiter.wait_queued() for waiter in waiters)
    shutil.rmtree(machine.state_dir, ignore_errors=True)
    assert machine.run("run", "--wait", 0, "true").returncode == 75
    assert holder.lease() and all(waiter.wait_queued() for waiter in waiters)
    for job in (holder, *waiters):
        job.open_gate()
    assert [waiter.wait() for waiter in waiters] == [0, 0, 0]


def test_a_program_with_no_keeper_puts_its_record_back(machine):
    script = Script(machine, "import gpulease; lease = gpulease.acquire(); pause('held')")
    script.wait_for("held")
    (before,) = machine.status()["leases"]
    shutil.rmtree(machine.state_dir, ignore_errors=True)
    (after,) = until(lambda: machine.status()["leases"])
    assert after["id"] == before["id"]
    script.finish()
    assert machine.run("run", "--wait", 0, "true").returncode == 0


@pytest.mark.parametrize("damage", [b"", b"\xff" * 4096, None])
def test_a_damaged_record_frees_nothing_and_is_repaired(machine, damage):
    holder = machine.job(job_options=["--no-context"])
    record = live_folder_of(holder) / "held" / holder.lease()["id"]
    record.unlink() if damage is None else record.write_bytes(damage)
    assert machine.run("run", "--wait", 0, "true").returncode == 75
    assert holder.lease()["id"] == record.name
    assert holder.finish() == 0 and machine.run("run", "--wait", 0, "true").returncode == 0


def live_folder_of(job):
    job.wait_started()
    return live_folder(job.machine)


@pytest.mark.parametrize("damage", [b"", b"\xff" * 9999])
def test_a_damaged_board_loses_no_waiter(machine, damage):
    holder = machine.job()
    board = live_folder_of(holder) / "board"
    waiter = machine.job()
    waiter.wait_queued()
    board.write_bytes(damage)
    holder.finish()
    assert waiter.wait_started() == [0]


def test_a_frozen_holder_of_the_lock_blocks_nobody(machine):
    machine.run("run", "true")
    with (live_folder(machine) / "board").open() as board:
        fcntl.flock(board, fcntl.LOCK_EX)
        jobs = [machine.start("run", "simjob", "--seconds", 0.01) for _ in range(8)]
        assert [job.wait() for job in jobs] == [0] * 8


def test_a_newer_format_at_work_is_refused(machine):
    machine.run("run", "true")
    folder = os.open(machine.state_dir, os.O_RDONLY)
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 2, 1, 0))
    assert "a newer gpulease (format 2)" in machine.run("run", "true").stderr
    os.close(folder)
    assert machine.run("run", "true").returncode == 0


def test_what_killed_jobs_and_waiters_leave_is_swept(machine):
    jobs = [machine.job() for _ in range(4)]
    until(lambda: len(machine.status()["queue"]) == 3)
    for job in sorted(jobs, key=lambda job: job.started):
        job.signal_group(9)
    assert machine.run("run", "true").returncode == 0
    left = [path.name for path in live_folder(machine).rglob("*")]
    assert sorted(name for name in left if not name.startswith("reading")) == ["board", "held"]


def test_a_label_stays_text(machine):
    machine.start("run", "--label", os.fsdecode(b"a\x1b[31m\n\xff=cmd()"), "sleep", 100)
    (lease,) = until(lambda: machine.status()["leases"])
    assert lease["label"] == r"a\x1b[31m\x0a\xff=cmd()"


def elsewhere(machine):
    """Another state folder, whose parent differs too."""
    return {"GPULEASE_DIR": machine.work_dir / "state"}


@pytest.mark.parametrize("second", [[], ["--vram", "1G"]])
@pytest.mark.parametrize("first", [[], ["--vram", "1G"]])
def test_two_state_folders_take_turns_on_a_gpu(machine, first, second):
    holder = machine.job(*first, job_options=["--no-context"], user=ALICE)
    holder.wait_started()
    waiter = machine.job(*second, env=elsewhere(machine), user=BOB)
    until(lambda: "GPU 0 held by a lease in another state folder" in waiter.stderr)
    assert "another state folder" in machine.status(env=elsewhere(machine))["gpus"][0]["detail"]
    holder.finish()
    assert waiter.wait_started() == [0]


@pytest.mark.machine("four")
def test_many_state_folders_never_double_book(machine):
    folders = [{"GPULEASE_DIR": machine.work_dir / f"state{i}"} for i in range(12)]
    command = ["run", "simjob", "--no-context", "--seconds", 0.1]
    jobs = [machine.start(*command, env=env) for env in folders]
    assert [job.wait() for job in jobs] == [0] * 12


def test_a_job_without_its_keeper_is_seen_from_another_state_folder(machine):
    holder = machine.job(job_options=["--no-context"])
    holder.wait_started()
    for pid in {holder.pid, *holder.descendants()} - {holder.job_pid}:
        os.kill(pid, signal.SIGKILL)
    holder.wait()
    assert machine.run("run", "--wait", 0, "true", env=elsewhere(machine)).returncode == 75


def test_a_job_with_a_state_folder_of_its_own_does_not_wait_for_itself(machine):
    inner = ["env", f"GPULEASE_DIR={machine.work_dir}/state", "gpulease", "run", "--wait", 0]
    assert machine.run("run", *inner, "true").returncode == 0


def test_stand_in_machines_do_not_block_each_other(machine, build):
    machine.job().wait_started()
    with Machine(build) as other:
        other.load("one")
        assert other.uuids == machine.uuids
        assert other.run("run", "--wait", 0, "true").returncode == 0
