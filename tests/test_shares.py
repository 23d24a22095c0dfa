"""Shares of a GPU, and MPS."""

from collections import Counter
from pathlib import Path

import pytest
from rig import ALICE, BOB, GIB, until


def try_once(machine, *request, **options):
    return machine.run("run", "--wait", 0, *request, "true", **options)


def variables(machine, *command, **options):
    lines = machine.run("run", *command, "env", **options).stdout.splitlines()
    return dict(line.partition("=")[::2] for line in lines)


def test_eight_shares_land_two_to_a_gpu(machine):
    jobs = [machine.job("--share") for _ in range(8)]
    assert Counter(job.wait_started()[0] for job in jobs) == {0: 2, 1: 2, 2: 2, 3: 2}


@pytest.mark.machine("four", "gpu all utilisation 50", "gpu 2 utilisation 10")
def test_utilisation_breaks_a_tie(machine):
    assert machine.job("--share").wait_started() == [2]


@pytest.mark.machine("one")
def test_a_promise_counts_before_it_is_used(machine):
    jobs = [machine.job("--vram", "30G", job_options=["--no-context"]) for _ in range(2)]
    assert [job.wait_started() for job in jobs] == [[0], [0]]
    assert "short of memory" in try_once(machine, "--vram", "30G").stderr
    assert try_once(machine, "--vram", "19G").returncode == 0


@pytest.mark.machine("one")
def test_used_memory_is_not_counted_twice(machine):
    machine.job("--vram", "40G", job_options=["--memory", "39G"]).wait_started()
    machine.forget_readings()
    assert try_once(machine, "--vram", "39G").returncode == 0


@pytest.mark.machine("one", "pid-namespace 1")
def test_use_that_cannot_be_told_counts_against_the_promise(machine):
    machine.job("--vram", "30G", job_options=["--memory", "20G"]).wait_started()
    machine.forget_readings()
    assert try_once(machine, "--vram", "50G").returncode == 75
    assert try_once(machine, "--vram", "49G").returncode == 0


def start_share(machine):
    return machine.job("--vram", "1G").wait_started()


@pytest.mark.machine("a6000")
def test_idle_shares_with_a_promise_gather_on_one_gpu(machine):
    assert [start_share(machine) for _ in range(8)] == [[0]] * 8
    assert machine.job("-n", 7).wait_started() == list(range(1, 8))


def test_a_promise_joins_idle_shares_and_not_busy_ones(machine):
    machine.set("gpu 0 utilisation 60")
    assert machine.job("--vram", "1G", "--on", 0).wait_started() == [0]
    assert [start_share(machine) for _ in range(2)] == [[1], [1]]
    machine.set("gpu 1 utilisation 60")
    assert machine.job("--vram", "1G").wait_started() == [2]


def test_shares_that_are_still_starting_spread(machine):
    jobs = [machine.job("--vram", "1G", job_options=["--no-context"]) for _ in range(4)]
    assert sorted(job.wait_started()[0] for job in jobs) == [0, 1, 2, 3]


@pytest.mark.machine("one")
def test_an_overrun_is_flagged_and_counted(machine):
    job = machine.job("--no-hook", "--vram", "10G", job_options=["--memory", "50G"])
    job.wait_started()
    assert (job.lease()["vram_bytes"], job.lease()["overrun"]) == (10 * GIB, True)
    assert try_once(machine, "--vram", "40G").returncode == 75


@pytest.mark.machine("one", "gpu 0 process graphics 900 4")
def test_four_quarters_fit(machine):
    assert [machine.job("--vram", "25%").wait_started() for _ in range(4)] == [[0]] * 4


@pytest.mark.machine("one")
def test_per_gpu_limits_later_shares_too(machine):
    for request in (["--per-gpu", 2], ["--share"]):
        machine.job(*request).wait_started()
    assert "at the limit of leases" in try_once(machine, "--share").stderr


@pytest.mark.machine("one", "gpu 0 memory 24576")
def test_a_share_beside_an_outside_server(machine):
    machine.outsider(0, "21G", user=ALICE)
    assert "used outside gpulease" in try_once(machine, "--vram", "1G", user=BOB).stderr
    assert (
        "short of memory" in try_once(machine, "--vram", "8G", "--with-outsiders", user=BOB).stderr
    )
    assert try_once(machine, "--vram", "1G", "--with-outsiders", user=BOB).returncode == 0
    assert try_once(machine, "--vram", "1G", user=ALICE).returncode == 0


def test_a_share_tells_the_frameworks(machine):
    env = variables(machine, "--vram", "20G")
    assert env["GPULEASE_VRAM"] == env["CUPY_GPU_MEMORY_LIMIT"] == str(20 * GIB)
    assert env["GPULEASE_VRAM_FRACTION"] == env["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.2511"
    assert (env["XLA_PYTHON_CLIENT_PREALLOCATE"], env["TF_FORCE_GPU_ALLOW_GROWTH"]) == (
        "false",
        "true",
    )
    assert "PYTORCH_CUDA_ALLOC_CONF" not in env


def test_the_users_own_variables_win(machine):
    own = {"CUPY_GPU_MEMORY_LIMIT": "50%", "XLA_CLIENT_MEM_FRACTION": ".1"}
    env = variables(machine, "--vram", "20G", env=own)
    assert env["CUPY_GPU_MEMORY_LIMIT"] == "50%" and "XLA_PYTHON_CLIENT_MEM_FRACTION" not in env


def test_a_nested_share_gets_its_own_limits(machine):
    env = variables(machine, "--vram", "20G", "gpulease", "run", "--vram", "1G")
    assert env["CUPY_GPU_MEMORY_LIMIT"] == str(GIB)


def mps_processes(machine):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            environment = (process / "environ").read_bytes()
        except OSError:
            continue
        if b"CUDA_MPS_LOG_DIRECTORY" in environment and bytes(machine.sim_dir) in environment:
            found.append(int(process.name))
    return found


@pytest.mark.machine("one")
def test_under_mps_a_job_that_exceeds_its_promise_fails_alone(machine):
    modest = machine.job("--mps", "--vram", "4G", job_options=["--memory", "2G"])
    modest.wait_started()
    greedy = machine.job("--mps", "--vram", "4G", job_options=["--memory", "8G"])
    assert greedy.wait() == 1 and "out of memory" in greedy.stderr
    assert modest.finish() == 0


@pytest.mark.machine("one")
@pytest.mark.parametrize("end", ["finish", "kill"])
def test_the_daemon_stops_after_the_last_lease(machine, end):
    first, last = machine.job("--mps"), machine.job("--mps")
    assert first.wait_started() == last.wait_started()
    daemon = mps_processes(machine)
    getattr(first, end)()
    assert daemon and set(daemon) <= set(mps_processes(machine))
    getattr(last, end)()
    until(lambda: not mps_processes(machine))
    assert machine.job().wait_started() == [0]


@pytest.mark.machine("one")
def test_mps_jobs_in_a_row_each_have_the_limit(machine):
    command = ["run", "--mps", "--vram", "1G", "simjob", "--memory", "2G"]
    assert all("out of memory" in machine.run(*command).stderr for _ in range(10))
    until(lambda: not mps_processes(machine))


@pytest.mark.machine("one", "fault nvidia-cuda-mps-control 1")
def test_mps_that_cannot_start_is_an_error(machine):
    result = machine.run("run", "--mps", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert "MPS does not start" in result.stderr and machine.status()["leases"] == []
