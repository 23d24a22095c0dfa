"""gpulease batch on one machine: leases, logs, failures and the terminal."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest
from rig import ALICE, BOB, until
from rig.detached import await_state, ids, printed_id
from rig.python import python_env


def queue_of(machine, length):
    return until(lambda: len(queue := machine.status()["queue"]) == length and queue)


def test_tasks_fill_the_gpus_and_only_one_waits(machine, tasks):
    tasks.write(*tasks.gated("abcdefgh"))
    batch = machine.start("batch", "tasks.txt")
    tasks.wait_started("abcd")
    queue_of(machine, 1)
    assert len({lease["id"] for lease in machine.status()["leases"]}) == 4
    tasks.open_gate()
    assert batch.wait() == 0
    assert tasks.started() == "abcdefgh"
    assert batch.stderr.startswith("gpulease: 8 of 8 tasks succeeded")
    assert batch.stdout == ""


@pytest.mark.parametrize(
    ("options", "at_once"), [("-j 2", "ab"), ("-n 3", "a"), ("--on 0 --vram 25G", "abc")]
)
def test_the_request_and_jobs_limit_what_runs_at_once(machine, tasks, options, at_once):
    tasks.write(*tasks.gated("abcdef"))
    batch = machine.start("batch", "tasks.txt", *options.split())
    tasks.wait_started(at_once)
    if "-j" not in options:
        queue_of(machine, 1)
    assert len(machine.status()["leases"]) == len(at_once)
    tasks.open_gate()
    assert batch.wait() == 0


@pytest.mark.machine("one")
def test_another_user_gets_a_turn_between_tasks(machine, tasks):
    tasks.write(*tasks.gated("abc"))
    batch = machine.start("batch", "tasks.txt", user=ALICE)
    tasks.wait_started("a")
    other = machine.job(name="z", user=BOB)
    other.wait_queued()
    tasks.open_gate()
    other.wait_started()
    assert tasks.started() == "az"
    assert (other.finish(), batch.wait()) == (0, 0)


def test_each_task_has_a_log_and_a_result(machine, tasks):
    command = 'cat; echo "$GPULEASE_TASK $GPULEASE_ID @UUIDS@"; echo oops >&2'
    tasks.write("true", "# skipped", command)
    assert machine.run("batch", "tasks.txt", input="not for tasks").returncode == 0
    result = tasks.results()[1]
    expected = {"v": 1, "task": 2, "command": command, "outcome": "ok", "exit": 0, "signal": None}
    assert result.items() >= expected.items()
    assert result["started_ms"] <= result["ended_ms"]
    log = tasks.logs / "run-1" / result["log"]
    assert log.read_text() == f"2 {result['lease']} {result['gpus'][0]}\noops\n"
    assert log.parents[1].stat().st_mode & 0o077 == 0


def test_failures_are_summed_up_even_when_quiet(machine, tasks):
    tasks.write("exit 3 # \x1b[2J", "true", "no-such-program", "kill -SEGV $$", "sleep 60")
    batch = machine.run("batch", "-q", "--time", "1s", "tasks.txt")
    assert batch.returncode == 1
    assert tasks.outcomes() == ["failed", "ok", "failed", "failed", "timed_out"]
    *failures, summary = batch.stderr.splitlines()
    assert [line.split(": ")[1] for line in failures] == [
        "task 1 exited with 3",
        "task 3 exited with 127",
        "task 4 died of signal 11",
        "task 5 ran out of time",
    ]
    assert "\x1b" not in batch.stderr
    assert "1 of 5 tasks succeeded, 4 failed" in summary
    assert "command not found" in (tasks.logs / "run-1/tasks/3.log").read_text()


def test_a_summary_names_only_ten_failures(machine):
    lines = machine.run("batch", input="exit 125\n" * 25).stderr.splitlines()
    assert (len(lines), lines[-2]) == (12, "gpulease: and 15 more")


def test_quiet_success_prints_nothing(machine):
    batch = machine.run("batch", "-q", input="echo hello")
    assert (batch.returncode, batch.stdout, batch.stderr) == (0, "", "")


def test_retries_keep_the_log_of_each_attempt(machine, tasks):
    tasks.write('echo "$GPULEASE_ATTEMPT"; [ "$GPULEASE_ATTEMPT" = 2 ]', "false")
    assert machine.run("batch", "--retries", 2, "tasks.txt").returncode == 1
    assert tasks.outcomes() == ["retried", "ok", "retried", "retried", "failed"]
    logs = [tasks.logs / "run-1" / result["log"] for result in tasks.results()[:2]]
    assert [log.read_text() for log in logs] == ["1\n", "2\n"]


@pytest.mark.parametrize("options", [[], ["--late"]])
def test_an_impossible_request_stops_the_batch_and_leaves_no_run(machine, tasks, options):
    tasks.write(*tasks.quick("abc"))
    batch = machine.run("batch", "-n", 5, "tasks.txt", *options)
    assert batch.returncode == 125
    assert batch.stderr == "gpulease: 5 GPUs asked for, but this machine has 4\n"
    assert not list(tasks.logs.iterdir())


@pytest.mark.machine("one")
def test_wait_gives_up_on_others_but_not_on_the_batch_itself(machine, tasks):
    tasks.write(*tasks.quick("abc", "--seconds 0.02"))
    assert machine.run("batch", "-w", 0, "tasks.txt").returncode == 0
    machine.job(name="z").wait_started()
    assert machine.run("batch", "-w", 0, "tasks.txt").returncode == 75
    assert tasks.started() == "abcz"


@pytest.mark.machine("one")
def test_a_wait_is_explained_once_and_labels_hide_commands(machine, tasks):
    holder = machine.job()
    holder.wait_started()
    tasks.write(*["true secret.py --token=secret"] * 3)
    batch = machine.start("batch", "tasks.txt")
    assert queue_of(machine, 1)[0]["label"] == "batch tasks.txt"
    until(lambda: "waiting as" in batch.stderr)
    assert (holder.finish(), batch.wait()) == (0, 0)
    assert batch.stderr.count("waiting as") == 1
    assert b"secret" not in next(machine.state_dir.glob("history-*")).read_bytes()


def test_stdin_is_read_as_it_arrives(machine, tasks):
    batch = machine.start("batch", stdin=subprocess.PIPE, bufsize=0)
    batch.popen.stdin.write(b"simjob --name a\nsimjob --na")
    tasks.wait_started("a")
    batch.popen.stdin.write(b"me b")
    batch.popen.stdin.close()
    assert batch.wait() == 0
    assert tasks.started() == "ab"


def test_editing_the_list_does_not_disturb_its_batch(machine, tasks):
    tasks.write(*tasks.gated("a"), "#" * 50000, *tasks.quick("b"))
    batch = machine.start("batch", "-j1", "tasks.txt")
    tasks.wait_started("a")
    tasks.write("false")
    tasks.open_gate()
    assert batch.wait() == 0
    assert tasks.started() == "ab"


@pytest.mark.unsanitized
def test_a_long_list_costs_few_processes_and_little_memory(machine, tasks):
    def private_kib(pid):
        return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])

    tasks.write(*tasks.gated("abcd"), *(f"echo {'x' * 200} {i}" for i in range(100000)))
    batch = machine.start("batch", "tasks.txt")
    tasks.wait_started("abcd")
    queue_of(machine, 1)
    assert len(batch.descendants()) <= 15
    assert private_kib(batch.pid) * 1024 < tasks.path.stat().st_size / 2


def test_a_task_gets_ctrl_c_once(machine, tasks):
    script = "trap 'echo INT' INT; touch ready; until [ -e go ]; do sleep 0.01; done; exit 1"
    tasks.write(script)
    batch = machine.start("batch", "tasks.txt")
    until((machine.work_dir / "ready").exists)
    batch.signal_group(signal.SIGINT)
    log = tasks.logs / "run-1/tasks/1.log"
    until(log.read_text)
    (machine.work_dir / "go").touch()
    assert batch.wait() == -signal.SIGINT
    assert (log.read_text(), tasks.outcomes()) == ("INT\n", ["interrupted"])


@pytest.mark.machine("one")
def test_cancel_ends_a_running_task_and_a_waiting_one_ends_the_batch(machine, tasks):
    tasks.write(*tasks.gated("abcd"))
    batch = machine.start("batch", "--retries", 1, "tasks.txt")
    tasks.wait_started("a")
    assert machine.run("cancel", *ids(machine, "leases")).returncode == 0
    tasks.wait_started("ab")
    assert machine.run("cancel", queue_of(machine, 1)[0]["id"]).returncode == 0
    until(lambda: "was cancelled" in batch.stderr)
    tasks.open_gate()
    assert batch.wait() == 125
    assert (tasks.started(), tasks.outcomes()) == ("ab", ["cancelled", "ok"])


@pytest.mark.machine("one")
def test_late_starts_only_a_few_tasks_ahead(machine, tasks):
    tasks.write(*(f"touch $GPULEASE_TASK.ready; {task}" for task in tasks.gated("abcdefghij")))
    # Like Python, simjob can load a sanitized hook only with the sanitizer preloaded.
    batch = machine.start("batch", "--late", "tasks.txt", env=python_env(machine))
    queue_of(machine, 4)
    assert (len(tasks.started()), len(list(machine.work_dir.glob("*.ready")))) == (1, 5)
    tasks.open_gate()
    assert batch.wait() == 0
    assert [len(result["gpus"]) for result in tasks.results()] == [1] * 10


def test_a_late_task_that_never_calls_cuda_needs_no_lease(machine, tasks):
    tasks.write(*["true"] * 6, "exit 125")
    assert machine.run("batch", "--late", "tasks.txt").returncode == 1
    assert tasks.outcomes() == ["ok"] * 6 + ["failed"]
    assert {result["lease"] for result in tasks.results()} == {None}


def test_a_detached_batch_is_one_job(machine, tasks):
    job = printed_id(machine, "batch", "--detach", input="\n".join([*tasks.gated("ab"), "false"]))
    tasks.wait_started("ab")
    tasks.open_gate()
    assert machine.run("wait", job).returncode == 1
    assert "2 of 3 tasks succeeded, 1 failed" in machine.run("logs", job).stdout


def test_a_detached_batch_that_is_cancelled_and_requeued_resumes(machine, tasks):
    tasks.write(*tasks.quick("a"), *tasks.gated("bc"))
    job = printed_id(machine, "batch", "-j1", "--detach", "tasks.txt")
    tasks.path.unlink()
    tasks.wait_started("ab")
    assert machine.run("cancel", job).returncode == 0
    await_state(machine, job, "cancelled")
    tasks.open_gate()
    assert machine.run("requeue", job).returncode == 0
    assert machine.run("wait", job).returncode == 0
    assert tasks.started() == "abbc"


def test_a_terminal_gets_a_bar_with_the_time_left(machine, tasks):
    tasks.write("true", *tasks.gated("a"))
    terminal, device = pty.openpty()
    os.set_blocking(terminal, False)
    batch = machine.start("batch", "tasks.txt", stderr=device, env={"TERM": "xterm"})
    with open(terminal, "rb", buffering=0) as screen, open(device):
        seen = bytearray()
        until(lambda: seen.extend(screen.read() or b"") or b"] 1/2, 1 running, " in seen)
        tasks.open_gate()
        assert batch.wait() == 0
        until(lambda: seen.extend(screen.read() or b"") or b"\r\x1b[Kgpulease: 2 of 2" in seen)
    assert b"s left" in seen


@pytest.mark.machine("one")
@pytest.mark.parametrize(
    ("send", "number"), [("signal_group", signal.SIGTSTP), ("signal", signal.SIGSTOP)]
)
def test_a_stopped_batch_is_passed_and_goes_on_later(machine, tasks, send, number):
    holder = machine.job(name="h")
    holder.wait_started()
    tasks.write(*tasks.quick("a"))
    batch = machine.start("batch", "tasks.txt")
    queue_of(machine, 1)
    passer = machine.job(name="p")
    passer.wait_queued()
    getattr(batch, send)(number)
    os.waitpid(batch.pid, os.WUNTRACED)
    holder.finish()
    passer.wait_started()
    passer.finish()
    assert tasks.started() == "hp"
    getattr(batch, send)(signal.SIGCONT)
    assert batch.wait() == 0


def test_detach_refuses_at_once_what_could_never_run(machine, tasks):
    tasks.write("true")
    result = machine.run("batch", "--detach", "-n", 5, "tasks.txt")
    assert (result.returncode, result.stdout) == (125, "") and "has 4" in result.stderr


def test_another_users_run_in_a_shared_folder_is_left_alone(machine, tasks):
    tasks.write("true")
    tasks.path.chmod(0o644)
    tasks.logs.mkdir(parents=True)
    tasks.logs.parent.chmod(0o777)
    tasks.logs.chmod(0o777)
    assert machine.run("batch", "tasks.txt", user=ALICE).returncode == 0
    assert "another user's" in machine.run("batch", "--resume", "tasks.txt").stderr
    assert "run-2" in machine.run("batch", "tasks.txt", user=BOB).stderr
    assert "run-1" in machine.run("batch", "--resume", "tasks.txt", user=ALICE).stderr


def test_two_users_share_a_working_folder(machine, tasks):
    tasks.write("true")
    tasks.path.chmod(0o644)
    for user in ALICE, BOB:
        assert machine.run("batch", "tasks.txt", user=user, umask=0o022).returncode == 0
    assert machine.run("batch", "--resume", "--dry-run", "tasks.txt", user=BOB).stdout == ""


def test_lists_of_one_name_in_two_folders_are_resumed_apart(machine):
    for name in "ab":
        (machine.work_dir / name).mkdir()
        (machine.work_dir / name / "list").write_text(f"echo {name} >> ran")
        assert machine.run("batch", f"{name}/list").returncode == 0
    assert machine.run("batch", "--resume", machine.work_dir / "a/list").returncode == 0
    assert (machine.work_dir / "ran").read_text() == "a\nb\n"


def test_an_option_among_a_grids_values_gets_a_warning(machine):
    result = machine.run("batch", "--dry-run", "--", "echo", ":::", "a", "--vram", "10G")
    assert "--vram is taken as a value" in result.stderr


@pytest.mark.machine("one")
def test_the_batch_says_what_its_tasks_have_left_on_the_gpus(machine, tasks):
    tasks.write("setsid -f sleep 600", *tasks.quick("a"))
    batch = machine.start("batch", "-q", "tasks.txt")
    pid = until(lambda: re.search(r"task 1 has left sleep \(pid (\d+)\) running", batch.stderr))[1]
    assert "--kill-leftovers" in batch.stderr
    assert tasks.started() == ""
    os.kill(int(pid), signal.SIGTERM)
    assert (batch.wait(), tasks.outcomes()) == (0, ["ok", "ok"])
    assert machine.run("batch", "--kill-leftovers", "tasks.txt").returncode == 0


def run_with_few_processes(machine, tasks, count):
    """As a user who has no process outside this test."""
    tasks.path.chmod(0o644)
    command = ["prlimit", f"--nproc={count}", "gpulease", "batch", "tasks.txt"]
    return machine.execute(*command, user=1_000_000 + os.getpid())


@pytest.mark.parametrize("count", [4, 5, 7, 9])
def test_a_batch_makes_do_with_the_processes_that_it_can_have(machine, tasks, count):
    tasks.write(*["sleep 0.2"] * 6)
    batch = run_with_few_processes(machine, tasks, count)
    assert (batch.returncode, tasks.outcomes()) == (0, ["ok"] * 6), batch


@pytest.mark.unsanitized
def test_a_batch_that_can_have_no_process_fails_no_task(machine, tasks):
    tasks.write("true")
    batch = run_with_few_processes(machine, tasks, 1)
    assert (batch.returncode, tasks.outcomes()) == (125, [])
    assert "ulimit" in batch.stderr
