"""Which GPUs are free, whatever else is on them and whatever the driver says."""

import pytest
from rig import ALICE, BOB, until


def try_once(machine, *request, **options):
    return machine.run("run", "--wait", 0, *request, "true", **options)


def test_jobs_that_touch_the_gpu_late_never_overlap(machine):
    command = ["run", "-q", "simjob", "--delay", 0.03, "--seconds", 0.02]
    jobs = [machine.start(*command) for _ in range(32)]
    assert [job.wait(60) for job in jobs] == [0] * 32
    assert len(machine.starts()) == 32


@pytest.mark.machine("four", "gpu all process graphics 900 4", "gpu 0 process graphics 901 900")
def test_a_desktop_is_not_use_but_its_gpu_goes_last(machine):
    assert [machine.job().wait_started() for _ in range(4)] == [[1], [2], [3], [0]]


@pytest.mark.machine("one", "gpu 0 used 21504")
def test_memory_with_no_owner_is_use(machine):
    assert "no visible owner" in try_once(machine).stderr
    assert machine.status()["gpus"][0]["detail"] == "21 GiB in use has no visible owner"


@pytest.mark.machine("one")
def test_a_waiter_starts_when_ones_own_outside_job_ends(machine):
    outsider = machine.outsider(0)
    job = machine.job()
    assert job.wait_queued()["reason"] == "GPU 0 used outside gpulease"
    outsider.finish()
    assert job.wait_started() == [0]


@pytest.mark.machine("one")
def test_another_users_shell_loop_keeps_its_gpu(machine):
    outsider = machine.outsider(0, user=ALICE)
    job = machine.job(user=BOB)
    job.wait_queued()
    outsider.finish()
    until(lambda: "cooldown" in job.wait_queued()["reason"])
    assert try_once(machine, user=BOB).returncode == 75
    machine.configure("cooldown = 100ms")
    assert job.wait_started() == [0]


@pytest.mark.machine("one")
def test_a_container_started_for_a_lease_causes_no_cooldown(machine):
    client = machine.job(job_options=["--no-context"], user=ALICE)
    client.wait_started()
    container = machine.outsider(0)
    assert machine.status()["gpus"][0]["processes"][0]["kind"] == "outside"
    container.finish()
    client.finish()
    assert try_once(machine, user=BOB).returncode == 0


@pytest.mark.machine("one", "linger 300")
def test_a_killed_holders_gpu_is_handed_over_when_its_memory_is_back(machine):
    first = machine.job(job_options=["--memory", "60G"], user=ALICE)
    first.wait_started()
    second = machine.job(job_options=["--memory", "60G"], user=BOB)
    second.wait_queued()
    first.kill()
    assert second.wait_started() == [0]


@pytest.mark.parametrize("error", [999, 15])
def test_a_lost_gpu_leaves_the_others_working(machine, error):
    machine.set(f"gpu 1 lost {error}")
    result = machine.run("run", "--on", 2, "simjob")
    assert result.stdout.strip() == machine.uuids[2]
    assert machine.job("-n", "all").wait_started() == [0, 2, 3]
    refused = machine.run("run", "-n", 4, "true")
    assert refused.returncode == 125 and "GPU 1 is failing" in refused.stderr


def test_a_waiter_waits_while_a_gpu_that_it_needs_is_lost(machine):
    holder = machine.job("--on", 0)
    holder.wait_started()
    waiter = machine.job("-n", 4)
    waiter.wait_queued()
    machine.set("gpu 3 lost 999")
    until(lambda: "4 GPUs asked for, but only 3" in waiter.stderr)
    holder.finish()
    machine.set("gpu 3 lost no")
    assert waiter.wait_started() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [("18", "reboot"), ("9", "modprobe nvidia"), ("hang", "has not answered"), (None, "install")],
)
def test_driver_trouble_is_named_and_disturbs_no_job(machine, fault, remedy):
    job = machine.job()
    job.wait_started()
    machine.configure("driver_timeout = 2s" if fault == "hang" else "")
    machine.set(f"fault nvmlInit {fault or 'none'}")
    if not fault:
        (machine.root / "libnvidia-ml.so.1").touch()
    result = machine.run("run", "true", env={} if fault else {"LD_LIBRARY_PATH": machine.root})
    assert result.returncode == 125 and remedy in result.stderr
    assert result.stderr.count("\n") == 1
    assert job.finish() == 0


@pytest.mark.machine("one")
def test_a_waiter_rides_out_driver_trouble(machine):
    holder = machine.job()
    holder.wait_started()
    waiter = machine.job()
    waiter.wait_queued()
    machine.set("fault nvmlDeviceGetCount 9")
    until(lambda: "kernel module" in waiter.stderr)
    holder.finish()
    machine.set("fault nvmlDeviceGetCount none")
    assert waiter.wait_started() == [0]


@pytest.mark.machine("unified")
def test_unified_memory_counts_against_the_hosts(machine):
    for request in ([], ["--share"], ["--vram", "100M"]):
        assert try_once(machine, *request).returncode == 0
    assert try_once(machine, "--vram", "100T").returncode == 125
    assert try_once(machine, "--vram", "100%").returncode == 75


@pytest.mark.machine("one", "gpu 0 hide-process-memory yes")
def test_unknown_process_memory_is_never_summed(machine):
    job = machine.job("--no-hook", "--vram", "10G", job_options=["--memory", "1G"])
    job.wait_started()
    assert job.lease()["used_bytes"] is None
    assert machine.status()["gpus"][0]["processes"][0]["used_bytes"] is None


@pytest.mark.parametrize("nvml", [None, "v3"])
@pytest.mark.machine("one", "driver 535.54.03", "gpu 0 process compute 4000000 10 300")
def test_three_hundred_processes_are_all_read(machine, nvml):
    if nvml:
        machine.use_nvml(nvml)
    pids = [process["pid"] for process in machine.status()["gpus"][0]["processes"]]
    assert pids == list(range(4000000, 4000300))


def test_four_nvml_calls_are_enough(machine):
    machine.use_nvml("minimal")
    assert machine.job("--on", 2).wait_started() == [2]
    assert try_once(machine, "--on", 2).returncode == 75
    assert "does not report GPU memory" in try_once(machine, "--vram", "1G").stderr


@pytest.mark.machine("four", "gpu 0 mode prohibited")
def test_a_prohibited_gpu_is_not_given_out(machine):
    assert machine.job("-n", "all").wait_started() == [1, 2, 3]


@pytest.mark.machine("one", "gpu 0 mode exclusive")
def test_an_exclusive_gpu_is_never_shared(machine):
    machine.job("--share").wait_started()
    assert try_once(machine, "--share").returncode == 75


def test_a_process_that_overwrites_the_variable_is_a_stray(machine):
    launcher = ["gpulease", "run", "--no-hook", "--on", 0, "env", "CUDA_VISIBLE_DEVICES=3"]
    machine.simjob("--outsider", launcher=launcher).wait_started()
    status = machine.status()
    assert status["leases"][0]["strays"] == 1
    assert (status["gpus"][3]["state"], status["gpus"][3]["processes"][0]["kind"]) == (
        "busy",
        "stray",
    )
