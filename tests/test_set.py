"""gpulease set."""

import json
import os
import signal

import pytest
from rig import ALICE, BOB, until
from rig.detached import await_state, ids, inspect, keeper_of, printed_id, submit
from rig.python import Script

pytestmark = pytest.mark.machine("one")

UNTIL_GO = ["sh", "-c", "until [ -e go ]; do sleep 0.01; done"]
HOUR_MS = 3_600_000


def change(machine, *args, **options):
    result = machine.run("set", *args, **options)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def refusal(machine, *args, **options):
    result = machine.run("set", *args, **options)
    assert result.returncode == 125, result
    return result.stderr


def limit_ms(lease):
    return pytest.approx(lease["ends_ms"] - lease["started_ms"], abs=2)


def test_a_running_job_gets_more_time_and_a_new_label(machine):
    job = submit(machine, "--time", "2s", *UNTIL_GO)
    old_end_ms = inspect(machine, job)["ends_ms"]
    change(machine, job, "--time", "1:00:00", "--label", "renamed")
    until(lambda: machine.status()["now_ms"] > old_end_ms + 300, "the old limit to pass")
    (lease,) = machine.status()["leases"]
    assert (limit_ms(lease), lease["label"]) == (HOUR_MS, "renamed")
    (machine.work_dir / "go").touch()
    assert machine.run("wait", job).returncode == 0
    assert machine.history()[0]["label"] == "renamed" and "renamed" in machine.run("logs").stdout


def test_a_job_with_no_limit_can_be_given_one(machine):
    job = machine.job()
    change(machine, job.lease()["id"], "-t", "2s")
    assert job.wait() == 124


def test_a_waiter_starts_with_its_new_limit_even_if_it_was_stopped(machine):
    holder = machine.job()
    holder.wait_started()
    waiter = machine.job("--time", "1h")
    waiter_id = waiter.wait_queued()["id"]
    os.kill(waiter.pid, signal.SIGSTOP)
    change(machine, waiter_id, "--time", "2h")
    change(machine, waiter_id, "--priority", 3)
    assert inspect(machine, waiter_id)["time_ms"] == 2 * HOUR_MS
    holder.finish()
    os.kill(waiter.pid, signal.SIGCONT)
    assert limit_ms(waiter.lease()) == 2 * HOUR_MS
    assert inspect(machine, waiter_id)["priority"] == 3


@pytest.mark.parametrize("classes", [1, 30])
def test_a_new_priority_reorders_the_queue(machine, classes):
    submit(machine, *UNTIL_GO)
    priorities = [-(n % classes) for n in range(30)]
    jobs = [
        submit(machine, "--priority", priority, "sh", "-c", f"echo {n} >> order")
        for n, priority in enumerate(priorities)
    ]
    for n, priority in ((20, 5), (0, -100), (10, 5), (25, 7), (25, 0)):
        change(machine, jobs[n], "--priority", priority)
        priorities[n] = priority
    expected = sorted(range(30), key=lambda n: -priorities[n])
    assert ids(machine, "queue") == [jobs[n] for n in expected]
    (machine.work_dir / "go").touch()
    assert machine.run("wait", *jobs).returncode == 0
    assert list(map(int, (machine.work_dir / "order").read_text().split())) == expected


def test_a_new_priority_reorders_a_crowd_too(machine):
    submit(machine, *UNTIL_GO)
    jobs = [submit(machine, "sh", "-c", f"echo {n} >> order") for n in range(70)]
    change(machine, jobs[60], "--priority", 1)
    assert inspect(machine, jobs[60])["priority"] == 1
    until(lambda: "behind" not in inspect(machine, jobs[60])["reason"], "it to move up")
    (machine.work_dir / "go").touch()
    assert machine.run("wait").returncode == 0
    assert (machine.work_dir / "order").read_text().split()[:2] == ["60", "0"]


def test_in_a_crowd_a_change_arrives_though_nobody_waits_for_it(machine):
    job = machine.job("--time", "1h")
    job.wait_started()
    waiter = Script(machine, "import gpulease; gpulease.acquire()").process
    (first,) = until(lambda: ids(machine, "queue"))
    for _ in range(70):
        submit(machine, "true")
    change(machine, job.lease()["id"], "--time", "2h")
    until(lambda: limit_ms(job.lease()) == 2 * HOUR_MS)
    # So many changes would bring a count of one byte back to where it began.
    waiter.signal(signal.SIGSTOP)
    change(machine, *[first] * 256, "--label", "renamed")
    waiter.signal(signal.SIGCONT)
    until(lambda: "renamed" in [entry["label"] for entry in machine.status()["queue"]])
    assert machine.run("cancel", "--mine").returncode == 0


def test_a_pending_job_keeps_its_place_and_its_changes_outlast_a_requeue(machine):
    first = submit(machine, *UNTIL_GO)
    second = submit(machine, "--after", first, "sleep", 600)
    third = submit(machine, "--after", second, "true")
    change(machine, second, "--time", "3h", "--priority", 4)
    change(machine, second, "--label", "later")
    assert inspect(machine, second)["state"] == "pending"
    (machine.work_dir / "go").touch()
    for _ in "ab":
        await_state(machine, second, "running")
        job = inspect(machine, second)
        assert (limit_ms(job), job["priority"], job["label"]) == (3 * HOUR_MS, 4, "later")
        assert inspect(machine, third)["state"] == "pending"
        machine.run("cancel", second)
        machine.run("wait", third)
        assert machine.run("requeue", second, third).returncode == 0


def test_a_late_job_is_changed_before_it_has_asked(machine):
    script = f"{UNTIL_GO[2]}; simjob; sleep 600"
    job = submit(machine, "--late", "sh", "-c", script)
    change(machine, job, "--time", "1h")
    (machine.work_dir / "go").touch()
    until(lambda: inspect(machine, job)["ends_ms"], "its lease to have the limit")
    assert limit_ms(inspect(machine, job)) == HOUR_MS


def test_ranks_start_with_what_was_set_while_their_job_waited(machine):
    holder = machine.job()
    holder.wait_started()
    place = {"OMPI_COMM_WORLD_LOCAL_SIZE": 1, "OMPI_COMM_WORLD_LOCAL_RANK": 0}
    place |= {"OMPI_COMM_WORLD_SIZE": 1, "OMPI_COMM_WORLD_RANK": 0}
    rank = machine.simjob(launcher=["gpulease", "rank", "--"], name="new", env=place)
    (job,) = until(lambda: ids(machine, "queue"), "the job to wait")
    change(machine, job, "--time", "1h", "--label", "new")
    holder.finish()
    rank.wait_started()
    assert limit_ms(rank.lease()) == HOUR_MS


def test_a_detached_batch_passes_changes_on_to_its_tasks(machine):
    (machine.work_dir / "list").write_text(f"{UNTIL_GO[2]}\ntrue\nsleep 600\n")
    batch = printed_id(machine, "batch", "--detach", "--priority=2", "-t1h", "list")

    def tasks():
        status = machine.status()
        shown = [
            machine.run("status", "--json", t["id"]) for t in status["leases"] + status["queue"]
        ]
        jobs = [json.loads(result.stdout or "{}") for result in shown]
        return [tuple(map(job.get, ("state", "time_ms", "priority", "label"))) for job in jobs]

    until(lambda: len(tasks()) > 1, "a task to wait")
    change(machine, batch, "-t2h", "--label", "sweep")
    changed = (2 * HOUR_MS, 2, "sweep")
    until(lambda: set(tasks()) == {("running", *changed), ("queued", *changed)}, tasks)
    change(machine, batch, "--priority", 7)
    (machine.work_dir / "go").touch()
    for _ in "ab":
        until(lambda: tasks() == [("running", 2 * HOUR_MS, 7, "sweep")], tasks)
        machine.run("cancel", batch)
        assert machine.run("requeue", batch).returncode == 0


def test_a_hold_is_extended_up_to_max_time(machine):
    machine.configure("max_time = 2h")
    hold = printed_id(machine, "hold", "-t1h")
    assert "max_time" in refusal(machine, hold, "-t3h", "--label", "lost")
    change(machine, hold, "-t2h")
    (lease,) = machine.status()["leases"]
    assert (limit_ms(lease), lease["label"]) == (2 * HOUR_MS, "hold")


def test_a_library_holder_takes_changes_from_python(machine):
    code = """
        import gpulease, time
        lease = gpulease.acquire(time="2s")
        gpulease.change(lease.id, time="1h", label="kept")
        time.sleep(2.2)
        job = gpulease.status(lease.id[:5])
        print(job["time_ms"], job["label"])
        try:
            gpulease.change(lease.id, priority="high")
        except gpulease.InvalidRequest:
            print("refused")
        gpulease.change(lease.id, time="6s")
        time.sleep(600)
    """
    assert Script(machine, code).finish(-signal.SIGTERM) == [str(HOUR_MS), "kept", "refused"]


def test_only_the_owner_and_root_may_change_a_job(machine):
    job = submit(machine, *UNTIL_GO, user=ALICE)
    assert "only they or root" in refusal(machine, job, "--label", "bob", user=BOB)
    change(machine, job, "--label", "root")
    assert machine.status()["leases"][0]["label"] == "root"


def test_what_cannot_be_changed_is_refused_with_the_cause(machine):
    ended = submit(machine, "true")
    machine.run("wait", ended)
    job = submit(machine, *UNTIL_GO)
    rows = [
        ([job], "needs an id and"),
        (["-t1h"], "needs an id and"),
        ([job, "-t1:30"], "write 1h30m or 1m30s"),
        ([job, "-t1ms"], "counts from its start"),
        ([job, "--label", "x" * 128], "127 bytes"),
        ([job, "--vram", "1G"], "not an option"),
        ([ended, "-t1h"], "already ended"),
        (["00000001", "-t1h"], "not waiting or running"),
    ]
    for args, cause in rows:
        assert cause in refusal(machine, *args)
    assert inspect(machine, job)["time_ms"] is None
    change(machine, job, "--label", "x" * 127)
    assert inspect(machine, job)["label"] == "x" * 127
    until(lambda: machine.run("status", job).stdout.count("running"), "it to run")
    os.kill(keeper_of(machine, job), signal.SIGKILL)
    assert "has not taken the change" in refusal(machine, job, "-t1h")
