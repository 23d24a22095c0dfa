"""status ID and --mine, starts of ids, and the forms of wait, logs and submit that need no id."""

import json
import re
from pathlib import Path

import pytest
from rig import ALICE, BOB, GIB, until
from rig.detached import await_state, inspect, printed_id, states, submit
from rig.python import Script

pytestmark = pytest.mark.machine("one")

UNTIL_GO = "until [ -e go ]; do sleep 0.01; done"


def go(machine):
    (machine.work_dir / "go").touch()


def facts(machine, job, **options):
    lines = machine.run("status", job, **options).stdout.splitlines()
    return {line[:10].strip(): line[10:] for line in lines}


def test_a_running_job_shows_its_request_gpus_and_memory_now_and_at_its_peak(machine):
    code = "free = allocate(0, 3); allocate(0, 1); free(); pause('ready')"
    script = Script(machine, code, "gpulease", "run", "--vram", "6G", "-t90m", "--")
    script.wait_for("ready")
    job = inspect(machine, machine.status()["leases"][0]["id"])
    assert (job["state"], job["gpus"], job["indices"]) == ("running", machine.uuids, [0])
    assert (job["used_bytes"] // GIB, job["peak_bytes"] // GIB) == (1, 4)
    shown = facts(machine, job["id"])
    assert shown["request"] == "--share --gpus 1 --vram 6G --time 1h30m"
    assert re.fullmatch(r"1\S* GiB now, 4\S* GiB at its peak, 6 GiB promised", shown["memory"])
    script.finish()
    ended = inspect(machine, job["id"][:6])
    assert (ended["state"], ended["peak_bytes"]) == ("succeeded", job["peak_bytes"])
    assert ended.keys() == job.keys()


def test_only_the_owner_learns_the_command_folder_and_log(machine):
    running = machine.job(job_options=["--name", "secret"], user=ALICE).lease()["id"]
    until(machine.starts, "the job's start")
    waiting = machine.job(job_options=["--name", "secret"], user=ALICE).wait_queued()["id"]
    detached = submit(machine, "echo", "it's secret", "", user=ALICE)
    for job in (running, waiting, detached):
        own = inspect(machine, job, user=ALICE)
        assert "secret" in " ".join(own["command"]) and own["folder"] == str(machine.work_dir)
        for other in (BOB, None):
            seen = inspect(machine, job, user=other)
            assert [seen[key] for key in ("command", "folder", "log")] == [None] * 3
            assert (seen["uid"], seen["state"]) == (ALICE, own["state"])
    shown = facts(machine, detached, user=ALICE)
    assert shown["command"] == r"echo 'it'\''s secret' ''" and shown["waits"].endswith("0 leased")
    assert shown["log"].endswith(f"/{detached}.log")
    shared = [path for path in machine.state_dir.rglob("*") if path.is_file()]
    assert not any(b"secret" in path.read_bytes() for path in shared)


def test_detached_jobs_are_shown_before_they_queue_and_after_they_end(machine):
    first = submit(machine, "sh", "-c", f"{UNTIL_GO}; exit 3")
    second = submit(machine, "--after", first, "--on", 0, "true")
    shown = facts(machine, second)
    assert (shown["state"], shown["after"]) == ("pending", first) and "--on 0" in shown["request"]
    go(machine)
    machine.run("wait", second)
    assert facts(machine, first)["state"] == "failed with status 3"
    assert inspect(machine, first)["gpus"] == machine.uuids
    assert inspect(machine, second)["state"] == "skipped"
    assert "is not waiting, running" in machine.run("status", "00000001").stderr


def test_a_detached_batch_shows_its_progress(machine):
    (machine.work_dir / "list").write_text(f"true\nfalse\n{UNTIL_GO}\ntest -z $GPULEASE_BATCH\n")
    batch = printed_id(machine, "batch", "--detach", "-j1", "list")
    midway = {"tasks": 4, "succeeded": 1, "failed": 1, "running": 1}
    until(lambda: inspect(machine, batch)["progress"] == midway, "the third task")
    go(machine)
    machine.run("wait", batch)
    assert facts(machine, batch)["tasks"] == "3 of 4 succeeded, 1 failed"


@pytest.mark.unsanitized
def test_in_a_crowd_only_the_one_record_is_read(machine):
    holder = machine.job(job_options=["--memory", "2G"])
    holder.wait_started()
    jobs = [submit(machine, "true") for _ in range(70)]
    assert inspect(machine, jobs[-1])["reason"] == "behind 69 like it; GPU 0 leased"
    assert inspect(machine, holder.lease()["id"])["used_bytes"] // GIB == 2
    for words in (["status"], ["set", "--label", "new"]):
        traced = machine.execute("strace", "-etrace=openat", "gpulease", *words, jobs[40][:7])
        assert traced.returncode == 0
        assert [job for job in jobs if job in traced.stderr] == [jobs[40]]


def test_mine_leaves_out_other_users_leases_and_waiters(machine):
    own, other = submit(machine, "sleep", 600, user=ALICE), submit(machine, "true", user=BOB)
    text = machine.run("status", "--mine", user=ALICE).stdout
    assert own in text and other not in text
    status = json.loads(machine.run("status", "--mine", "--json", user=BOB).stdout)
    assert (status["leases"], [waiter["id"] for waiter in status["queue"]]) == ([], [other])


def test_a_start_of_an_id_will_do_everywhere(machine):
    hold = printed_id(machine, "hold", "-t1h")
    first = submit(machine, "--in", hold[:6].upper(), "echo", "hello")
    second = submit(
        machine, "--in", hold[:6], "--after", first[:6], "--after-any", first[:7], "true"
    )
    assert machine.run("wait", second[:6]).returncode == 0
    assert machine.run("logs", first[:6]).stdout == "hello\n"
    assert machine.run("requeue", first[:6]).stdout == f"{first}\n"
    assert machine.run("set", hold[:6], "-t2h").returncode == 0
    assert machine.run("cancel", hold[:6]).returncode == 0


def test_an_ambiguous_start_is_refused_with_the_candidates(machine):
    jobs = {}
    while (job := submit(machine, "sleep", 600))[0] not in jobs:
        jobs[job[0]] = job
    for command in ("status", "cancel", "wait", "logs", "requeue"):
        result = machine.run(command, job[0])
        assert result.returncode == 125 and job in result.stderr and jobs[job[0]] in result.stderr
    assert "cancelled" not in states(machine).values()


def test_wait_with_no_id_waits_for_all_and_for_what_they_submit(machine):
    assert machine.run("wait").returncode == 0
    machine.run("wait", submit(machine, "false"))
    submit(machine, "sh", "-c", f"{UNTIL_GO}; gpulease submit sh -c 'sleep 0.2; touch last'")
    submit(machine, "sh", "-c", "exit 5")
    waiting = machine.start("wait")
    locks = Path("/proc/locks").read_text
    until(lambda: re.search(rf"-> FLOCK +\w+ +READ +{waiting.pid} ", locks()), "wait to block")
    go(machine)
    assert waiting.wait() == 5 and (machine.work_dir / "last").exists()


def test_a_job_that_calls_wait_does_not_wait_for_itself(machine):
    assert machine.run("wait", submit(machine, "gpulease", "wait")).returncode == 0


def test_logs_follows_the_latest_job_by_default(machine):
    assert "no detached job" in machine.run("logs", "-f").stderr
    submit(machine, "echo", "old")
    submit(machine, "sh", "-c", f"echo new; {UNTIL_GO}; echo end")
    following = machine.start("logs", "-f")
    until(lambda: following.stdout, "the first line")
    go(machine)
    assert (following.wait(), following.stdout) == (0, "new\nend\n")


def test_after_any_runs_whatever_the_result(machine):
    failing = submit(machine, "sh", "-c", f"{UNTIL_GO}; false")
    cancelled = submit(machine, "true")
    job = submit(machine, "--after-any", failing, "--after-any", cancelled, "true")
    strict = submit(machine, "--after-any", cancelled, "--after", failing, "true")
    machine.run("cancel", cancelled)
    assert states(machine)[job] == "pending"
    go(machine)
    await_state(machine, job, "succeeded")
    await_state(machine, strict, "skipped")


def test_help_groups_the_commands_with_the_everyday_ones_first(machine):
    groups = machine.run("--help").stdout.split("\n\n")[2:-1]
    assert all(re.match(r"[A-Z].*:\n  [a-z]", group) for group in groups) and len(groups) == 5
    assert re.findall(r"^  (\w+)", groups[0], re.MULTILINE) == ["run", "status", "batch", "cancel"]
