"""Threads, forks, signals and /proc: what the code in src/os must get right for every caller."""

import resource
import shutil
import signal
import subprocess

import pytest
from rig import ALICE, BOB, until


def send_line(process):
    process.popen.stdin.write(b"\n")
    process.popen.stdin.flush()


@pytest.mark.machine("one")
def test_a_child_forked_during_use_keeps_its_own_wait(machine):
    machine.job().wait_started()
    host = machine.spawn("threaded_host", "fork", stdin=subprocess.PIPE)
    until(lambda: machine.status()["queue"])
    send_line(host)
    host.wait()
    assert host.stdout == "-3\n"


@pytest.mark.machine("mixed")
def test_acquiring_on_mixed_gpus_beside_setenv(machine):
    assert machine.execute("threaded_host", "setenv").stdout == "0\n" * 20


@pytest.mark.machine("one")
def test_starting_mps_beside_setenv(machine):
    for _ in range(5):
        assert machine.execute("threaded_host", "mps").stdout == "0\n"


def test_threads_that_ask_to_use_together_are_restricted_once(machine):
    for _ in range(10):
        ids = machine.execute("threaded_host", "race").stdout.split()
        assert len(ids) > 1 and len(set(ids)) == 1


def test_a_process_in_900_groups_is_alive(machine):
    machine.outsider(0, user=ALICE, extra_groups=range(10**9, 10**9 + 900))
    (process,) = machine.status()["gpus"][0]["processes"]
    assert (process["kind"], process["uid"]) == ("outside", ALICE)


def test_rank_obeys_sigterm_while_the_driver_hangs(machine):
    machine.configure("driver_timeout = 10m")
    machine.set("fault nvml hang")
    env = {"OMPI_COMM_WORLD_LOCAL_RANK": 0, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}
    rank = machine.start("rank", "--", "true", env=env)
    until(lambda: len(rank.descendants()) == 2)
    rank.signal(signal.SIGTERM)
    assert rank.wait() == -signal.SIGTERM


@pytest.mark.machine("one")
def test_a_leftover_keeps_the_lease_whatever_its_name(machine):
    program = shutil.copy(shutil.which("sleep"), machine.work_dir / "gpu-probe")
    script = f"{program} 600 & until grep -q probe /proc/$!/comm; do :; done"
    assert "left gpu-probe" in machine.run("run", "--", "sh", "-c", script).stderr
    assert machine.run("run", "--wait", 0, "--", "true").returncode == 75


def test_a_time_limit_that_cannot_be_set_fails_the_request(machine):
    def forbid_timers():
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (0, 0))

    result = machine.execute("client", "--time=1h", "acquire", preexec_fn=forbid_timers)
    assert result.stdout.startswith("error -9 cannot set a timer for the time limit")
    assert machine.status()["leases"] == []


def test_a_record_cannot_claim_another_users_process(machine):
    outsider = machine.outsider(0, user=ALICE)
    arguments = [machine.uuids[0], outsider.job_pid, "mine", 1, 0]
    forger = machine.spawn("proof_forger", *arguments, user=BOB, stdin=subprocess.PIPE)
    until(lambda: "done" in forger.stdout)
    (process,) = machine.status()["gpus"][0]["processes"]
    assert (process["kind"], process["lease"]) == ("outside", None)
