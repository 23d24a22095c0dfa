"""GPUs that hang, have failing memory, or are cut up by MIG."""

import pytest


def try_once(machine, *request, **options):
    return machine.run("run", "--wait", 0, *request, "true", **options)


def states(machine):
    return [gpu["state"] for gpu in machine.status()["gpus"]]


@pytest.mark.machine("a6000")
@pytest.mark.parametrize("call", ["nvml", "nvmlDeviceGetMemoryInfo", "nvmlDeviceGetNvLinkState"])
def test_a_hung_gpu_leaves_the_other_seven_in_service(machine, call):
    machine.set(f"gpu 7 fault {call} hang")
    assert machine.status()["gpus"][7]["detail"] == "it is not answering"
    assert machine.job("-n", 7, "--wait", 2).wait_started() == list(range(7))
    assert "GPU 7 is not answering" in machine.run("doctor").stdout


@pytest.mark.machine("a6000", "gpu 7 fault nvml hang")
def test_a_short_driver_timeout_still_hears_the_other_gpus(machine):
    machine.configure("driver_timeout = 900ms", "exclude_gpus = 7")
    assert try_once(machine).returncode == 0


@pytest.mark.machine("four", "gpu 3 fault nvml hang", "gpu 2 delay nvmlDeviceGetHandle 300")
def test_a_slow_gpu_beside_a_hung_one_stays_in_service(machine):
    for _ in range(2):
        assert states(machine) == ["free", "free", "free", "error"]


def test_a_waiter_goes_on_while_a_gpu_hangs_and_has_it_when_it_is_back(machine):
    holders = [machine.job("--on", g) for g in range(4)]
    for holder in holders:
        holder.wait_started()
    first = machine.job()
    first.wait_queued()
    second = machine.job()
    second.wait_queued()
    machine.set("gpu 3 fault nvml hang")
    assert states(machine)[3] == "error"
    holders[3].finish()
    holders[1].finish()
    assert first.wait_started() == [1]
    machine.set("gpu 3 fault nvml none")
    assert second.wait_started() == [3]


@pytest.mark.parametrize(
    ("fault", "cure"), [("fault nvml hang", "fault nvml none"), ("lost 999", "lost no")]
)
def test_a_gpu_that_does_not_answer_can_be_drained(machine, fault, cure):
    machine.set(f"gpu 3 {fault}")
    assert machine.run("drain", 3, "--reason", "fell off").returncode == 0
    machine.set(f"gpu 3 {cure}")
    gpu = machine.status()["gpus"][3]
    assert (gpu["state"], gpu["detail"]) == ("drained", "fell off")
    assert "drained" in try_once(machine, "--on", 3).stderr
    assert machine.run("drain", "--undo", 3).returncode == 0
    assert try_once(machine, "--on", 3).returncode == 0


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("ecc-errors 2", "uncorrectable ECC errors"),
        ("remapping-failed yes", "failed row remapping"),
    ],
)
def test_a_gpu_with_failing_memory_is_not_given_out(machine, line, reason):
    machine.set(f"gpu 0 {line}")
    assert reason in machine.status()["gpus"][0]["detail"]
    assert reason in machine.run("devices").stdout
    assert machine.run("doctor").returncode == 1
    refused = try_once(machine, "--on", 0)
    assert refused.returncode != 0 and reason in refused.stderr
    assert machine.run("run", "-n", "all", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "1,2,3\n"


@pytest.mark.machine("one", "gpu 0 mig 1c.3g.40gb:40192 + 3g.40gb:40192")
def test_sibling_compute_instances_have_one_budget(machine):
    machine.job("--on", "0:0", "--vram", "30G", job_options=["--memory", "20G"]).wait_started()
    machine.forget_readings()
    assert "short of memory" in try_once(machine, "--on", "0:1", "--vram", "10G").stderr
    assert try_once(machine, "--on", "0:1", "--vram", "9G").returncode == 0
    assert try_once(machine, "--on", "0:1").returncode == 75
    assert try_once(machine, "--on", "0:2").returncode == 0
    assert "count as one" in try_once(machine, "-n", 2, "--on", "0:0,0:1").stderr


@pytest.mark.machine("mig")
def test_several_instances_need_driver_570(machine):
    assert try_once(machine, "-n", 2).returncode == 0
    machine.set("driver 550.54.15")
    refused = try_once(machine, "-n", 2)
    assert refused.returncode == 125 and "before driver 570" in refused.stderr
    assert len(machine.job("-n", "all", "--on", 0).wait_started()) == 1
    assert machine.run("each", "-n", 2, "--on", "0:2,0:3", "true").returncode == 0


@pytest.mark.machine("four", "gpu 3 delay nvmlDeviceGetHandle 1500")
@pytest.mark.parametrize("request_", [("--on", 3), ("-n", "all")])
def test_a_request_waits_for_a_slow_gpu_that_it_needs(machine, request_):
    assert 3 in machine.job(*request_).wait_started()


@pytest.mark.machine("four", "gpu 3 fault nvml hang")
def test_a_request_made_while_a_gpu_hung_has_it_when_it_is_back(machine):
    machine.job("-n", 3).wait_started()
    waiter = machine.job()
    waiter.wait_queued()
    machine.set("gpu 3 fault nvml none")
    assert waiter.wait_started() == [3]


@pytest.mark.parametrize(
    ("fault", "status"), [("fault nvml hang", 75), ("gpu 3 fault nvml hang", 125)]
)
def test_a_hung_driver_does_not_outlast_the_wait(machine, fault, status):
    machine.configure("driver_timeout = 1h")
    machine.set(fault)
    assert machine.run("run", "--wait", 2, "--on", 3, "true").returncode == status


@pytest.mark.machine("one", "gpu 0 mig -")
def test_mig_mode_with_no_instances_says_to_create_them(machine):
    assert "create instances" in try_once(machine).stderr
    report = " ".join(machine.run("doctor").stdout.split())
    assert "create instances" in report and "reboot" not in report


@pytest.mark.machine("mig", "fault nvmlDeviceGetComputeMode 2")
def test_an_error_from_the_compute_mode_call_leaves_instances_usable(machine):
    assert states(machine) == ["free"] * 4
    assert try_once(machine, "--on", "0:2").returncode == 0
