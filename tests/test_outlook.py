"""What a waiter is told: its latest start, and a hold that it could use."""

import pytest
from rig import ALICE, BOB, CAROL
from rig.detached import printed_id

pytestmark = pytest.mark.machine("one")

HOUR_MS = 3_600_000


def hours_until_start(machine, job):
    """None if it is told no time. A hand-over adds some seconds for each job ahead."""
    entry = job.wait_queued()
    assert ("starts by" in entry["reason"]) == (entry["starts_by_ms"] is not None)
    if entry["starts_by_ms"] is None:
        return None
    assert entry["starts_by_ms"] > min(
        lease["ends_ms"] for lease in machine.status()["leases"] if lease["ends_ms"]
    )
    return round((entry["starts_by_ms"] - machine.status()["now_ms"]) / HOUR_MS, 1)


def start(machine, *request, **options):
    job = machine.job(*request, **options)
    job.wait_started()
    return job


def queue(machine, *request, **options):
    job = machine.job(*request, **options)
    job.wait_queued()
    return job


def test_the_limits_ahead_add_up_until_one_job_has_none(machine):
    start(machine, "--time", "1:00:00")
    jobs = [queue(machine, *request) for request in (["-t2h"], ["-t3h"], [], ["-t1h"])]
    assert [hours_until_start(machine, job) for job in jobs] == [1, 3, 6, None]
    assert ["starts by" in job.stderr for job in jobs] == [True, True, True, False]
    assert "unless new work goes first" in jobs[0].stderr


def test_max_time_is_the_limit_of_jobs_that_name_none(machine):
    machine.configure("max_time = 2h")
    start(machine)
    assert [hours_until_start(machine, queue(machine)) for _ in "ab"] == [2, 4]


def test_a_higher_priority_moves_the_time_of_those_that_it_passes(machine):
    start(machine, "-t1h")
    first, urgent = queue(machine), queue(machine, "-t2h", "--priority", 1)
    assert [hours_until_start(machine, job) for job in (first, urgent)] == [3, 1]


def test_another_users_later_request_counts_only_if_it_may_go_first(machine):
    start(machine, "-t1h", user=ALICE)
    alice, bob = queue(machine, "-t1h", user=ALICE), queue(machine, "-t2h", user=BOB)
    assert [hours_until_start(machine, job) for job in (alice, bob)] == [3, 1]
    queue(machine, user=CAROL)
    assert [hours_until_start(machine, job) for job in (alice, bob)] == [None, 1]


@pytest.mark.machine("four")
def test_each_gpu_counts_and_those_with_no_end_are_left_out(machine):
    machine.outsider(3, "1G")
    for gpu, request in enumerate((["-t1h"], ["-t2h"], [])):
        start(machine, "--on", gpu, *request)
    for request, hours in ((["-n2"], 2), (["-n3"], None), (["--on", 3], None), (["--on", 1], 2)):
        job = queue(machine, *request)
        assert hours_until_start(machine, job) == hours
        machine.run("cancel", job.wait_queued()["id"])
    assert [hours_until_start(machine, queue(machine)) for _ in "abc"] == [1, 2, None]


def test_a_job_in_a_hold_outlasts_the_holds_limit(machine):
    hold = printed_id(machine, "hold", "-t1h")
    waiter = queue(machine)
    assert hours_until_start(machine, waiter) == 1
    start(machine, "--in", hold)
    assert hours_until_start(machine, waiter) is None


def test_a_waiter_behind_its_users_idle_hold_is_told_of_in(machine):
    hold = printed_id(machine, "hold", "-t1h", user=ALICE)
    assert f"--in {hold}" in machine.run("run", "-w0", "true", user=ALICE).stderr
    assert "--in" not in machine.run("run", "-w0", "true", user=BOB).stderr
    start(machine, "--in", hold, user=ALICE)
    assert "--in" not in machine.run("run", "-w0", "true", user=ALICE).stderr
