"""Whose a GPU's memory is: on desktops, in containers, and beside idle contexts."""

import os

import pytest
from rig import ALICE, BOB, until
from rig.python import Script

HOST_PID_NAMESPACE = 0xEFFFFFFC
CONTAINER = ["unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc"]

on_a_host = pytest.mark.skipif(
    os.stat("/proc/self/ns/pid").st_ino != HOST_PID_NAMESPACE, reason="this is a container"
)


def try_once(machine, *request, prefix=(), **options):
    machine.forget_readings()
    return machine.execute(*prefix, "gpulease", "run", "--wait", 0, *request, "true", **options)


def draw(machine, lists, mib):
    """Lists a live process, which is nobody's job, on GPU 0."""
    pid = machine.spawn("sleep", 600).pid
    machine.set(f"gpu 0 process {lists} {pid} {mib}")
    return pid


@pytest.fixture
def container(machine):
    if machine.execute(*CONTAINER, "true").returncode != 0:
        pytest.skip("needs a PID namespace")
    return CONTAINER


@pytest.mark.machine("one")
@pytest.mark.parametrize(
    ("lists", "mib", "percent"),
    [("graphics", 76000, 99), ("graphics", 9000, 0), ("graphics", 900, 99), ("both", 2000, 0)],
)
def test_a_renderer_makes_its_gpu_busy(machine, lists, mib, percent):
    machine.set(f"gpu 0 utilisation {percent}")
    draw(machine, "graphics", 4)
    pid = draw(machine, lists, mib)
    assert try_once(machine).returncode == 75
    gpu = machine.status()["gpus"][0]
    assert (gpu["state"], gpu["detail"]) == ("busy", f"sleep (pid {pid}) runs outside gpulease")


@pytest.mark.machine("one", "gpu 0 utilisation 99")
def test_many_small_renderers_add_up(machine):
    for _ in range(6):
        draw(machine, "graphics", 200)
    assert try_once(machine).returncode == 75


@pytest.mark.machine("one")
def test_a_desktops_programs_leave_the_gpu_free_whatever_their_names(machine):
    for mib in (5, 120, 400, 400):
        draw(machine, "both", mib)
    draw(machine, "graphics", 1500)
    assert try_once(machine, user=BOB).returncode == 0
    assert {process["kind"] for process in machine.status()["gpus"][0]["processes"]} == {"ignored"}


def test_a_leased_job_that_renders_elsewhere_is_a_stray(machine):
    job = machine.job("--on", 1)
    job.wait_started()
    machine.set(*(f"gpu {g} process graphics {job.job_pid} {mib}" for g, mib in [(0, 300), (2, 6)]))
    status = machine.status()
    assert [gpu["state"] for gpu in status["gpus"]] == ["busy", "leased", "free", "free"]
    assert status["leases"][0]["strays"] == 1


@on_a_host
@pytest.mark.machine("one", "gpu 0 used 500")
def test_on_a_host_memory_with_no_owner_is_subtracted(machine):
    assert try_once(machine).returncode == 0
    assert "short of memory" in try_once(machine, "--vram", "79G").stderr
    machine.set("gpu 0 used 21504")
    assert try_once(machine, "--vram", "58G").returncode == 0
    assert try_once(machine).returncode == 75


@pytest.mark.parametrize(("name", "too_much"), [("gb200", "183G"), ("wsl", "22G")])
def test_memory_that_a_platform_keeps_is_subtracted(machine, container, name, too_much):
    machine.load(name)
    assert try_once(machine, prefix=container).returncode == 0
    assert try_once(machine, "--vram", "1G", prefix=container).returncode == 0
    assert "short of memory" in try_once(machine, "--vram", too_much, prefix=container).stderr
    machine.set("gpu all used 20000")
    assert try_once(machine, "--vram", "1G", prefix=container).returncode == 75


@pytest.mark.machine("one", "gpu 0 used 500")
def test_in_a_container_the_wait_and_doctor_name_the_setting(machine, container):
    assert "unexplained_memory" in try_once(machine, "--vram", "1G", prefix=container).stderr
    assert "unexplained_memory" in machine.execute(*container, "gpulease", "doctor").stdout
    machine.configure("unexplained_memory = 600M")
    assert try_once(machine, prefix=container).returncode == 0
    assert "unexplained_memory" not in machine.execute(*container, "gpulease", "doctor").stdout


@pytest.mark.machine("one", "gpu 0 used 500")
def test_the_setting_holds_on_any_platform(machine):
    machine.configure("unexplained_memory = 256M")
    assert try_once(machine).returncode == 75


@pytest.mark.machine("one")
@pytest.mark.parametrize("kind", ["host-pids", "own-unsized", "own", "empty"])
@pytest.mark.parametrize("together", [False, True])
def test_shares_in_containers_count_once(machine, container, kind, together):
    machine.set(f"container {kind}")
    if together:
        script = """
            mkfifo started
            gpulease run --vram 30G -- simjob --memory 28G --seconds 600 >started &
            read uuid <started; rm "$GPULEASE_DIR"/v*/reading-*
            gpulease run --wait 0 --vram 50G true; echo $?
            gpulease run --wait 0 --vram 49G true; echo $?
        """
        assert machine.execute(*container, "sh", "-c", script).stdout.split() == ["75", "0"]
        return
    machine.job("--vram", "30G", job_options=["--memory", "28G"], prefix=container).wait_started()
    assert try_once(machine, "--vram", "50G", prefix=container).returncode == 75
    assert try_once(machine, "--vram", "49G", prefix=container).returncode == 0


@pytest.mark.machine("one")
@pytest.mark.parametrize("kind", ["host-pids", "own-unsized", "own", "empty"])
def test_more_than_a_promise_explains_is_still_use(machine, container, kind):
    machine.set(f"container {kind}")
    machine.job("--vram", "10G", job_options=["--memory", "8G"]).wait_started()
    machine.outsider(0, "20G")
    assert try_once(machine, "--vram", "1G", prefix=container).returncode == 75


@pytest.mark.machine("wsl", "gpu 0 memory 81559")
@pytest.mark.parametrize("used", ["10G", "28G"])
def test_under_wsl_what_was_there_before_is_no_part_of_a_promise(machine, used):
    machine.job("--vram", "30G", job_options=["--memory", used]).wait_started()
    assert "short of memory" in try_once(machine, "--vram", "47G").stderr
    assert try_once(machine, "--vram", "46G").returncode == 0


@pytest.mark.machine("one")
def test_a_container_started_for_a_share_counts_against_its_promise(machine):
    machine.job("--vram", "30G", job_options=["--no-context"], user=ALICE).wait_started()
    machine.outsider(0, "28G")
    assert try_once(machine, "--vram", "50G", user=BOB).returncode == 75
    assert try_once(machine, "--vram", "49G", user=BOB).returncode == 0
    machine.outsider(0, "10G")
    assert "used outside gpulease" in try_once(machine, "--vram", "1G", user=BOB).stderr


@pytest.mark.machine("one")
@pytest.mark.parametrize("user", [ALICE, BOB], ids=["earlier", "of another user"])
def test_an_outsider_is_not_taken_for_a_shares_container(machine, user):
    if user == ALICE:
        machine.outsider(0, "5G", user=ALICE)
    machine.job("--vram", "30G", job_options=["--no-context"], user=ALICE).wait_started()
    if user == BOB:
        machine.outsider(0, "5G", user=BOB)
    assert "used outside gpulease" in try_once(machine, "--vram", "1G").stderr


def leave_context(machine):
    code = """
        import gpulease
        with gpulease.acquire(quiet=True) as lease:
            allocate(lease.ordinal, 1)()
        pause("done")
    """
    worker = Script(machine, code)
    worker.wait_for("done")
    return worker


@pytest.mark.machine("four", "gpu all memory 32768")
def test_a_pool_of_workers_leaves_each_gpu_nearly_whole(machine):
    code = """
        import gpulease, time
        for _ in range(12):
            with gpulease.acquire(quiet=True) as lease:
                allocate(lease.ordinal, 1)()
                time.sleep(0.02)
        pause("done")
    """
    for worker in [Script(machine, code) for _ in range(16)]:
        worker.wait_for("done")
    job = machine.job("-n", 4, job_options=["--memory", "27G"], user=BOB)
    assert job.wait_started() == [0, 1, 2, 3]
    job.finish()
    gpu = until(lambda: (gpu := machine.status()["gpus"][0])["state"] == "free" and gpu)
    assert "in idle contexts of" in gpu["detail"]


@pytest.mark.machine("one", "gpu 0 memory 16384")
def test_a_gpu_crowded_with_idle_contexts_is_not_whole(machine):
    workers = [leave_context(machine) for _ in range(5)]
    assert len(machine.status()["gpus"][0]["processes"]) == 5
    assert "crowded with idle CUDA contexts" in try_once(machine, user=BOB).stderr
    assert try_once(machine, "--vram", "12G", user=BOB).returncode == 0
    job = machine.job(user=BOB)
    job.wait_queued()
    for worker in workers[:2]:
        worker.finish()
    assert job.wait_started() == [0]
