"""This version and the released one share a queue, and this one opens what that one stored."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

import pytest
from rig import ALICE, BOB, until

RELEASED = "6563a89"
ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def released(build):
    """The released command. It is built once from the repository's history, and kept in build/."""
    folder = ROOT / "build" / f"released-{RELEASED}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return install_released(folder, build / "released")


def install_released(folder, prefix):
    if not (folder / "build/lib/gpulease/hook.so").exists():
        command = ["git", "-C", ROOT, "archive", RELEASED]
        archive = subprocess.run(command, capture_output=True, check=False)
        if archive.returncode:
            pytest.skip(f"this copy of the repository does not have commit {RELEASED}")
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        options = ["-GNinja", "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=Debug"]
        subprocess.run(["cmake", "-S", folder, "-B", folder / "build", *options], check=True)
        subprocess.run(["cmake", "--build", folder / "build"], check=True)
    subprocess.run(["cmake", "--install", folder / "build", "--prefix", prefix], check=True)
    return prefix / "bin/gpulease"


@pytest.fixture(params=["old first", "new first"])
def versions(request, released, build):
    both = [released, build / "bin/gpulease"]
    return both if request.param == "old first" else both[::-1]


def job(machine, command, *request, **options):
    job_options = ["--share"] if "--vram" in request else []
    name = f"job{os.urandom(4).hex()}"
    launcher = [command, "run", "--label", name, *request, "--"]
    return machine.simjob(*job_options, launcher=launcher, name=name, **options)


def read_json(machine, command, *arguments, **options):
    result = machine.execute(command, *arguments, "--json", **options)
    assert result.returncode == 0, result
    return json.loads(result.stdout)


@pytest.mark.machine("one")
def test_jobs_of_both_take_turns(machine, versions):
    jobs = [job(machine, versions[0])]
    jobs[0].wait_started()
    for turn in (1, 0, 1):
        jobs.append(job(machine, versions[turn]))
        jobs[-1].wait_queued()
    for command in versions:
        status = read_json(machine, command, "status")
        assert (len(status["leases"]), len(status["queue"])) == (1, 3)
    for each in jobs:
        each.wait_started()
        each.finish()
    assert [each.returncode for each in jobs] == [0] * 4


@pytest.mark.machine("one")
def test_promises_of_both_add_up(machine, versions):
    job(machine, versions[0], "--vram", "50G", user=ALICE).wait_started()
    job(machine, versions[1], "--vram", "20G", user=BOB).wait_started()
    for command in versions:
        assert machine.execute(command, "run", "--vram", "20G", "-w0", "true").returncode == 75


@pytest.mark.machine("one")
def test_each_cancels_and_nests_in_the_other(machine, versions):
    hold = machine.execute(versions[0], "hold", "--time", "1h").stdout.strip()
    assert machine.execute(versions[1], "run", "--in", hold, "-w0", "simjob").returncode == 0
    waiter = job(machine, versions[0])
    waiter.wait_queued()
    assert machine.execute(versions[1], "cancel", "--mine").returncode == 0
    assert waiter.wait() == 125
    assert machine.status()["leases"] == []


@pytest.mark.machine("one")
def test_each_takes_over_from_a_killed_job_of_the_other(machine, versions):
    first = job(machine, versions[0])
    first.wait_started()
    second = job(machine, versions[1])
    second.wait_queued()
    first.kill()
    assert second.wait_started() == [0]


def test_history_opens_whole(machine, versions):
    machine.execute(versions[0], "run", "--label", "größe", "-n2", "true")
    machine.execute(versions[0], "run", "--vram", "1G", "false")
    report = read_json(machine, versions[1], "report")
    assert (report["total"]["leases"], report["total"]["failures"]) == (2, 1)
    assert (report["damaged_lines"], report["newer_lines"]) == (0, 0)
    assert {row["name"] for row in report["labels"]} == {"größe", "false"}


@pytest.mark.skipif(os.geteuid() != 0, reason="draining needs root")
def test_drains_hold(machine, versions):
    machine.execute(versions[0], "drain", 1, "--reason", "new fan")
    gpu = read_json(machine, versions[1], "status")["gpus"][1]
    assert (gpu["state"], gpu["detail"]) == ("drained", "new fan")


def test_stored_jobs_can_be_read_and_run_again(machine, versions):
    script = "echo $GPULEASE_VRAM $CUDA_VISIBLE_DEVICES; exit 3"
    request = ["--vram", "2G", "--on", 2, "--time", "90s"]
    stored = machine.execute(versions[0], "submit", *request, "sh", "-c", script).stdout.strip()
    assert machine.execute(versions[1], "wait", stored).returncode == 3
    assert machine.execute(versions[1], "requeue", stored).returncode == 0
    assert machine.execute(versions[1], "wait", stored).returncode == 3
    log = machine.execute(versions[1], "logs", stored).stdout
    assert log.count(f"{2 << 30} 2\n") == 2


def test_a_batch_resumes(machine, released):
    (machine.work_dir / "list").write_text("echo a >> ran\necho b >> ran; test -e ready\n")
    assert machine.execute(released, "batch", "-j1", "list").returncode == 1
    (machine.work_dir / "ready").touch()
    assert machine.run("batch", "--retry-failed", "list").returncode == 0
    until(lambda: (machine.work_dir / "ran").read_text() == "a\nb\nb\n")
