"""A job leaves its GPU for a waiter or at its owner's word, and later carries on."""

import json
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from rig import ALICE, BOB, GIB, until
from rig.detached import inspect, states, submit
from rig.kernel import Kernel
from rig.parking import WORKER, await_state, lease_of, park, worker
from rig.python import Script

pytestmark = pytest.mark.machine("one")
AUTO = ["sh", "-c", 'eval "$(gpulease auto --preemptible)" && exec "$@"', "sh"]


def test_park_frees_the_gpu_and_resume_carries_on(machine):
    script = worker(machine)
    job = park(machine)
    status = machine.status()
    assert (status["gpus"][0]["state"], status["gpus"][0]["used_bytes"]) == ("free", 0)
    assert "parked" in machine.run("status").stdout
    script.resume()
    assert machine.run("run", "--wait", 0, "simjob").returncode == 0
    assert "kernel1" not in script.process.stdout
    assert machine.run("resume", job).returncode == 0
    script.wait_for("kernel1")
    assert await_state(machine, "running")["used_bytes"] > GIB
    until(lambda: "has resumed" in script.process.stderr)
    assert script.process.stderr.count("is parked") == 1
    script.finish()


def test_a_job_can_be_parked_again_and_again(machine):
    script = worker(machine, "--vram", "2G")
    for count in range(1, 6):
        machine.run("resume", park(machine))
        script.resume()
        script.wait_for(f"kernel{count}")
    script.finish()


@pytest.mark.parametrize("how", ["run", "late", "auto", "use"])
def test_a_preemptible_job_gives_way_and_comes_back(machine, how):
    launcher = {
        "run": ["gpulease", "run", "--preemptible"],
        "late": ["gpulease", "run", "--preemptible", "--late"],
        "auto": AUTO,
        "use": [],
    }[how]
    code = "import gpulease; gpulease.use(preemptible=True)" * (how == "use") + WORKER
    script = Script(machine, code, *launcher)
    script.wait_for("ready")
    other = machine.job(user=ALICE)
    assert other.wait_started() == [0]
    script.resume()
    (resumer,) = until(lambda: machine.status()["queue"])
    assert resumer["resumes"] == machine.status()["leases"][0]["id"]
    assert "kernel1" not in script.process.stdout
    other.finish()
    script.wait_for("kernel1")
    until(lambda: "has resumed" in script.process.stderr)
    assert "it is preemptible" in script.process.stderr
    script.finish()


def test_logs_lists_a_parked_job_as_parked(machine):
    job = submit(machine, "--label", "worker", "sleep", 600)
    until(lambda: states(machine)[job] == "running")
    park(machine)
    assert states(machine) == {job: "parked"}
    assert machine.run("logs").stdout.splitlines()[1].split()[:2] == [job, "parked"]
    machine.run("resume", job)
    until(lambda: states(machine)[job] == "running")


def test_status_shows_that_it_is_the_parked_job_that_waits(machine):
    worker(machine)
    job = park(machine)
    machine.job().wait_started()
    machine.run("resume", job)
    (resumer,) = until(lambda: machine.status()["queue"])
    shown = machine.run("status").stdout
    assert resumer["id"] not in shown
    assert re.search(rf"^{job} .* to resume: GPU 0 leased", shown, re.MULTILINE), shown
    one = inspect(machine, job)
    assert one["state"] == "parked" and one["reason"].startswith("to resume: GPU 0 leased")


def test_the_c_library_parks_too(machine):
    words = ["--preemptible", "use", "touch=1", "pause", "touch=1"]
    client = machine.spawn("client", *words, stdin=subprocess.PIPE)
    until(lambda: "paused" in client.stdout)
    assert machine.job().finish() == 0
    until(lambda: "is parked" in client.stderr)
    client.popen.stdin.close()
    assert client.wait() == 0 and "is parked" in client.stderr


def test_with_no_option_nothing_is_parked(machine):
    worker(machine)
    assert machine.run("run", "--wait", "0.5", "true", user=ALICE).returncode == 75
    assert lease_of(machine)["parked_ms"] == 0


@pytest.mark.machine("four")
def test_a_free_gpu_is_preferred_and_then_the_smallest_victim(machine):
    sizes = ["3G", "1G", "2G"]
    jobs = [machine.job("--preemptible", job_options=["--memory", size]) for size in sizes]
    gpus = [job.wait_started() for job in jobs]
    assert machine.job().wait_started() not in gpus
    until(lambda: all(job.lease()["idle_ms"] > 300 for job in jobs))
    assert machine.job().wait_started() == gpus[1]
    assert [job.lease()["parked"] for job in jobs] == [False, True, False]


@pytest.mark.machine("four")
def test_nobody_is_parked_for_a_waiter_that_still_could_not_start(machine):
    machine.outsider(3, user=BOB)
    jobs = [machine.job("--preemptible") for _ in range(3)]
    for job in jobs:
        job.wait_started()
    assert machine.run("run", "-n", 4, "--wait", 1, "true").returncode == 75
    assert not any(job.lease()["parked_ms"] for job in jobs)
    assert machine.job("-n", 3).wait_started() == [0, 1, 2]
    assert all(job.lease()["parked"] for job in jobs)


@pytest.mark.machine("four")
def test_preemptible_jobs_use_what_would_idle(machine):
    machine.configure("max_gpus_per_user = 1", "leave_free = 1")
    machine.job().wait_started()
    jobs = [machine.job("--preemptible") for _ in range(3)]
    assert len({job.wait_started()[0] for job in jobs}) == 3
    assert machine.run("run", "simjob", user=ALICE).returncode == 0


def test_a_parked_job_goes_before_later_preemptible_ones(machine):
    script = worker(machine, "--preemptible")
    other = machine.job()
    other.wait_started()
    later = machine.job("--preemptible")
    until(lambda: len(machine.status()["queue"]) == 2)
    other.finish()
    await_state(machine, "running")
    assert not later.started
    script.finish()
    later.wait_started()


def test_only_the_shares_that_are_in_the_way_are_parked(machine):
    jobs = [machine.job("--preemptible", "--vram", size) for size in ("10G", "30G", "30G")]
    for job in jobs:
        job.wait_started()
    machine.job("--vram", "35G").wait_started()
    assert sorted(job.lease()["parked"] for job in jobs[1:]) == [False, True]
    assert not jobs[0].lease()["parked"]
    assert machine.status()["gpus"][0]["promised_bytes"] == 75 * GIB


def test_an_idle_job_is_parked_for_a_waiter_and_wakes_at_its_next_call(machine):
    script = worker(machine, "--idle", "0.3s")
    until(lambda: (lease_of(machine)["idle_ms"] or 0) > 600)
    assert lease_of(machine)["state"] == "running"
    assert machine.run("run", "simjob", user=ALICE).returncode == 0
    assert lease_of(machine)["state"] == "parked" and machine.status()["queue"] == []
    script.resume()
    script.wait_for("kernel1")
    script.finish()


@pytest.mark.parametrize(
    "call",
    [
        "ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2() == 0",
        "ctypes.CDLL('libcuda.so.1').cuStreamQuery(None) == 0",
        "memory_info()[0] > 0",
    ],
)
def test_calls_that_ignore_the_drivers_lock_wait_and_wake_it_too(machine, call):
    code = f"allocate(0, 1); pause('ready'); assert {call}"
    script = worker(machine, "--idle", "0.3s", code=code)
    assert machine.run("run", "true", user=ALICE).returncode == 0
    script.finish()


def test_status_of_one_job_says_why_it_is_parked_or_cannot_be(machine):
    worker(machine)
    assert "because its owner" in machine.run("status", park(machine)[:4]).stdout
    job = machine.job("--no-hook")
    assert "not possible: it has no hook" in machine.run("status", job.lease()["id"]).stdout


def test_a_woken_job_is_first_in_the_queue(machine):
    machine.configure("idle = 0.3s")
    script = worker(machine)
    machine.configure()
    other = machine.job(user=ALICE)
    other.wait_started()
    earlier = machine.job(user=BOB)
    earlier.wait_queued()
    script.resume()
    until(lambda: machine.status()["queue"][0]["resumes"])
    other.finish()
    script.wait_for("kernel1")


@pytest.mark.parametrize(
    "work", ["while True: launch(); time.sleep(0.1)", "launch(60000); time.sleep(60)"]
)
def test_a_job_that_calls_cuda_or_runs_a_kernel_is_not_idle(machine, work):
    worker(machine, "--idle", "1s", code=f"import time; allocate(0, 1); print('ready')\n{work}")
    assert machine.run("run", "--wait", 2.5, "true", user=ALICE).returncode == 75
    assert lease_of(machine)["parked_ms"] == 0


def test_a_notebook_gives_its_gpu_up_between_cells(machine):
    with Kernel(machine) as kernel:
        kernel.run("import gpulease; gpulease.use(idle='0.3s', label='worker'); allocate(0, 1)")
        assert machine.run("run", "simjob", user=ALICE).returncode == 0
        assert "back" in kernel.run("launch(); print('back')")
        assert lease_of(machine)["parked_ms"] > 0


@pytest.mark.machine("four")
def test_fair_preemption_evens_out_and_stops_there(machine):
    machine.configure("preempt = Fair", "min_run = 0")
    hoarded = [machine.job(user=ALICE) for _ in range(4)]
    for job in hoarded:
        job.wait_started()
    for _ in range(2):
        machine.job(user=BOB).wait_started()
    assert machine.run("run", "--wait", 1, "true", user=BOB).returncode == 75
    assert sum(job.lease()["parked"] for job in hoarded) == 2


@pytest.mark.machine("four")
def test_a_gpu_goes_to_the_waiter_for_which_it_was_vacated(machine):
    machine.configure("preempt = fair", "min_run = 0")
    hoarded = [machine.job(user=ALICE) for _ in range(3)]
    for job in hoarded:
        job.wait_started()
    machine.job("-n", 4).wait_queued()
    machine.job(user=BOB).wait_started()
    assert sum(job.lease()["parked"] for job in hoarded) == 1


@pytest.mark.machine("four")
def test_fair_preemption_leaves_a_job_its_least_run(machine):
    machine.configure("preempt = fair")
    for _ in range(4):
        machine.job(user=ALICE).wait_started()
    assert machine.run("run", "--wait", 1, "true", user=BOB).returncode == 75


def test_a_waiter_is_held_back_and_keeps_its_place(machine):
    holder = machine.job()
    holder.wait_started()
    waiters = [machine.job(name=name) for name in ["first"]]
    first = waiters[0].wait_queued()["id"]
    for name in ("second", "third"):
        waiters.append(machine.job(name=name))
        waiters[-1].wait_queued()
    assert machine.run("park", first).returncode == 0
    assert "held back" in waiters[0].wait_queued()["reason"]
    holder.finish()
    waiters[1].wait_started()
    machine.run("resume", first)
    waiters[1].finish()
    waiters[0].wait_started()
    assert not waiters[2].started


def test_only_the_owner_and_root_can_park(machine):
    job = machine.job(user=ALICE, name="worker")
    job.wait_started()
    refused = machine.run("park", job.lease()["id"], user=BOB)
    assert refused.returncode == 125 and "only they and root" in refused.stderr
    park(machine)
    assert machine.run("resume", job.lease()["id"], user=BOB).returncode == 125
    assert machine.run("resume", job.lease()["id"], user=ALICE).returncode == 0
    assert job.finish() == 0


@pytest.mark.parametrize("how", ["run", "use"])
def test_parked_time_is_neither_run_time_nor_gpu_time(machine, how):
    if how == "run":
        script = worker(machine, "--time", "3s")
    else:
        script = Script(
            machine, "import gpulease; gpulease.use(time='3s', label='worker')" + WORKER
        )
        script.wait_for("ready")
    job = park(machine)
    until(lambda: lease_of(machine)["parked_ms"] > 3500)
    assert 'gpulease_lease_parked{id="' in machine.run("status", "--prometheus").stdout
    machine.run("resume", job)
    script.resume()
    script.wait_for("kernel1")
    assert script.process.wait() in (124, -signal.SIGTERM)
    assert machine.history()[0]["parked_ms"] > 3500
    total = json.loads(machine.run("report", "--json").stdout)["total"]
    assert total["gpu_hours"] < total["parked_hours"]


def test_set_leaves_a_program_alone_that_was_parked_past_its_time(machine):
    script = Script(machine, "import gpulease; gpulease.use(time='3s', label='worker')" + WORKER)
    script.wait_for("ready")
    job = park(machine)
    until(lambda: lease_of(machine)["parked_ms"] > 14500)
    assert machine.run("set", job, "--priority", 1).returncode == 0
    machine.run("resume", job)
    script.resume()
    script.wait_for("kernel1")


def test_a_request_that_could_never_be_parked_is_told_so(machine):
    assert "no effect" in machine.run("run", "--idle", "1m", "--no-hook", "true").stderr


def test_a_process_that_starts_cuda_meanwhile_waits_with_the_rest(machine):
    code = (
        "allocate(0, 1); pause('ready'); subprocess.run(['simjob', '--name', 'late'], check=True)"
    )
    script = worker(machine, "--preemptible", code=code)
    other = machine.job()
    other.wait_started()
    script.resume()
    until(
        lambda: any(
            "/simjob" in maps_of(pid) and "hook.so" in maps_of(pid)
            for pid in script.process.descendants()
        )
    )
    assert len(machine.starts()) == 1
    other.finish()
    script.finish()
    assert machine.starts()[-1]["name"] == "late"


def maps_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/maps").read_text()
    return ""


def test_a_job_that_has_not_started_cuda_is_parked_at_no_cost(machine):
    script = worker(machine, "--preemptible", code="pause('ready'); allocate(0, 1)")
    other = machine.job()
    other.wait_started()
    until(lambda: machine.status()["queue"])
    other.finish()
    await_state(machine, "running")
    script.finish()


def test_a_job_with_nested_leases_is_parked_whole(machine):
    script = worker(machine, "--preemptible", code="import gpulease; gpulease.use()" + WORKER)
    assert machine.run("run", "simjob").returncode == 0
    script.resume()
    script.wait_for("kernel1")


def test_a_submitted_job_is_parked(machine):
    job = submit(machine, "--preemptible", "--label", "worker", "simjob", "--seconds", 1)
    until(machine.starts)
    assert machine.run("run", "simjob").returncode == 0
    assert machine.run("wait", job).returncode == 0
    assert "is parked" in machine.run("logs", job).stdout


def test_a_batchs_task_is_parked(machine, tasks):
    tasks.write(*tasks.gated("ab"))
    batch = machine.start("batch", "--preemptible", tasks.path)
    until(tasks.started)
    assert machine.run("run", "simjob", "--name", "x").returncode == 0
    tasks.open_gate()
    assert batch.wait() == 0 and tasks.started() == "abx"


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--idle", "0", "true"],
        ["run", "--idle", "5", "true"],
        ["park"],
        ["park", "abcd2345"],
    ],
)
def test_bad_input_is_refused(machine, arguments):
    result = machine.run(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)


def test_acquire_cannot_be_preemptible(machine):
    script = Script(machine, "import gpulease; gpulease.acquire(preemptible=True)")
    script.finish(1)
    assert "call use()" in script.process.stderr
