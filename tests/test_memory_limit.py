"""--vram is a limit for the whole job, and the hook's count gives every lease its memory."""

import fcntl
import os
import signal

import pytest
from rig import GIB, until
from rig.python import Script

pytestmark = pytest.mark.machine("one")
CONTEXT_BYTES = 520 << 20


def run(machine, code, *request, **options):
    return Script(machine, code, "gpulease", "run", *request, "--", **options)


def lease(machine):
    machine.forget_readings()
    return machine.status()["leases"][0]


def test_a_job_that_outgrows_its_share_fails_alone_and_is_told_why(machine):
    greedy = machine.run("run", "--vram", "5G", "simjob", "--memory", "60G")
    assert greedy.returncode == 1
    assert "out of memory" in greedy.stderr and "meeting its --vram limit of 5" in greedy.stderr
    assert machine.history()[0]["met_limit"]


def test_a_job_that_meets_its_limit_and_succeeds_is_left_in_peace(machine):
    code = "assert not try_allocate(0, 8); allocate(0, 2)(); allocate(0, 3)"
    script = run(machine, code, "--vram", "4G")
    script.finish()
    assert script.process.stderr == ""
    assert machine.history()[0]["peak_bytes"] == 3 * GIB + CONTEXT_BYTES


def test_free_memory_is_what_is_left_and_the_total_is_the_cards(machine):
    code = "allocate(0, 1); print(*memory_info())"
    free, total = map(int, run(machine, code, "--vram", "4G").finish())
    assert free == 3 * GIB - CONTEXT_BYTES
    assert total > 70 * GIB


def test_the_limit_is_for_all_processes_together_and_a_killed_one_gives_its_part_back(machine):
    code = """
        other = subprocess.Popen(["simjob", "--memory", "2G", "--gate", "-"],
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        other.stdout.readline()
        print(bool(try_allocate(0, 2)))
        other.kill()
        other.wait()
        print(bool(try_allocate(0, 3)))
    """
    assert run(machine, code, "--vram", "4G").finish() == ["False", "True"]


def test_processes_that_race_never_pass_the_limit_and_some_win(machine):
    code = """
        command = ["simjob", "--memory", "1528M", "--promise", "2G", "--gate", "-"]
        racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                  for _ in range(12)]
        print(sum(bool(racer.stdout.readline()) for racer in racers))
    """
    winners = int(*run(machine, code, "--vram", "8G").finish())
    assert 1 <= winners <= 4
    assert until(machine.history)[0]["peak_bytes"] <= 8 * GIB


@pytest.mark.machine("four")
def test_each_gpu_has_its_own_limit(machine):
    code = (
        "allocate(0, 3); allocate(1, 3); print(bool(try_allocate(1, 1)), bool(try_allocate(0, 1)))"
    )
    assert run(machine, code, "-n", 2, "--on", "1,3", "--vram", "4G").finish() == ["False"] * 2


def test_a_nested_job_is_held_to_the_outer_limit_too(machine):
    nested = ["gpulease", "run", "--share", "simjob", "--memory", "5G"]
    assert "out of memory" in machine.run("run", "--vram", "4G", *nested).stderr


@pytest.mark.parametrize(
    ("outermost", "depth", "said"),
    [("--vram=4G", 8, "out of memory"), ("--vram=4G", 9, "more than 8 nested"), ("--share", 9, "")],
)
def test_a_limit_too_far_out_to_enforce_is_refused(machine, outermost, depth, said):
    nested = ["gpulease", "run", "--share"] * (depth - 1)
    result = machine.run("run", outermost, *nested, "simjob", "--memory", "5G")
    assert said in result.stderr and bool(result.returncode) == bool(said)


def test_a_process_that_finds_the_usage_table_full_is_refused(machine):
    script = run(machine, "pause('ready'); allocate(0, 8)", "--vram", "4G")
    script.wait_for("ready")
    (record,) = machine.state_dir.glob("v*/held/*")
    with record.open("r+b") as every_slot:
        fcntl.lockf(every_slot, fcntl.LOCK_EX)
        script.finish(125)
    assert "limit of 2048 processes" in script.process.stderr


@pytest.mark.parametrize("how", ["use", "late", "auto"])
def test_the_limit_holds_however_the_lease_was_taken(machine, how):
    code = "import gpulease; gpulease.use(vram='4G'); " * (how == "use")
    launcher = {
        "use": [],
        "late": ["gpulease", "run", "--late", "--vram", "4G"],
        "auto": ["sh", "-c", 'eval "$(gpulease auto --vram 4G)" && exec "$@"', "sh"],
    }[how]
    code += "print(bool(try_allocate(0, 4)), bool(try_allocate(0, 3)))"
    assert Script(machine, code, *launcher).finish() == ["False", "True"]


@pytest.mark.parametrize("lines", [[], ["pid-namespace 1"]], ids=["host", "container"])
def test_a_whole_lease_has_its_present_and_peak_memory(machine, lines):
    machine.set(*lines)
    script = run(machine, "allocate(0, 9)(); allocate(0, 2); pause('there')")
    script.wait_for("there")
    shown = lease(machine)
    assert (shown["used_bytes"], shown["peak_bytes"], shown["limited"]) == (
        2 * GIB + CONTEXT_BYTES,
        9 * GIB + CONTEXT_BYTES,
        None,
    )
    script.finish()
    assert machine.history()[0]["peak_bytes"] == 9 * GIB + CONTEXT_BYTES


def test_the_peak_of_a_killed_holder_reaches_the_history(machine):
    script = Script(machine, "import gpulease; gpulease.use(); allocate(0, 3); pause('there')")
    script.wait_for("there")
    os.kill(script.process.pid, signal.SIGKILL)
    script.process.wait()
    assert machine.run("run", "true").returncode == 0
    assert machine.history()[0]["peak_bytes"] == 3 * GIB + CONTEXT_BYTES


def test_a_job_outlives_a_record_that_is_cut_short(machine):
    code = "allocate(0, 1); pause('there'); allocate(0, 1)()"
    script = run(machine, code, "--vram", "4G", "--preemptible", "--time", "1h")
    script.wait_for("there")
    started_ms = lease(machine)["started_ms"]
    until(lambda: machine.status()["now_ms"] > started_ms + 300)
    (record,) = machine.state_dir.glob("v*/held/*")
    record.write_bytes(b"")
    until(lambda: machine.status()["leases"])
    script.finish()


def test_status_says_that_a_share_is_limited(machine):
    machine.job("--vram", "4G").wait_started()
    assert lease(machine)["limited"] is True
    assert "not limited" not in machine.run("status").stdout


@pytest.mark.parametrize(
    ("lines", "launcher"),
    [
        (["driver 525.60.13"], []),
        (["driver 700.10"], []),
        ([], ["--no-hook"]),
        ([], ["env", "-u", "CUDA_INJECTION64_PATH"]),
    ],
)
def test_where_the_hook_cannot_count_it_changes_nothing_and_that_is_told(machine, lines, launcher):
    machine.overlap_expected = True
    machine.set(*lines)
    job = machine.simjob("--memory", "6G", launcher=["gpulease", "run", "--vram", "4G", *launcher])
    job.wait_started()
    assert lease(machine)["limited"] is False
    assert "not limited" in machine.run("status").stdout
    until(lambda: "past its --vram of 4" in job.stderr)
    assert job.finish() == 0
    assert machine.history()[0]["overran"]
