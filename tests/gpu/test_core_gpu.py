"""Whole leases, shares and MPS on a real GPU of 80 GB."""

import os
import shutil
import signal
import sys

from rig import ALICE, BOB, until

TORCH_HOLD = """
import sys, time, torch
block = torch.ones(int(float(sys.argv[1]) * 2**30), dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
print("start", time.monotonic(), flush=True)
time.sleep(float(sys.argv[2]))
print("end", time.monotonic())
"""

JAX_HOLD = """
import time, jax.numpy as jnp
assert jnp.ones(2**28).sum().devices().pop().platform == "gpu"
print("start", time.monotonic(), flush=True)
time.sleep(1000)
"""


def spans(jobs):
    return [[float(line.split()[1]) for line in job.stdout.splitlines()] for job in jobs]


def most_at_once(times):
    return max(sum(start <= moment < end for start, end in times) for moment, _ in times)


def wait_for_start(job):
    until(lambda: "start" in job.stdout or not job.running, timeout_s=90)
    assert "start" in job.stdout, job


def test_eight_programs_of_60_gib_run_one_after_another(gpu):
    jobs = [gpu.start("run", gpu.compile("occupy.cu"), 60, 0.2) for _ in range(8)]
    assert [job.wait(90) for job in jobs] == [0] * 8, jobs
    assert most_at_once(spans(jobs)) == 1


def test_they_do_also_when_holders_are_killed(gpu):
    jobs = [gpu.start("run", gpu.compile("occupy.cu"), 60, 1000) for _ in range(8)]
    while jobs:
        holder = until(lambda: next((job for job in jobs if job.stdout or not job.running), None))
        assert "start" in holder.stdout, holder
        # In turn: the program alone, and the program with its keeper and wrapper.
        if len(jobs) % 2:
            os.kill(int(holder.stdout.split()[2]), signal.SIGKILL)
        else:
            holder.signal_group(signal.SIGKILL)
        jobs.remove(holder)


def test_an_outside_pytorch_program_makes_a_job_wait(gpu):
    outsider = gpu.spawn(sys.executable, "-c", TORCH_HOLD, 30, 1000)
    wait_for_start(outsider)
    job = gpu.start("run", gpu.compile("occupy.cu"), 60, 0)
    until(lambda: "used outside gpulease" in job.stderr)
    outsider.signal(signal.SIGKILL)
    assert job.wait() == 0


def test_the_library_shares_with_its_own_idle_context_and_forks(gpu):
    script = ["--share", "acquire", "child=acquires", "touch=100", "release", "--share=no"]
    result = gpu.execute("client", *script, "acquire", "release", "threads=20", timeout_s=60)
    assert result.returncode == 0, result.stdout


def test_twelve_pytorch_shares_run_as_many_at_once_as_fit(gpu):
    command = ["run", "--vram", "10G", sys.executable, "-c", TORCH_HOLD, 9, 3]
    jobs = [gpu.start(*command) for _ in range(12)]
    assert [job.wait(120) for job in jobs] == [0] * 12, jobs
    ((free_mib,),) = gpu.smi("gpu=memory.free")
    assert most_at_once(spans(jobs)) == min(int(free_mib) // 10240, len(jobs))


def test_two_jax_jobs_share(gpu):
    jobs = [gpu.start("run", "--vram", "20G", sys.executable, "-c", JAX_HOLD) for _ in range(2)]
    for job in jobs:
        wait_for_start(job)
    assert [lease["overrun"] for lease in gpu.status()["leases"]] == [False, False]
    for job in jobs:
        job.signal(signal.SIGTERM)
        job.wait()


def test_four_quarters_fit_and_so_does_the_whole(gpu):
    assert gpu.run("run", "--wait", 5, "--vram", "100%", "true").returncode == 0
    for _ in range(4):
        gpu.start("run", "--vram", "25%", "sleep", 100)
    until(lambda: len(gpu.status()["leases"]) == 4)


def test_under_mps_a_job_that_exceeds_its_promise_fails_alone(gpu):
    command = ["run", "--mps", "--vram", "4G", gpu.compile("occupy.cu")]
    modest = gpu.start(*command, 2, 4)
    wait_for_start(modest)
    greedy = gpu.run(*command, 8, 0)
    assert greedy.returncode == 1 and "out of memory" in greedy.stderr
    kinds = sorted(process["kind"] for process in gpu.status()["gpus"][0]["processes"])
    assert kinds == ["ignored", "leased"]
    assert modest.wait() == 0
    until(lambda: gpu.execute("pgrep", "-f", "^nvidia-cuda-mps").returncode == 1)
    assert gpu.smi("compute-apps=pid") == []


def test_two_users_each_have_their_own_mps(gpu):
    program = shutil.copy(gpu.compile("occupy.cu"), gpu.work_dir)
    command = ["run", "--mps", "--vram", "4G", program]
    first = gpu.start(*command, 2, 5, user=ALICE)
    wait_for_start(first)
    assert gpu.run(*command, 2, 0, user=BOB).returncode == 0 and first.running
    assert "out of memory" in gpu.run(*command, 8, 0, user=BOB).stderr
    assert first.wait() == 0
    until(lambda: gpu.execute("pgrep", "-f", "^nvidia-cuda-mps").returncode == 1)
