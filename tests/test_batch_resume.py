"""A batch that is stopped or killed loses no task, and repeats none."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from rig import until
from rig.python import python_env


def resume(machine, *options):
    return machine.run("batch", "--resume", "tasks.txt", *options)


@pytest.fixture
def halfway(machine, tasks):
    """A batch whose task a has finished, b and c run, d waits and e has not been read."""
    machine.load("four", "gpus 2")
    tasks.write(*tasks.quick("a"), *tasks.gated("bcde"))
    batch = machine.start("batch", "tasks.txt")
    tasks.wait_started("abc")
    until(lambda: machine.status()["queue"] and tasks.outcomes() == ["ok"])
    return batch


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_tasks_and_leaves_them_for_resume(
    machine, tasks, halfway, number, to_group
):
    (halfway.signal_group if to_group else halfway.signal)(number)
    assert halfway.wait() == -number
    assert "1 of 5 tasks succeeded" in halfway.stderr
    assert machine.status()["leases"] == machine.status()["queue"] == []
    tasks.open_gate()
    assert resume(machine).returncode == 0
    # The waiting task may take a GPU that the signal has freed, just before it hears of it.
    assert tasks.started() in ("abbccde", "abbccdde")


def test_sigterm_reaches_what_a_shell_has_started(machine, tasks):
    tasks.write(tasks.gated("a")[0] + "; true")
    batch = machine.start("batch", "--retries", 3, "tasks.txt")
    tasks.wait_started("a")
    batch.signal(signal.SIGTERM)
    assert batch.wait() == -signal.SIGTERM
    assert tasks.outcomes() == ["interrupted"]


def test_a_task_that_exits_0_on_the_signal_is_run_again(machine, tasks):
    tasks.write("trap 'exit 0' TERM; " + tasks.gated("a")[0])
    batch = machine.start("batch", "tasks.txt")
    tasks.wait_started("a")
    batch.signal(signal.SIGTERM)
    assert batch.wait() == -signal.SIGTERM
    assert [(r["outcome"], r["exit"]) for r in tasks.results()] == [("interrupted", 0)]
    tasks.open_gate()
    assert (resume(machine).returncode, tasks.started()) == (0, "aa")


FALLS_BACK = """
import ctypes, signal
signal.signal(signal.SIGTERM, lambda *_: None)
print("gpu" if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0 else "cpu")
"""


@pytest.mark.machine("one")
@pytest.mark.parametrize("send", ["signal", "signal_group"])
def test_a_queued_late_task_that_handles_sigterm_is_interrupted(machine, tasks, send):
    holder = machine.job()
    holder.wait_started()
    (machine.work_dir / "train.py").write_text(FALLS_BACK)
    tasks.write(f"{sys.executable} train.py")
    batch = machine.start("batch", "--late", "tasks.txt", env=python_env(machine))
    until(lambda: machine.status()["queue"])
    getattr(batch, send)(signal.SIGTERM)
    assert batch.wait() == -signal.SIGTERM
    assert tasks.outcomes() == ["interrupted"]
    holder.finish()
    assert machine.run("batch", "--resume", "tasks.txt", env=python_env(machine)).returncode == 0
    assert (tasks.logs / "run-1/tasks/1.2.log").read_text() == "gpu\n"


def test_tasks_outlive_a_killed_batch_and_are_recorded(machine, tasks, halfway):
    halfway.signal(signal.SIGKILL)
    until(lambda: not machine.status()["queue"])
    tasks.open_gate()
    until(lambda: tasks.outcomes() == ["ok"] * 3)
    assert resume(machine).returncode == 0
    assert tasks.started() == "abcde"


def test_resume_goes_on_beside_tasks_that_still_run(machine, tasks, halfway):
    halfway.signal(signal.SIGKILL)
    until(lambda: not machine.status()["queue"])
    machine.set("gpus 4")
    again = machine.start("batch", "--resume", "tasks.txt")
    tasks.wait_started("abcde")
    tasks.open_gate()
    assert again.wait() == 0
    assert "5 of 5 tasks succeeded" in again.stderr
    assert tasks.started() == "abcde"


def test_a_task_that_outlives_its_keeper_is_run_again_only_after_its_end(machine, tasks):
    tasks.write(*tasks.gated("a"))
    batch = machine.start("batch", "tasks.txt")
    tasks.wait_started("a")
    os.kill(batch.descendants()[0], signal.SIGKILL)
    assert batch.wait() == 1
    tasks.write(*tasks.gated("a"), *tasks.quick("b"))
    again = machine.start("batch", "--resume", "tasks.txt")
    until(lambda: tasks.outcomes() == ["ok"])
    assert tasks.started() == "ab"
    tasks.open_gate()
    assert again.wait() == 0
    assert tasks.started() == "aab"


@pytest.mark.parametrize("tasks_first", [False, True])
def test_nothing_is_lost_when_every_process_is_killed(machine, tasks, halfway, tasks_first):
    if tasks_first:
        for start in machine.starts():
            if start["name"] != "a":
                os.kill(start["pid"], signal.SIGKILL)
        tasks.wait_started("abcde")
    halfway.signal_group(signal.SIGKILL)
    until(lambda: not machine.status()["leases"])
    tasks.open_gate()
    assert resume(machine).returncode == 0
    assert [r["task"] for r in tasks.results() if r["outcome"] == "ok"] == [1, 2, 3, 4, 5]
    assert tasks.started().count("a") == 1


@pytest.mark.parametrize("options", [[], ["--part=2/2"]])
def test_a_second_batch_on_the_same_log_is_refused(machine, halfway, options):
    second = resume(machine, *options)
    assert second.returncode == 125
    assert "another batch is at work" in second.stderr


def test_resume_follows_tasks_through_an_edit(machine, tasks):
    tasks.write(*tasks.quick("aba"))
    assert machine.run("batch", "tasks.txt").returncode == 0
    tasks.write("# new", *tasks.quick("caaab"))
    assert resume(machine, "--dry-run").stdout == "simjob --name c\nsimjob --name a\n"
    assert resume(machine).returncode == 0
    assert tasks.started() == "aaabc"
    assert len({result["log"] for result in tasks.results()}) == 5


def test_failures_stand_until_they_are_retried(machine, tasks):
    tasks.write("simjob --name a && test -e fixed", *tasks.quick("b"))
    assert machine.run("batch", "tasks.txt").returncode == 1
    (machine.work_dir / "fixed").touch()
    again = resume(machine)
    assert (again.returncode, tasks.started()) == (1, "ab")
    assert "task 1 exited with 1" in again.stderr
    assert (resume(machine, "--retry-failed").returncode, tasks.started()) == (0, "aab")
    assert (resume(machine).returncode, tasks.started()) == (0, "aab")


def test_a_resume_has_the_runs_own_request_unless_another_is_given(machine, tasks):
    tasks.write('echo "${GPULEASE_VRAM:-0} $CUDA_VISIBLE_DEVICES" > seen; false')

    def run(*options):
        assert machine.run("batch", *options, "tasks.txt").returncode == 1
        size, gpus = (machine.work_dir / "seen").read_text().split()
        return int(size) >> 30, gpus

    assert run("--vram", "5G", "--on", 2) == (5, "2")
    assert run("--retry-failed") == (5, "2")
    assert run("--retry-failed", "--on", 3, "--time", "1h") == (5, "3")
    assert run("--retry-failed", "--vram", "9G")[0] == 9
    assert run("--retry-failed")[0] == 9
    assert run("--retry-failed", "-n", 1)[0] == 0


def test_a_resume_has_the_runs_own_shell_and_retries(machine, tasks):
    tasks.write('echo "${BASH_VERSION:-dash}" >> seen; false')
    assert machine.run("batch", "--shell", "dash", "--retries", 1, "tasks.txt").returncode == 1
    assert resume(machine, "--retry-failed").returncode == 1
    assert resume(machine, "--retry-failed", "--retries", 0).returncode == 1
    assert (machine.work_dir / "seen").read_text() == "dash\n" * 5


@pytest.mark.parametrize("option", ["--resume", "--retry-failed"])
def test_a_resume_with_no_list_says_what_is_missing(machine, option):
    assert machine.run("batch", input="false").returncode == 1
    terminal, device = pty.openpty()
    with open(terminal), open(device):
        for stdin in subprocess.DEVNULL, device:
            result = machine.run("batch", option, stdin=stdin)
            assert result.returncode == 125
            assert "there is no list to resume" in result.stderr


def test_a_resume_tells_equal_lines_apart_by_their_setup(machine, tasks):
    tasks.write("N=a", "simjob --name $N")
    assert machine.run("batch", "tasks.txt").returncode == 0
    tasks.write("N=b", "simjob --name $N")
    assert (resume(machine).returncode, resume(machine).returncode) == (0, 0)
    assert tasks.started() == "ab"


def test_a_rerun_keeps_the_earlier_logs_and_either_can_be_resumed(machine, tasks):
    tasks.write("echo $$")
    for _ in range(2):
        assert machine.run("batch", "tasks.txt").returncode == 0
    assert len({log.read_text() for log in tasks.logs.glob("run-*/tasks/1.log")}) == 2
    tasks.write("echo $$", "true")
    assert resume(machine).returncode == 0
    assert (len(tasks.results(1)), len(tasks.results(2))) == (1, 2)
    assert machine.run("batch", "tasks.txt", "--logs", tasks.logs / "run-1").returncode == 125
    assert resume(machine, "--logs", tasks.logs / "run-1").returncode == 0
    assert len(tasks.results(1)) == 2


def test_a_grid_resumes_with_more_values(machine, tasks):
    for values in "ab", "cab":
        assert not machine.run(
            "batch", "--resume", "--", "simjob", "--name", ":::", *values
        ).returncode
    assert tasks.started() == "abc"


def test_a_torn_last_line_costs_only_its_own_task(machine, tasks):
    tasks.write(*tasks.quick("ab"))
    machine.run("batch", "-j1", "tasks.txt")
    log = tasks.logs / "run-1/results.jsonl"
    log.write_bytes(log.read_bytes()[:-20])
    assert resume(machine).returncode == resume(machine).returncode == 0
    assert tasks.started() == "abb"


def test_results_of_a_newer_format_are_refused(machine, tasks):
    tasks.write("true")
    machine.run("batch", "tasks.txt")
    (tasks.logs / "run-1/results.jsonl").write_text('{"v": 2}\n')
    again = resume(machine)
    assert again.returncode == 125
    assert "newer gpulease" in again.stderr


def test_keys_are_as_documented(machine, tasks):
    def fnv1a(text):
        value = 0xCBF29CE484222325
        for byte in text.encode():
            value = (value ^ byte) * 0x100000001B3 % 2**64
        return f"{value:016x}"

    tasks.write("true", "true")
    machine.run("batch", "tasks.txt")
    assert [result["key"] for result in tasks.results()] == [fnv1a("true"), fnv1a("true\n2")]
