"""Work that has been accepted waits out trouble that passes, and says why."""

import os
import subprocess
import sys

import pytest
from rig import ALICE, until
from rig.detached import await_state, states, submit

FAULTS = [("fault nvml 999", "fault nvml none"), ("gpu 3 lost 999", "gpu 3 lost no")]
UNTIL_GO = "touch ready; until [ -e go ]; do sleep 0.01; done"


@pytest.fixture(params=FAULTS, ids=["driver", "lost GPU"])
def fault(request, machine):
    """Lets the work go on once the fault has begun, and ends the fault when `said` names it."""

    def play(said):
        until((machine.work_dir / "ready").exists)
        machine.set(request.param[0])
        machine.forget_readings()
        (machine.work_dir / "go").touch()
        until(lambda: "nvidia-smi" in said())
        machine.set(request.param[1])

    return play


def log(machine, job, **options):
    return machine.run("logs", job, **options).stdout


@pytest.mark.parametrize("manner", [[], ["--late"]])
def test_a_job_that_becomes_ready_waits(machine, fault, manner):
    first = submit(machine, "sh", "-c", UNTIL_GO)
    second = submit(machine, "--after", first, *manner, "-n", 4, "simjob")
    third = submit(machine, "--after", second, "true")
    fault(lambda: log(machine, second))
    assert machine.run("wait", first, second, third).returncode == 0
    assert len(machine.starts()) == 1


def test_queued_jobs_wait(machine, fault):
    submit(machine, "--vram", "1G", "sh", "-c", UNTIL_GO + "; sleep 0.3")
    jobs = [submit(machine, "-n", 4, "simjob") for _ in range(3)]
    fault(lambda: log(machine, jobs[0]))
    assert machine.run("wait", *jobs).returncode == 0


def test_a_late_job_waits_at_its_first_cuda_call(machine, fault):
    job = machine.start("run", "--late", "-n", 4, "sh", "-c", UNTIL_GO + "; exec simjob")
    fault(lambda: job.stderr)
    assert job.wait() == 0 and len(machine.starts()) == 1


def test_a_batch_waits_for_its_next_task(machine, fault):
    (machine.work_dir / "list").write_text(f"{UNTIL_GO}; sleep 0.3\nsimjob\nsimjob --exit 0\n")
    batch = machine.start("batch", "-j", 1, "-n", 4, "list")
    fault(lambda: batch.stderr)
    assert batch.wait() == 0 and len(machine.starts()) == 2


def test_a_batch_waits_in_a_new_slot(machine):
    batch = machine.start("batch", stdin=subprocess.PIPE, bufsize=0)
    batch.popen.stdin.write(f"{UNTIL_GO}\n".encode())
    until((machine.work_dir / "ready").exists)
    machine.set("fault nvml 999")
    machine.forget_readings()
    batch.popen.stdin.write(b"touch go\n")
    batch.popen.stdin.close()
    until(lambda: "nvidia-smi" in batch.stderr)
    machine.set("fault nvml none")
    assert batch.wait() == 0


@pytest.mark.parametrize("ending", ["cancel", "wait"])
def test_a_job_that_waits_for_the_driver_can_still_end(machine, ending):
    first = submit(machine, "sh", "-c", UNTIL_GO)
    second = submit(machine, "--after", first, *(["--wait", 1] if ending == "wait" else []), "true")
    machine.set("fault nvml 999")
    machine.forget_readings()
    (machine.work_dir / "go").touch()
    until(lambda: "nvidia-smi" in log(machine, second))
    if ending == "cancel":
        assert machine.run("cancel", second).returncode == 0
        await_state(machine, second, "cancelled")
    else:
        assert machine.run("wait", second).returncode == 75


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a user with no other process")
@pytest.mark.unsanitized
def test_submit_leaves_processes_for_the_jobs(machine):
    user = {"user": 62000 + os.getpid() % 1000}
    holder = machine.job("-n", 4, user=ALICE)
    holder.wait_started()
    script = "for i in $(seq 70); do gpulease submit sh -c 'simjob; true'; done"
    result = machine.execute("prlimit", "--nproc=64", "sh", "-c", script, **user)
    jobs = result.stdout.split()
    assert 32 < len(jobs) <= 48
    assert result.stderr.count("`ulimit -u`") == 70 - len(jobs)
    holder.finish()
    assert machine.run("wait", *jobs, **user).returncode == 0
    assert len(states(machine, **user)) == len(jobs)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a user with no other process")
@pytest.mark.unsanitized
@pytest.mark.machine("one")
def test_a_job_waits_while_no_process_can_be_made(machine):
    user = {"user": 63000 + os.getpid() % 1000}
    holder = machine.job(user=ALICE)
    holder.wait_started()
    job = machine.execute("prlimit", "--nproc=12", "gpulease", "submit", "true", **user).stdout
    crowd = [machine.spawn("sleep", 1000, **user) for _ in range(12)]
    holder.finish()
    until(lambda: "waiting" in log(machine, job.strip(), **user))
    for process in crowd:
        process.popen.kill()
        process.wait()
    assert machine.run("wait", job.strip(), **user).returncode == 0


def test_what_python_prints_is_in_the_log_at_once(machine):
    job = submit(machine, sys.executable, "-c", "import time; print('epoch 1'); time.sleep(1000)")
    follower = machine.start("logs", "-f", job)
    until(lambda: "epoch 1" in follower.stdout)
    assert machine.run("cancel", job).returncode == 0
    assert log(machine, job).startswith("epoch 1\n")


def test_a_job_may_come_after_more_jobs_than_it_may_open_files(machine):
    script = "for i in $(seq 299); do gpulease submit true; done"
    before = [*machine.execute("sh", "-c", script, timeout_s=120).stdout.split()]
    before.append(submit(machine, "sh", "-c", UNTIL_GO))
    command = ["gpulease", "submit", *(f"--after={job}" for job in before), "sh", "-c", "ulimit -n"]
    refused = machine.execute("prlimit", "--nofile=200", *command)
    assert refused.returncode == 125 and "limit of 136 jobs" in refused.stderr
    job = machine.execute("prlimit", "--nofile=200:400", *command).stdout.strip()
    assert states(machine)[job] == "pending"
    (machine.work_dir / "go").touch()
    assert machine.run("wait", job).returncode == 0 and log(machine, job) == "200\n"
