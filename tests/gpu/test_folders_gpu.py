"""Two state folders on a real machine, which have only a file of the driver in common."""

from rig import until


def test_two_state_folders_do_not_lease_one_gpu(gpu):
    elsewhere = {"GPULEASE_DIR": gpu.work_dir / "state"}
    holder = gpu.start("run", "-n", "all", "sleep", 100)
    until(lambda: gpu.status()["leases"])
    assert gpu.run("run", "--wait", 0, "true", env=elsewhere).returncode == 75
    holder.signal(15)
    assert gpu.run("run", "--wait", 10, "true", env=elsewhere).returncode == 0
